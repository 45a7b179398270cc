"""Kubernetes' words and formats. No I/O."""
