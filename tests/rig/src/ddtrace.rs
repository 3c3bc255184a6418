//! Datadog's tracer for Python, with Flask, installed in the cache.

use std::path::PathBuf;

use anyhow::Result;

use crate::cache;

/// The Python that they are installed for.
pub const PYTHON: &str = "/usr/bin/python3";
const PACKAGES: [&str; 2] = ["ddtrace==4.16.1", "flask==3.1.3"];

/// Variables that leave the tracer nothing to call but a closed port on loopback.
pub const OFFLINE: [&str; 5] = [
    "DD_TRACE_AGENT_URL=http://127.0.0.1:9",
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED=false",
    "DD_REMOTE_CONFIGURATION_ENABLED=false",
    "DD_CRASHTRACKING_ENABLED=false",
    "DD_TRACE_STARTUP_LOGS=false",
];

/// What to set `PYTHONPATH` to. `ddtrace-run` is in its `bin`.
pub fn packages() -> Result<PathBuf> {
    cache::python_packages("ddtrace", PYTHON, &PACKAGES)
}
