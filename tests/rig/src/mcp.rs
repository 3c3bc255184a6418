//! The official MCP client for Python, installed in the cache.

use std::path::PathBuf;

use anyhow::Result;

use crate::cache;

/// The Python that it is installed for.
pub const PYTHON: &str = "/usr/bin/python3";

/// What to set `PYTHONPATH` to.
pub fn client() -> Result<PathBuf> {
    cache::python_packages("mcp", PYTHON, &["mcp==2.4.1"])
}
