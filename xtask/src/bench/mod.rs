//! Benchmarks. Each prints Markdown to stdout and its progress to stderr.

mod against;
mod agent;
mod applications;
mod churn;
mod convert;
mod hottest;
mod load;
mod meter;
mod peers;
mod regressions;
mod report;
mod slowdown;
mod soak;
mod store;
mod truth;
mod ui;

use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use self::load::Load;
use crate::{install, run};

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
    /// The agent's CPU time and memory beside bcc's and perf's, and the workload's slowdown
    Agent {
        /// The loads to run [default: all]
        #[arg(long, value_delimiter = ',')]
        load: Vec<Load>,
        /// The length of each load's window
        #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(5..=3600))]
        seconds: u64,
        /// Measure another `pilotlight` binary on the same loads, in place of the peers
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
        /// How long the ingest part sends for
        #[arg(long, default_value_t = 300)]
        seconds: u64,
        /// The parts to run [default: all]
        #[arg(long, value_delimiter = ',', value_parser = ["ingest", "disk", "query", "overview", "merge"])]
        part: Vec<String>,
    },
    /// A collector in 1 GiB under every kind of bad load at once
    Soak {
        /// How long each set-up is loaded for
        #[arg(long, default_value_t = 1200)]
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

pub(crate) fn run(sh: &Shell, arguments: Arguments) -> Result<()> {
    install::packages(sh, &[install::BUILD, install::CONTAINERS])?;
    if matches!(arguments.bench, Bench::Agent { .. }) {
        install::packages(sh, &[peers::PACKAGES])?;
        install::tool(sh, &install::GO)?;
    }
    let binary = match &arguments.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => run::build(sh)?,
    };
    anyhow::ensure!(binary.is_file(), "{} is not a file (check --binary)", binary.display());

    if matches!(arguments.bench, Bench::Ui) {
        return ui::run(sh, &binary);
    }

    // The rigs take `PATH` from their own process, so the measuring is done by a second xtask,
    // which is root and has the installed tools on it.
    const INNER: &str = "PILOTLIGHT_XTASK_BINARY";
    if sh.var_os(INNER).is_none() && !matches!(arguments.bench, Bench::Convert { .. }) {
        match arguments.bench {
            Bench::Store { .. } => store::prepare(sh)?,
            Bench::Soak { .. } => soak::prepare(sh)?,
            Bench::Regressions { .. } => regressions::prepare(sh)?,
            Bench::Truth { .. } => truth::prepare(sh)?,
            _ => {}
        }
        sh.set_var(INNER, &binary);
        let mut words = vec![std::env::current_exe()?.into_os_string(), "bench".into()];
        words.extend(arguments.bench.words().into_iter().map(Into::into));
        words.extend(["--binary".into(), binary.into()]);
        return run::run_as_root(sh, words.iter());
    }
    match arguments.bench {
        Bench::Agent { load, seconds, against: None } => agent::run(sh, &binary, &load, seconds),
        Bench::Agent { load, seconds, against: Some(other) } => {
            against::run(sh, [&other, &binary], &load, seconds)
        }
        Bench::Convert { file } => convert::run(sh, &binary, file.as_deref()),
        Bench::Churn { binaries } => churn::run(&binary, binaries),
        bench @ Bench::Store { .. } => store::run(sh, &binary, &bench.words()[1..]),
        bench @ Bench::Soak { .. } => soak::run(sh, &binary, &bench.words()[1..]),
        bench @ Bench::Regressions { .. } => regressions::run(sh, &binary, &bench.words()[1..]),
        Bench::Truth { program, seconds } => truth::run(sh, &binary, &program, seconds),
        Bench::Ui => unreachable!("it needs no root, and has run"),
    }
}

impl Bench {
    fn words(&self) -> Vec<String> {
        match self {
            Self::Agent { load, seconds, against } => {
                ["agent".to_owned(), format!("--seconds={seconds}")]
                    .into_iter()
                    .chain(load.iter().map(|load| format!("--load={}", load.name())))
                    .chain(against.iter().map(|path| format!("--against={}", path.display())))
                    .collect()
            }
            Self::Convert { .. } => unreachable!("it needs no root"),
            Self::Churn { binaries } => vec!["churn".to_owned(), format!("--binaries={binaries}")],
            Self::Store { scale, seconds, part } => {
                ["store".to_owned(), format!("--scale={scale}"), format!("--seconds={seconds}")]
                    .into_iter()
                    .chain(part.iter().map(|part| format!("--part={part}")))
                    .collect()
            }
            Self::Soak { seconds, set_up } => ["soak".to_owned(), format!("--seconds={seconds}")]
                .into_iter()
                .chain(set_up.iter().map(|set_up| format!("--set-up={set_up}")))
                .collect(),
            Self::Regressions { seed, rollouts, before_and_after } => {
                let sizes = [format!("--seed={seed}"), format!("--rollouts={rollouts}")];
                let method = before_and_after.then(|| "--before-and-after".to_owned());
                ["regressions".to_owned()].into_iter().chain(sizes).chain(method).collect()
            }
            Self::Truth { program, seconds } => {
                ["truth".to_owned(), format!("--seconds={seconds}")]
                    .into_iter()
                    .chain(program.iter().map(|name| format!("--program={name}")))
                    .collect()
            }
            Self::Ui => vec!["ui".to_owned()],
        }
    }
}
