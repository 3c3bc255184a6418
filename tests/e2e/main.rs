//! End-to-end tests of the `pilotlight` binary, on the real kernel, containerd and Kubernetes.

mod access;
mod batches;
mod collector_errors;
mod containers;
mod delivery;
mod discovery;
mod http_api;
mod kernels;
mod limits;
mod querying;
mod record;
mod recorded;
mod rig;
mod sampler;
mod storage;
mod symbols;
mod web;
