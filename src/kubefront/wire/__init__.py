"""HTTP/1.1, HTTP/2, TLS, pools and tunnels. Nothing of Kubernetes."""
