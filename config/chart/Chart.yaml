apiVersion: v2
name: ebbtide
description: Makes AWS node terminations harmless to a Kubernetes cluster
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [aws, spot, autoscaling, drain]
