//! Takes a capture, through a collector or straight from Go programs, and uploads its files.

pub mod direct;
pub mod remote;
pub mod upload;
