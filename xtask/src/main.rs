//! Set-up, builds, tests and benchmarks: `cargo xtask --help`.

mod arm64;
#[cfg(target_os = "linux")]
mod bench;
mod cluster;
mod dist;
mod ebpf;
mod fuzz;
mod install;
mod layouts;
mod lint;
mod manifest;
mod release;
mod run;
mod test;
mod toolchain;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

/// Names a directory of other tools' profiles, which is not in the repository.
const CORPUS_VARIABLE: &str = "PILOTLIGHT_CORPUS";

/// Each task first installs what it needs and is missing, and says so.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build, and run `pilotlight up` as root
    Up {
        /// Flags for `pilotlight up`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run the tests, as root
    Test {
        /// Filters, such as `querying::`, and flags for `cargo nextest run`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Cross-build for arm64, and run the sampler's and the runtimes' tests under QEMU, as root
    TestArm64 {
        /// Parts of the names of the tests to run, such as `sampler::`
        filters: Vec<String>,
    },
    /// Run the tests on every kernel of the matrix, under QEMU, as root
    TestKernels,
    /// Run the formatter's check, the linters and the checks for stale generated files
    Lint,
    /// Rebuild the eBPF objects that are checked in
    Ebpf {
        /// Change nothing, and fail if they are stale
        #[arg(long)]
        check: bool,
    },
    /// Render the Helm chart as deploy/pilotlight.yaml
    Manifest {
        /// Change nothing, and fail if it is stale
        #[arg(long)]
        check: bool,
    },
    /// Rewrite the agent's table of a runtime's structs, from each version's headers
    Layouts { language: layouts::Language },
    /// Make a tarball and a container image for this machine
    Dist(dist::Arguments),
    /// Build, check and publish a release, as the GitHub workflow does
    #[command(subcommand)]
    Release(release::Step),
    /// Run a single-node Kubernetes until Enter is pressed, as root
    Cluster,
    /// Fuzz the parsers
    Fuzz(fuzz::Arguments),
    /// Measure what Pilotlight costs, as root
    #[cfg(target_os = "linux")]
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let task = Task::parse();
    forget_own_package();
    let done = shell().and_then(|sh| match task {
        Task::Up { arguments } => run::up(&sh, &arguments),
        Task::Test { arguments } => test::run(&sh, &arguments),
        Task::TestArm64 { filters } => arm64::test(&sh, &filters),
        Task::TestKernels => test::run_outside_ci(&sh, &["on_linux_"]),
        Task::Lint => lint::run(&sh),
        Task::Ebpf { check } => ebpf::build(&sh, check),
        Task::Manifest { check } => manifest::build(&sh, check),
        Task::Layouts { language } => layouts::write(&sh, language),
        Task::Dist(arguments) => dist::run(&sh, arguments),
        Task::Release(step) => release::run(&sh, step),
        Task::Cluster => cluster::run(&sh),
        Task::Fuzz(arguments) => fuzz::run(&sh, arguments),
        #[cfg(target_os = "linux")]
        Task::Bench(arguments) => bench::run(&sh, arguments),
    });
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// `cargo run` describes xtask's package in the environment. Build scripts that watch those variables
/// would run again, and all above them be rebuilt, each time that plain `cargo` and xtask take turns.
#[expect(unsafe_code, reason = "xshell cannot take a variable out of its environment")]
fn forget_own_package() {
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            // SAFETY: no other thread has been started.
            unsafe { std::env::remove_var(name) };
        }
    }
}

/// A shell at the root of the checkout, which finds the tools that xtask installs.
fn shell() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask has no parent")?);
    sh.set_var("PATH", install::search_path(&sh)?);
    Ok(sh)
}

/// Cargo's target directory, which holds this program as `debug/xtask`.
fn target_directory() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).context("run xtask as `cargo xtask`")?.to_owned())
}
