//! Real containerd, Kubernetes, PostgreSQL, S3 and QEMU machines for tests and benchmarks.

mod agent;
mod cache;
mod cgroup;
mod collector;
pub mod conda;
mod container;
mod containerd;
mod http;
pub mod image;
pub mod java;
pub mod kernel;
pub mod kubernetes;
mod postgres;
mod process;
pub mod pyroscope;
mod s3;
mod server;
mod tree;
mod vm;
mod wait;
pub mod workloads;

pub use agent::Agent;
pub use cgroup::Cgroup;
pub use collector::Collector;
pub use container::{Container, ContainerSpec};
pub use containerd::Containerd;
pub use kubernetes::Kubernetes;
pub use postgres::Postgres;
pub use process::{output_of, signal};
pub use s3::S3;
pub use tree::Tree;
pub use vm::{Vm, VmOutput};
pub use wait::{wait_for, wait_until};
pub use workloads::Workload;
