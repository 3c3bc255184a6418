//! Runs the soak on each set-up, and prints Markdown. `docs/development.md` gives the method.
#![expect(clippy::print_stdout, reason = "the report is the program's output")]

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use soak::SetUp;

const MAX_SMALL_QUERY: Duration = Duration::from_secs(2);

/// `cargo xtask bench soak` installs what it needs, and runs this with the values of its flags.
#[derive(Debug, Parser)]
struct Arguments {
    binary: PathBuf,
    seconds: u64,
    set_up: Option<SetUp>,
}

fn main() -> Result<()> {
    let Arguments { binary, seconds, set_up } = Arguments::parse();
    let mut slowest = Duration::ZERO;
    for &each in set_up.as_ref().map_or(SetUp::value_variants(), std::slice::from_ref) {
        let report = soak::run(&binary, each, Duration::from_secs(seconds))?;
        println!("## {each:?}, for {seconds} s\n\n| | |\n|---|---|");
        report.rows.iter().for_each(|(name, figure)| println!("| {name} | {figure} |"));
        println!();
        slowest = slowest.max(report.slowest_small_query);
    }
    ensure!(slowest <= MAX_SMALL_QUERY, "a small query took {slowest:.2?}");
    Ok(())
}
