//! End-to-end tests of the `pilotlight` binary, on the real kernel, containerd and Kubernetes.

mod access;
mod batches;
mod collector_errors;
mod containers;
mod delivery;
mod discovery;
mod http_api;
mod querying;
mod rig;
mod storage;
mod web;
