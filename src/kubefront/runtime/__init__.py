"""Tasks, metrics and bounded memory. Nothing of HTTP or Kubernetes."""
