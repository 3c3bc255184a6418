//! Builds the eBPF objects, to the same bytes from any checkout.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::target_directory;
use crate::toolchain::{self, OBJCOPY};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// Rewrites the objects or, with `check`, fails if they differ from what the source gives.
pub(crate) fn build(sh: &Shell, check: bool) -> Result<()> {
    toolchain::install(sh)?;
    for architecture in ARCHITECTURES {
        eprintln!("xtask: building the eBPF object for {architecture}");
        cargo(sh, "build", architecture)?.run()?;
        let linked = build_directory(architecture)?.join("bpfel-unknown-none/ebpf/programs");
        let stripped = linked.with_extension("o");
        cmd!(sh, "{OBJCOPY} --strip-debug {linked} {stripped}").quiet().run()?;

        let object = format!("agent-ebpf/objects/{architecture}.o");
        let fresh = sh.read_binary_file(stripped)?;
        if !sh.read_binary_file(&object).is_ok_and(|committed| committed == fresh) {
            ensure!(!check, "{object} is stale (run `cargo xtask ebpf`, and commit the result)");
            sh.write_file(&object, fresh)?;
        }
    }
    Ok(())
}

pub(crate) fn clippy(sh: &Shell) -> Result<()> {
    toolchain::install(sh)?;
    ARCHITECTURES.into_iter().try_for_each(|architecture| {
        Ok(cargo(sh, "clippy", architecture)?.args(["--", "--deny", "warnings"]).run()?)
    })
}

fn build_directory(architecture: &str) -> Result<PathBuf> {
    Ok(target_directory()?.join("ebpf").join(architecture))
}

fn cargo<'a>(sh: &'a Shell, subcommand: &str, architecture: &str) -> Result<Cmd<'a>> {
    let mut flags = vec![format!("--cfg=bpf_target_arch=\"{architecture}\"")];
    flags.extend(["-Cdebuginfo=2", "-Clink-arg=--btf", "-Ctarget-cpu=v3"].map(String::from));
    for (from, to) in local_paths(sh)? {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    let directory = build_directory(architecture)?;
    Ok(cmd!(sh, "cargo {subcommand} --locked --package pilotlight-agent-ebpf --bin programs")
        .args(["--features", "kernel", "--profile", "ebpf", "--target", "bpfel-unknown-none"])
        .args(["-Z", "build-std=core", "--target-dir"])
        .arg(directory)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .quiet())
}

/// The paths that BTF would otherwise keep, and what stands for each. The last match wins.
fn local_paths(sh: &Shell) -> Result<Vec<(PathBuf, &'static str)>> {
    let mut paths = vec![(sh.current_dir(), "/pilotlight"), (target_directory()?, "/target")];
    paths.push((toolchain::sysroot(sh)?.join("lib/rustlib/src/rust"), "/rust"));
    // Running xtask has unpacked crates, so the registry's directory is there already.
    let registries = sh.read_dir(PathBuf::from(env!("CARGO_HOME")).join("registry/src"))?;
    paths.extend(registries.into_iter().map(|registry| (registry, "/crates")));
    Ok(paths)
}
