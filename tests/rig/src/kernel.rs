//! Kernels for virtual machines, and headers for bcc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::debian::Archive;
use crate::{cache, output_of};

/// Debian 12's Linux 6.1 or, on a distribution without it, that distribution's own kernel.
const IMAGES: [&str; 3] = [
    r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64$",
    r"^linux-image-[0-9].*-cloud-amd64$",
    r"^linux-image-[0-9].*-generic$",
];

/// A kernel that virtual machines boot. All but the last are for x86-64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linux {
    /// Debian 11's. It is older than any that the agent runs on.
    V5_10,
    V6_1,
    /// Debian 13's.
    V6_12,
    V6_1OnArm64,
}

/// The kernel's image. Its file's name ends in its release.
pub fn image(linux: Linux) -> Result<PathBuf> {
    cache::only_child(&unpacked(linux)?.join("boot"))
}

/// The module of overlayfs, which containerd needs. Only arm64's is unpacked.
pub(crate) fn overlay_module(linux: Linux) -> Result<PathBuf> {
    let modules = cache::only_child(&unpacked(linux)?.join("lib/modules"))?;
    Ok(modules.join("kernel/fs/overlayfs/overlay.ko"))
}

fn unpacked(linux: Linux) -> Result<PathBuf> {
    const IMAGE: &str = "./boot/vmlinuz-*";
    let (release, architecture, files) = match linux {
        Linux::V5_10 => ("bullseye", "amd64", &[IMAGE][..]),
        Linux::V6_1 => {
            return cache::entry("kernel", IMAGES[0], |directory| {
                Archive::OWN.unpack(&Archive::OWN.newest(&IMAGES)?, directory, &[IMAGE])
            });
        }
        Linux::V6_12 => ("trixie", "amd64", &[IMAGE][..]),
        Linux::V6_1OnArm64 => ("bookworm", "arm64", &[IMAGE, "*/overlay.ko"][..]),
    };
    cache::entry(&format!("kernel-{release}-{architecture}"), "1", |directory| {
        let archive = Archive::of(release, architecture)?;
        let package = archive.newest(&[&format!("^linux-image-[0-9].*-cloud-{architecture}$")])?;
        archive.unpack(&package, directory, files)
    })
}

/// Debian's 6.1 headers as one tree, for bcc to compile against where the running kernel has none.
pub fn headers() -> Result<PathBuf> {
    let pattern = r"^linux-headers-6\.1\.0-[0-9]+-amd64$";
    let directory = cache::entry("kernel-headers", pattern, |directory| {
        let generated = Archive::OWN.newest(&[pattern])?;
        for package in [generated.replace("amd64", "common"), generated] {
            Archive::OWN.unpack(&package, directory, &["./usr/src/*"])?;
            let tree = directory.join("usr/src").join(package).join(".");
            output_of(Command::new("cp").arg("-a").arg(tree).arg(directory.join("tree")))?;
        }
        Ok(fs::remove_dir_all(directory.join("usr"))?)
    })?;
    Ok(directory.join("tree"))
}

/// Points bcc at [`headers`], unless the running kernel has its own.
pub fn give_headers_to(bcc: &mut Command) -> Result<()> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let own = [&format!("/lib/modules/{release}/build"), "/sys/kernel/kheaders.tar.xz"];
    if !own.iter().any(|path| Path::new(path).exists()) {
        bcc.env("BCC_KERNEL_SOURCE", headers()?);
    }
    Ok(())
}
