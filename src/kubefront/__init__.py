"""A Kubernetes API gateway."""
