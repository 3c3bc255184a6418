//! `convert --format top` beside `go tool pprof -top`, on one file.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::report;
use crate::{CORPUS_VARIABLE, install};

const RUNS: usize = 9;

pub(super) fn run(sh: &Shell, binary: &Path, file: Option<&Path>) -> Result<()> {
    let file = file.map_or_else(|| largest(sh), |file| Ok(std::path::absolute(file)?))?;
    install::tool(sh, &install::GO)?;
    let ours = median(&cmd!(sh, "{binary} convert {file} --format top"))?;
    let theirs = median(&cmd!(sh, "go tool pprof -top -symbolize=none {file}"))?;
    let (name, bytes) = (file.file_name().unwrap_or_default().display(), file.metadata()?.len());
    report::print(&format!(
        "{name}, {bytes} bytes; the median of {RUNS} runs.\n\n\
         | command | seconds |\n|---|---|\n\
         | `pilotlight convert --format top` | {ours:.3} |\n\
         | `go tool pprof -top` | {theirs:.3} |"
    ))
}

fn largest(sh: &Shell) -> Result<PathBuf> {
    let corpus = sh.var_os(CORPUS_VARIABLE);
    let corpus = corpus.with_context(|| format!("pass --file, or set {CORPUS_VARIABLE}"))?;
    let files = sh.read_dir(Path::new(&corpus).join("pprof"))?.into_iter();
    let largest = files.max_by_key(|file| file.metadata().map_or(0, |metadata| metadata.len()));
    largest.context("the corpus has no pprof file")
}

/// The first run does not count: in it, Go builds its tool.
fn median(command: &Cmd<'_>) -> Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..=RUNS {
        let started = Instant::now();
        command.output()?;
        seconds.push(started.elapsed().as_secs_f64());
    }
    seconds[1..].sort_by(f64::total_cmp);
    Ok(seconds[1 + RUNS / 2])
}
