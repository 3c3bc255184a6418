//! Benchmarks. Each prints Markdown to stdout and its progress to stderr.

mod against;
mod agent;
mod applications;
mod churn;
mod convert;
mod hottest;
mod idle;
mod large;
mod leaks;
mod load;
mod meter;
mod peers;
mod progress;
mod regressions;
mod report;
mod servers;
mod slowdown;
mod soak;
mod stacks;
mod store;
mod switches;
mod truth;
mod ui;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::Shell;

use self::load::Load;
use crate::{install, run};

/// Set for the second xtask, which measures. It holds the path of the binary.
const INNER: &str = "PILOTLIGHT_XTASK_BINARY";

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    bench: Bench,
    /// Measure this `pilotlight` binary, and build none
    #[arg(long, global = true, value_name = "PATH")]
    binary: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
enum Bench {
    /// The agent's CPU time and memory beside bcc's and perf's, and a workload's slowdown
    Agent {
        /// The loads to run [default: all]
        #[arg(long, value_delimiter = ',')]
        load: Vec<Load>,
        /// The length of each load's window
        #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(5..=3600))]
        seconds: u64,
        /// Measure another `pilotlight` binary on the same loads, in place of perf and the runtimes' profilers
        #[arg(long, value_name = "PATH", value_parser = |path: &str| std::path::absolute(path))]
        against: Option<PathBuf>,
    },
    /// `convert --format top` beside `go tool pprof -top`
    Convert {
        /// A pprof file [default: the largest under $PILOTLIGHT_CORPUS/pprof]
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// The agent's memory and descriptors while distinct binaries run and are deleted
    Churn {
        /// How many binaries to run
        #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(10..=999_999))]
        binaries: u32,
    },
    /// One collector's ingest, disk and queries, on stacks from real programs
    Store {
        /// The share of 1,000 nodes, 200 workloads and 200,000 stacks to run with
        #[arg(long, default_value_t = 1.0)]
        scale: f64,
        /// How long the parts ingest and bucket send for
        #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(10..=3600))]
        seconds: u64,
        /// The parts to run [default: all]
        #[arg(long, value_delimiter = ',', value_parser = ["ingest", "bucket", "disk", "query", "overview", "labels", "merge"])]
        part: Vec<String>,
    },
    /// A collector in 1 GiB under every kind of bad load at once
    Soak {
        /// How long each set-up is loaded for
        #[arg(long, default_value_t = 1200, value_parser = clap::value_parser!(u64).range(20..=7200))]
        seconds: u64,
        /// SQLite and a directory, or PostgreSQL and S3 [default: one after the other]
        #[arg(long, value_parser = ["local", "shared"])]
        set_up: Option<String>,
    },
    /// How many seeded rollouts are judged rightly, from separate runs of real programs
    Regressions {
        /// Chooses the runs of each side, and the functions that are made slower
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// How many change nothing. The numbers of the other kinds follow from it
        #[arg(long, default_value_t = 200)]
        rollouts: u32,
        /// Judge the new side as if it ran after the base, and not beside it
        #[arg(long)]
        before_and_after: bool,
    },
    /// The stacks of programs that others wrote, each beside another profiler's view of the same process
    Truth {
        /// Run only the programs whose names hold one of these [default: all]
        #[arg(long, value_delimiter = ',')]
        program: Vec<String>,
        /// The length of each program's window
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(2..=120))]
        seconds: u64,
    },
    /// The web page's first paint and zoom on very large profiles, and the size of its files
    Ui,
}

pub(crate) fn run(sh: &Shell, Arguments { bench, binary }: Arguments) -> Result<()> {
    if let Some(binary) = sh.var_os(INNER) {
        return measure(sh, bench, Path::new(&binary));
    }
    install::packages(sh, &[install::BUILD, install::CONTAINERS])?;
    let binary = binary.map_or_else(|| run::build(sh), |path| Ok(std::path::absolute(path)?))?;
    anyhow::ensure!(binary.is_file(), "{} is not a file (check --binary)", binary.display());
    match bench {
        // These need no root.
        Bench::Convert { .. } | Bench::Ui => return measure(sh, bench, &binary),
        Bench::Agent { .. } => peers::prepare(sh)?,
        Bench::Churn { .. } => {}
        Bench::Store { .. } => store::prepare(sh)?,
        Bench::Soak { .. } => soak::prepare(sh)?,
        Bench::Regressions { .. } => regressions::prepare(sh)?,
        Bench::Truth { .. } => truth::prepare(sh)?,
    }
    // The rigs take `PATH` from their own process, so the measuring is done by a second xtask,
    // which is root and has the installed tools on it. Its arguments may hold relative paths.
    sh.set_var(INNER, binary);
    let again = ["env".into(), "--chdir".into(), env::current_dir()?, env::current_exe()?];
    let words = again.map(OsString::from).into_iter().chain(env::args_os().skip(1));
    run::run_as_root(sh, Vec::from_iter(words).iter())
}

fn measure(sh: &Shell, bench: Bench, binary: &Path) -> Result<()> {
    match bench {
        Bench::Agent { load, seconds, against: None } => agent::run(sh, binary, &load, seconds),
        Bench::Agent { load, seconds, against: Some(other) } => {
            against::run(sh, [&other, binary], &load, seconds)
        }
        Bench::Convert { file } => convert::run(sh, binary, file.as_deref()),
        Bench::Churn { binaries } => churn::run(binary, binaries),
        Bench::Store { scale, seconds, part } => store::run(sh, binary, scale, seconds, &part),
        Bench::Soak { seconds, set_up } => soak::run(sh, binary, seconds, set_up),
        Bench::Regressions { seed, rollouts, before_and_after } => {
            let values = [seed.to_string(), rollouts.to_string(), before_and_after.to_string()];
            regressions::run(sh, binary, &values)
        }
        Bench::Truth { program, seconds } => truth::run(sh, binary, &program, seconds),
        Bench::Ui => ui::run(sh, binary),
    }
}
