apiVersion: v2
name: kubefront
description: One front door for Kubernetes API servers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
