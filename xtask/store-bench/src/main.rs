//! Loads a `pilotlight collector` process and measures it from outside. `docs/development.md` gives
//! the method. Markdown goes to stdout, and progress to stderr.
#![expect(clippy::print_stdout, reason = "the report is the program's output")]

mod batch;
mod disk;
mod fleet;
mod history;
mod ingest;
mod merge;
mod nodes;
mod program;
mod queries;
mod subject;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fleet::Fleet;

/// `cargo xtask bench store` makes the recordings, and runs this with the values of its flags.
#[derive(Debug, Parser)]
struct Arguments {
    binary: PathBuf,
    recordings: PathBuf,
    scale: f64,
    seconds: u64,
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Part {
    Ingest,
    Bucket,
    Disk,
    Query,
    Overview,
    Labels,
    Merge,
}

fn main() -> Result<()> {
    let Arguments { binary, recordings, scale, seconds, parts } = Arguments::parse();
    ensure!((0.01..=2.0).contains(&scale), "--scale must be from 0.01 to 2");
    // Each node has a connection.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let fleet = Fleet::new(&recordings, scale)?;
    println!("# The store at scale {scale}\n");
    fleet.describe();
    for part in Part::value_variants().iter().filter(|p| parts.is_empty() || parts.contains(p)) {
        let started = Instant::now();
        match part {
            Part::Ingest => ingest::run(&binary, &fleet, seconds),
            Part::Bucket => ingest::bucket(&binary, &fleet, seconds),
            Part::Labels => queries::labels(&binary, &fleet),
            Part::Disk => disk::run(&binary, &fleet),
            Part::Query => queries::one_workload(&binary, &fleet),
            Part::Overview => queries::overview(&binary, &fleet),
            Part::Merge => merge::run(&binary, &fleet),
        }?;
        eprintln!("store-bench: {part:?} took {:.0?}", started.elapsed());
    }
    Ok(())
}

/// Does `work` for each number below `count`, on all cores.
fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let share = count.div_ceil(std::thread::available_parallelism()?.get()).max(1);
    std::thread::scope(|scope| {
        let work = &work;
        let start = |first: usize| {
            scope.spawn(move || (first..count.min(first + share)).map(work).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..count).step_by(share).map(start).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("no work panics")).collect()
    })
}

/// The value that `share` of the values do not exceed.
fn quantile(values: &mut [std::time::Duration], share: f64) -> std::time::Duration {
    values.sort_unstable();
    let rank = (values.len() as f64 * share).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
