//! Kernel packages of the distribution, unpacked in the cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{cache, output_of};

/// Debian 12's Linux 6.1 or, on a distribution without it, that distribution's own kernel.
const IMAGES: [&str; 3] = [
    r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64$",
    r"^linux-image-[0-9].*-cloud-amd64$",
    r"^linux-image-[0-9].*-generic$",
];

/// The kernel that virtual machines boot. Its file's name ends in its release.
pub fn image() -> Result<PathBuf> {
    let directory = cache::entry("kernel", IMAGES[0], |directory| {
        unpack(&newest(&IMAGES)?, directory, "./boot/vmlinuz-*")
    })?;
    let file = fs::read_dir(directory.join("boot"))?.next();
    Ok(file.context("the kernel's package holds no image")??.path())
}

/// Debian's 6.1 headers as one tree, for bcc to compile against where the running kernel has none.
pub fn headers() -> Result<PathBuf> {
    let pattern = r"^linux-headers-6\.1\.0-[0-9]+-amd64$";
    let directory = cache::entry("kernel-headers", pattern, |directory| {
        let generated = newest(&[pattern])?;
        for package in [generated.replace("amd64", "common"), generated] {
            unpack(&package, directory, "./usr/src/*")?;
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

/// The newest package of the first pattern that matches any.
fn newest(patterns: &[&str]) -> Result<String> {
    for pattern in patterns {
        let found = output_of(Command::new("apt-cache").args(["search", "--names-only", pattern]))?;
        let numbers = |name: &&str| -> Vec<u32> {
            name.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect()
        };
        let names = found.lines().filter_map(|line| line.split(' ').next());
        if let Some(name) = names.max_by_key(numbers) {
            return Ok(name.to_owned());
        }
    }
    bail!("apt knows no package like {} (run apt-get update)", patterns.join(" or "))
}

pub(crate) fn unpack(package: &str, directory: &Path, files: &str) -> Result<()> {
    let script = r#"apt-get -qq download "$0" &&
        dpkg-deb --fsys-tarfile "$0"_*.deb | tar -x --wildcards "$1" && rm "$0"_*.deb"#;
    let mut shell = Command::new("sh");
    output_of(shell.args(["-c", script, package, files]).current_dir(directory)).map(drop)
}
