//! Decides whether the kernel may look for the endpoint in the spans of Datadog's tracer for Python.

use std::os::unix::ffi::OsStrExt as _;

use super::process_context::ProcessContext;
use crate::binary::CodeRange;

/// Those whose spans have the layout that the kernel reads. A span's ID proves that an object is a
/// span, and cannot prove which of its texts is its resource.
const RELEASES: [&str; 1] = ["4.16."];
/// The name of its library goes on with Python's minor version.
const LIBRARY: &[u8] = b"/ddtrace/internal/native/_native.cpython-3";
/// The offset of `PyThreadState.context`, by that version. See `Include/cpython/pystate.h`.
const CONTEXT_OFFSETS: [(&str, u32); 7] = [
    ("9-", 240),
    ("10-", 240),
    ("11-", 224),
    ("12-", 208),
    ("13-", 208),
    ("14-", 208),
    ("15-", 232),
];

/// The offset of `PyThreadState.context`, if the process has a ddtrace whose spans can be read.
pub(super) fn python_context(context: &ProcessContext, mappings: &[CodeRange]) -> Option<u32> {
    let release = context.text("telemetry.sdk.version");
    if !RELEASES.iter().any(|known| release.starts_with(known)) {
        return None;
    }
    let version = mappings.iter().find_map(|mapping| {
        let path = mapping.path.as_os_str().as_bytes();
        Some(&path[memchr::memmem::find(path, LIBRARY)? + LIBRARY.len()..])
    })?;
    let known = CONTEXT_OFFSETS.iter().find(|(minor, _)| version.starts_with(minor.as_bytes()));
    known.map(|&(_, offset)| offset)
}
