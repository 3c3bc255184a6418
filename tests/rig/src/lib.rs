//! Real containerd, Kubernetes and QEMU machines for tests and benchmarks.
