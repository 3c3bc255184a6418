apiVersion: v2
name: pilotlight
description: An always-on profiler for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [profiling, ebpf, flame-graph]
