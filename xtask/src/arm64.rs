//! Cross-builds the product and its end-to-end tests for arm64, and runs them under QEMU.

use std::path::PathBuf;

use anyhow::{Context, Result};
use pilotlight_rig::arm64::TESTS_VARIABLE;
use pilotlight_rig::cross::{GCC, SYSROOT_VARIABLE, TARGET};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::install::{self, BUILD, Need};
use crate::{test, toolchain};

const TOOLS: &[Need] = &[
    ("aarch64-linux-gnu-g++", &["g++-aarch64-linux-gnu"]),
    ("qemu-system-aarch64", &["qemu-system-arm"]),
];

/// `filters` choose among the tests in the machine.
pub(crate) fn test(sh: &Shell, filters: &[String]) -> Result<()> {
    install::packages(sh, &[BUILD, TOOLS])?;
    let sysroot = sysroot(sh)?;
    sh.set_var(TESTS_VARIABLE, build_tests(sh, &sysroot.to_string_lossy())?);
    sh.set_var(SYSROOT_VARIABLE, sysroot);
    sh.set_var("PILOTLIGHT_TEST_ARM64_FILTERS", filters.join(" "));
    test::run_outside_ci(sh, &["arm64::"])
}

/// Builds the end-to-end tests, and so `pilotlight` too, and returns their path.
fn build_tests(sh: &Shell, sysroot: &str) -> Result<String> {
    // The whole workspace, so that build scripts and macros are those that this machine's build has.
    let build = cmd!(sh, "cargo test --locked --workspace --test e2e --no-run --target {TARGET}")
        .args(["--message-format", "json-render-diagnostics"])
        .args(["--config", &format!("target.{TARGET}.linker={GCC:?}")])
        .args(["--config", &format!("target.{TARGET}.rustflags=['--sysroot', {sysroot:?}]")]);
    let messages = build.read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut of_tests = messages.filter(|message| message["target"]["name"] == "e2e");
    let tests = of_tests.find_map(|message| Some(message["executable"].as_str()?.to_owned()));
    tests.context("cargo built no end-to-end tests")
}

/// A sysroot that has the standard library for arm64: the toolchain's, or else one built from source.
fn sysroot(sh: &Shell) -> Result<PathBuf> {
    let libraries = format!("lib/rustlib/{TARGET}/lib");
    let own = toolchain::sysroot(sh)?;
    if own.join(&libraries).exists() {
        return Ok(own);
    }
    let version = toolchain::version(sh)?;
    let sysroot = install::directory(&format!("rust-{version}-{TARGET}"))?;
    if sysroot.join(&libraries).exists() {
        return Ok(sysroot);
    }
    toolchain::install_rust_source(sh)?;
    eprintln!("xtask: building Rust's standard library for arm64");
    // Cargo builds it only for a package, so this is an empty one.
    let package = sysroot.join("build");
    sh.write_file(package.join("src/lib.rs"), "")?;
    let manifest = "[package]\nname = 'empty'\nedition = '2024'\n[workspace]\n";
    sh.write_file(package.join("Cargo.toml"), manifest)?;
    cmd!(sh, "cargo build --release --target {TARGET} --manifest-path {package}/Cargo.toml")
        .args(["-Z", "build-std=std,panic_unwind,test", "--target-dir"])
        .arg(package.join("target"))
        .env("RUSTC_BOOTSTRAP", "1")
        .run()?;
    let destination = sysroot.join(&libraries);
    sh.create_dir(destination.with_file_name(""))?;
    std::fs::rename(package.join("target").join(TARGET).join("release/deps"), destination)?;
    sh.remove_path(package)?;
    Ok(sysroot)
}
