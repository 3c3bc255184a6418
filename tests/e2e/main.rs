//! End-to-end tests of the `pilotlight` binary, on the real kernel, containerd and Kubernetes.
#![expect(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod access;
mod batches;
mod capture_service;
mod choosing;
mod clients;
mod cluster;
mod collector_errors;
mod containers;
mod delivery;
mod discovery;
mod files;
mod go;
mod http_api;
mod jvm;
mod kernels;
mod kubernetes;
mod limits;
mod querying;
mod record;
mod recorded;
mod regressions;
mod release;
mod reports;
mod rig;
mod runtimes;
mod sampler;
mod scaling;
mod storage;
mod symbols;
mod waits;
mod web;
