//! Set-up, builds, tests and benchmarks.

fn main() {}
