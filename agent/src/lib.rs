//! The node agent: finds containers, samples them and sends their stacks.

pub mod discovery;
pub mod target;
pub mod uplink;
