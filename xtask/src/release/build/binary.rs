//! Compiles the binary that is published.
//!
//! On Linux it holds glibc, and not musl. The collector's memory budget counts on the settings of
//! glibc's allocator in `cli/src/allocator.rs`, and the tests and benchmarks all run on glibc.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::dist::TAR;
use crate::dist::platform::Platform;
use crate::install::{self, BUILD, CERTIFICATES, Need};
use crate::target_directory;

/// Without the first two, `lzma-sys` builds an old copy of xz that it bundles.
const LINUX: &[Need] = &[
    ("/usr/include/lzma.h", &["liblzma-dev"]),
    ("pkg-config", &["pkgconf", "pkg-config"]),
    ("openssl", &["openssl"]),
    CERTIFICATES,
];
/// Programs, and Homebrew's formula for each.
const MACOS: [(&str, &str); 3] = [("protoc", "protobuf"), (TAR, "gnu-tar"), ("node", "node")];
/// The first to run on arm64. The C libraries would otherwise ask for the building machine's.
const OLDEST_MACOS: &str = "11.0";

pub(super) fn build(sh: &Shell, is_dev: bool) -> Result<PathBuf> {
    let (profile, directory) = if is_dev { ("dev", "debug") } else { ("release", "release") };
    let cargo = cmd!(sh, "cargo rustc --locked --profile {profile} --package pilotlight");
    let cargo = cargo.args(["--bin", "pilotlight"]).args(Platform::HOST.features());
    if Platform::HOST.is_linux() {
        install::packages(sh, &[BUILD, LINUX])?;
        install::tool(sh, &install::NODE)?;
        // The last link decides how every C library is taken, so no other crate needs the flag.
        cargo.args(["--", "-C", "target-feature=+crt-static"]).run()?;
    } else {
        for (program, formula) in MACOS {
            if !install::present(sh, program) {
                cmd!(sh, "brew install {formula}").run()?;
            }
        }
        cargo.env("MACOSX_DEPLOYMENT_TARGET", OLDEST_MACOS).run()?;
    }
    Ok(target_directory()?.join(directory).join("pilotlight"))
}
