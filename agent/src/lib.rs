//! The node agent: finds containers, samples them and sends their stacks.

pub mod target;
