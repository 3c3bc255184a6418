//! Builds the targets in `tests/fuzz/` with coverage counters, and runs each under libFuzzer.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{CORPUS_VARIABLE, install, target_directory, toolchain};

const TARGETS: [&str; 8] =
    ["pprof", "folded", "perf_script", "bcc", "bpftrace", "json", "jfr", "block"];
/// The parsers have no `unsafe`, so they need no sanitizer, and so no nightly compiler.
const FLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The targets to run [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub(crate) fn run(sh: &Shell, Arguments { targets, seconds }: Arguments) -> Result<()> {
    install::packages(sh, &[install::BUILD])?;
    let directory = target_directory()?.join("fuzz");
    // The versions that the product is built with. Naming the host keeps the flags off build scripts.
    sh.copy_file("Cargo.lock", "tests/fuzz/Cargo.lock")?;
    let host = toolchain::host(sh)?;
    let build = cmd!(sh, "cargo build --manifest-path tests/fuzz/Cargo.toml --target {host}");
    build.arg("--target-dir").arg(&directory).env("RUSTFLAGS", FLAGS).run()?;

    for target in
        TARGETS.iter().filter(|&name| targets.is_empty() || targets.iter().any(|it| it == name))
    {
        let found = sh.create_dir(directory.join("found").join(target))?;
        let seeds = seeds(sh, target, &found)?;
        let output = sh
            .cmd(directory.join(&host).join("debug").join(target))
            .args([&found].into_iter().chain(&seeds))
            .arg(format!("-max_total_time={seconds}"))
            .arg(format!("-artifact_prefix={}/{target}-", directory.display()))
            .args(["-timeout=20", "-print_final_stats=1"])
            .ignore_status()
            .output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{target} failed:\n{log}");
        let runs = log.lines().find_map(|it| it.strip_prefix("stat::number_of_executed_units:"));
        let runs = runs.context("libFuzzer gave no count")?.trim();
        eprintln!("xtask: {target}: {runs} executions in {seconds} s, no failure");
    }
    Ok(())
}

/// Inflates the gzipped inputs to start from into `found`, and gives the directory of the others.
fn seeds(sh: &Shell, target: &str, found: &Path) -> Result<Option<PathBuf>> {
    const MAX_BYTES: usize = 256 << 10;
    let source = match target {
        "jfr" => Some("profile/fixtures".into()),
        "pprof" => sh.var_os(CORPUS_VARIABLE).map(|corpus| Path::new(&corpus).join("pprof")),
        _ => None,
    };
    for file in source.map(|source| sh.read_dir(source)).transpose()?.unwrap_or_default() {
        if let (Some(name), true) =
            (file.file_stem(), file.extension().is_some_and(|it| it == "gz"))
        {
            let inflated = cmd!(sh, "gzip --decompress --stdout {file}").output()?.stdout;
            if target == "jfr" || inflated.len() <= MAX_BYTES {
                sh.write_file(found.join(name), inflated)?;
            }
        }
    }
    Ok(Some(sh.current_dir().join("tests/fuzz/seeds").join(target)).filter(|seeds| seeds.is_dir()))
}
