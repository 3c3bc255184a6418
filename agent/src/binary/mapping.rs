//! The code that a process has mapped.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A process between two execs.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct Generation(pub(crate) u64);

/// An executable mapping, as perf or /proc reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CodeRange {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) file_offset: u64,
    /// 0 if no file backs it.
    pub(crate) inode: u64,
    /// Whether it is mapped with `MAP_SHARED`, as no loader maps a program or a library.
    pub(crate) is_shared: bool,
    /// In the process's own view, and perhaps no longer true.
    pub(crate) path: PathBuf,
}

impl CodeRange {
    pub(crate) fn is_vdso(&self) -> bool {
        self.inode == 0 && self.path.as_os_str() == "[vdso]"
    }

    /// Its path, without the mark that the kernel adds once the file has been deleted.
    pub(crate) fn original_path(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
    }

    /// JITs keep code in plain anonymous memory, or in shared memory that has an inode.
    pub(crate) fn is_anonymous(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        let shared = [&b"/dev/zero"[..], b"/anon_hugepage", b"/SYSV"];
        // .NET and Erlang map a memfd twice, so that no page is both writable and executable.
        let is_second_view = self.is_shared && path.starts_with(b"/memfd:");
        // Only its runtime can walk and name the precompiled code of a .NET assembly.
        let is_assembly = self.original_path().as_os_str().as_bytes().ends_with(b".dll");
        (self.inode == 0 && !self.is_vdso())
            || is_second_view
            || is_assembly
            || shared.iter().any(|name| path.starts_with(name))
    }
}

/// A file that the agent has made of some generated code that never changes, so that it gets a table
/// and names as any other file does.
#[derive(Debug)]
pub(crate) struct Image {
    pub(crate) range: CodeRange,
    pub(crate) file: Arc<OwnedFd>,
}
