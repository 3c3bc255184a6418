//! Our files in the container's `/tmp`.

use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use rustix::fs::{Access, AtFlags, Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;

use super::Error;
use super::process::Jvm;
use crate::sys::locate_in;

pub(super) const LIBRARY: &str = "libasyncProfiler.so";
pub(super) const LOG: &str = "log";
pub(super) const OUTPUT: &str = "output";
pub(super) const SETTINGS: &str = "settings.jfc";

fn directory_name(inner_pid: u32) -> String {
    format!(".pilotlight-{inner_pid}")
}

/// How the path of our async-profiler ends, wherever `/tmp` leads.
pub(super) fn library_suffix(inner_pid: u32) -> String {
    format!("/{}/{LIBRARY}", directory_name(inner_pid))
}

/// The container's `/tmp`, where HotSpot has its socket whatever `java.io.tmpdir` says.
#[derive(Debug)]
pub(super) struct Tmp {
    pub(super) directory: OwnedFd,
    pub(super) noexec: bool,
}

impl Tmp {
    pub(super) fn open(jvm: &Jvm) -> Result<Self, Error> {
        let directory = locate_in(&jvm.root, Path::new("/tmp")).map_err(|_| Error::NoTmp)?;
        let (wanted, as_this_thread) = (Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS);
        rustix::fs::accessat(&directory, ".", wanted, as_this_thread).map_err(|_| Error::NoTmp)?;
        let mount = rustix::fs::fstatvfs(&directory).map_err(Error::io("look at /tmp"))?;
        Ok(Self { directory, noexec: mount.f_flag.contains(StatVfsMountFlags::NOEXEC) })
    }
}

/// A directory of ours, removed when dropped. It is needed only while a recording starts: the JVM
/// and the agent keep the files open, so an agent that dies later leaves nothing behind.
#[derive(Debug)]
pub(super) struct Scratch<'a> {
    tmp: &'a Tmp,
    name: String,
    directory: OwnedFd,
    /// musl knows a loaded library by its inode, so it would take a new file for a second library.
    pub(super) keep_library: bool,
}

impl<'a> Scratch<'a> {
    pub(super) fn create(tmp: &'a Tmp, jvm: &Jvm) -> io::Result<Self> {
        let name = directory_name(jvm.inner_pid);
        match rustix::fs::mkdirat(&tmp.directory, &name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let directory = rustix::fs::openat(&tmp.directory, &name, flags, Mode::empty())?;
        // Another user of the container could otherwise choose what the JVM loads.
        let stat = rustix::fs::fstat(&directory)?;
        if stat.st_uid != rustix::process::geteuid().as_raw() || stat.st_mode & 0o022 != 0 {
            return Err(io::Error::other(format!("/tmp/{name} is open to another user")));
        }
        let keep_library = jvm.libraries.musl && jvm.libraries.ours.is_some();
        Ok(Self { tmp, name, directory, keep_library })
    }

    /// A file's path as the JVM sees it.
    pub(super) fn path(&self, file: &str) -> String {
        format!("/tmp/{}/{file}", self.name)
    }

    /// Makes a new regular file, in place of whatever has its name.
    pub(super) fn write(&self, name: &str, contents: &[u8]) -> io::Result<File> {
        _ = rustix::fs::unlinkat(&self.directory, name, AtFlags::empty());
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&self.directory, name, flags, Mode::RWXU)?);
        file.write_all(contents)?;
        Ok(file)
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let library = (!self.keep_library).then_some(LIBRARY);
        for name in [LOG, OUTPUT, SETTINGS].into_iter().chain(library) {
            _ = rustix::fs::unlinkat(&self.directory, name, AtFlags::empty());
        }
        _ = rustix::fs::unlinkat(&self.tmp.directory, &self.name, AtFlags::REMOVEDIR);
    }
}

/// At most the first `limit` bytes of a file.
pub(super) fn contents(file: &File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().min(limit) as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

/// How many more bytes the file system that holds `file` will take.
pub(super) fn room_beside(file: impl std::os::fd::AsFd) -> u64 {
    // A file system with no size, such as ramfs, reports no blocks at all.
    let sized = rustix::fs::fstatvfs(file).ok().filter(|stat| stat.f_blocks > 0);
    sized.map_or(u64::MAX, |stat| stat.f_bavail.saturating_mul(stat.f_frsize))
}
