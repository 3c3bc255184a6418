//! The container runtimes that containers are found through.

pub(super) mod containerd;
pub(super) mod socket;
