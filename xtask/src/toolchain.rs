//! Asks rustc and Cargo about the build, and installs what the kernel programs need beyond them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::install::{self, Need};

/// The LLVM that the pinned Rust is built on: the linker has to read its bitcode.
const LLVM: &str = "/usr/lib/llvm-22";
pub(crate) const OBJCOPY: &str = "/usr/lib/llvm-22/bin/llvm-objcopy";
const LINKER_VERSION: &str = "0.13.0";

const LINKER_BUILD: &[Need] = &[
    ("g++", &["build-essential"]),
    ("/usr/lib/llvm-22/lib/libLLVMCore.a", &["llvm-22-dev"]),
    ("/usr/lib/llvm-22/lib/libPolly.a", &["libpolly-22-dev"]),
    ("/usr/include/zstd.h", &["libzstd-dev"]),
];

pub(crate) fn sysroot(sh: &Shell) -> Result<PathBuf> {
    Ok(cmd!(sh, "rustc --print sysroot").read()?.into())
}

/// rustc's release, such as `1.90.0`.
pub(crate) fn version(sh: &Shell) -> Result<String> {
    let printed = cmd!(sh, "rustc --version").read()?;
    Ok(printed.split(' ').nth(1).unwrap_or_default().to_owned())
}

pub(crate) fn host(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "rustc --print host-tuple").read()?)
}

/// The packages that a build for this machine has, as `cargo metadata` gives them.
pub(crate) fn packages(sh: &Shell) -> Result<Vec<Value>> {
    let host = host(sh)?;
    let metadata = cmd!(sh, "cargo metadata --locked --format-version 1 --filter-platform {host}");
    let mut metadata: Value = serde_json::from_str(&metadata.read()?)?;
    Ok(serde_json::from_value(metadata["packages"].take())?)
}

pub(crate) fn install(sh: &Shell) -> Result<()> {
    install::packages(sh, &[&[(OBJCOPY, &["llvm-22"])]])?;
    install_rust_source(sh)?;
    let linker = cmd!(sh, "bpf-linker --version").ignore_stderr().read().unwrap_or_default();
    if !linker.contains(LINKER_VERSION) {
        install::packages(sh, &[LINKER_BUILD])?;
        eprintln!("xtask: installing bpf-linker {LINKER_VERSION} with cargo, in about a minute");
        cmd!(sh, "cargo install --locked bpf-linker@{LINKER_VERSION}")
            .args(["--no-default-features", "--features", "llvm-22"])
            // Its time is spent in LLVM, which is built already.
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
            .env("LLVM_PREFIX", LLVM)
            .env("PATH", format!("{LLVM}/bin:{}", sh.var("PATH")?))
            .run()?;
    }
    Ok(())
}

/// There is no prebuilt `core` for BPF, so it is built from the standard library's source.
pub(crate) fn install_rust_source(sh: &Shell) -> Result<()> {
    let rustlib = sysroot(sh)?.join("lib/rustlib");
    if rustlib.join("src/rust/library/core").exists() {
        return Ok(());
    }
    eprintln!("xtask: installing rust-src");
    if cmd!(sh, "rustup component add rust-src").run().is_ok() {
        return Ok(());
    }
    ensure!(install::present(sh, "micromamba"), "cannot install rust-src (add it with rustup)");
    let package = format!("rust-src={}", version(sh)?);
    let directory = install::directory("rust-src")?;
    sh.remove_path(&directory)?;
    install::conda(sh, &directory, &package).arg("--no-deps").run()?;
    cmd!(sh, "cp -RL {directory}/lib/rustlib/src {rustlib}").run()?;
    Ok(sh.remove_path(directory)?)
}
