//! The compilers that build workloads for the arm64 machine.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::cache;
use crate::debian::Archive;

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
pub const GCC: &str = "aarch64-linux-gnu-gcc";
/// Names a sysroot that has Rust's standard library for [`TARGET`].
pub const SYSROOT_VARIABLE: &str = "PILOTLIGHT_TEST_ARM64_SYSROOT";

/// Debian 13, whose libraries sign their return addresses.
pub(crate) const RELEASE: &str = "trixie";

/// The command that does for arm64 what `compiler` does for this machine.
pub(crate) fn compiler(compiler: &[&str]) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for &word in compiler {
        words.extend(match word {
            "gcc" | "g++" => vec![format!("aarch64-linux-gnu-{word}")],
            "musl-gcc" => vec![GCC.to_owned(), format!("-specs={}", musl_specs()?.display())],
            // For Go.
            "CC=gcc" => vec![format!("CC={GCC}"), "GOARCH=arm64".to_owned()],
            "rustc" => vec![
                word.to_owned(),
                format!("--target={TARGET}"),
                format!("--sysroot={}", std::env::var(SYSROOT_VARIABLE)?),
                format!("-Clinker={GCC}"),
            ],
            _ => vec![word.to_owned()],
        });
    }
    Ok(words)
}

/// The file that has gcc build with musl.
fn musl_specs() -> Result<PathBuf> {
    let directory = cache::entry("arm64-musl", RELEASE, |directory| {
        Archive::of(RELEASE, "arm64")?.unpack("musl-dev", directory, &[])?;
        let usr = directory.join("usr");
        let specs = fs::read_to_string(usr.join("lib/aarch64-linux-musl/musl-gcc.specs"))?;
        let moved = specs.replace("/usr/", &format!("{}/", usr.display()));
        Ok(fs::write(directory.join("specs"), moved)?)
    })?;
    Ok(directory.join("specs"))
}
