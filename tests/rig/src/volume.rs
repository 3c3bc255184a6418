//! An ext4 file system on a loop device, of which the kernel says whether it is still in use.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::output_of;

/// A disk that is yet to be mounted. Once it is dropped, its device goes with its last user.
#[derive(Debug)]
pub struct LoopVolume {
    device: PathBuf,
    directory: TempDir,
}

impl LoopVolume {
    /// A volume with a copy of `program` in it, called `app`.
    pub fn with_program(program: &Path) -> Result<Self> {
        let directory = TempDir::with_prefix("pilotlight-volume-")?;
        let files = directory.path().join("files");
        let image = directory.path().join("disk");
        fs::create_dir(&files)?;
        fs::copy(program, files.join("app"))?;
        File::create(&image)?.set_len(32 << 20)?;
        output_of(Command::new("mkfs.ext4").arg("-qd").arg(files).arg(&image))?;
        let device = output_of(Command::new("losetup").args(["--find", "--show"]).arg(image))?;
        Ok(Self { device: device.trim().into(), directory })
    }

    pub fn device(&self) -> &Path {
        &self.device
    }

    /// Whether the kernel has the file system, which it keeps after `umount` while a file is open.
    pub fn is_live(&self) -> Result<bool> {
        let name: &OsStr = self.device.file_name().context("the device has no name")?;
        Ok(Path::new("/sys/fs/ext4").join(name).exists())
    }

    /// A file as it is on the disk, and not in the kernel's cache of the file system.
    pub fn read_from_disk(&self, path: &str) -> Result<String> {
        let mut debugfs = Command::new("debugfs");
        output_of(
            debugfs.args(["-R", &format!("cat {path}")]).arg(self.directory.path().join("disk")),
        )
    }
}

impl Drop for LoopVolume {
    fn drop(&mut self) {
        _ = output_of(Command::new("losetup").arg("--detach").arg(&self.device));
    }
}
