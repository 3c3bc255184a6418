//! An always-on profiler for Kubernetes.

fn main() {}
