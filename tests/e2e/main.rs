//! End-to-end tests of the `pilotlight` binary, on the real kernel, containerd and Kubernetes.

mod discovery;
mod rig;
