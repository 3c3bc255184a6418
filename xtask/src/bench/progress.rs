//! The counters of `progress.c`, a workload that counts its rounds of work in a file that it maps.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// The time over which [`rate`] counts.
pub(super) const STRETCH: Duration = Duration::from_millis(200);

/// Makes a counter at zero, and gives the flag that mounts it in a container as `/out/NAME`.
pub(super) fn new_counter(directory: &Path, name: &str) -> Result<String> {
    fs::write(directory.join(name), 0_u64.to_ne_bytes())?;
    Ok(format!("--mount=type=bind,src={},dst=/out,options=rbind", directory.display()))
}

pub(super) fn rounds(counter: &Path) -> Result<u64> {
    let bytes = fs::read(counter)?;
    Ok(u64::from_ne_bytes(*bytes.first_chunk().context("a counter is cut short")?))
}

/// The rounds a second of all the workers, over one stretch between `begin` and `end`.
pub(super) fn rate(
    counters: &[PathBuf],
    begin: impl Fn() -> Result<()>,
    end: impl Fn() -> Result<()>,
) -> Result<f64> {
    let total = || counters.iter().map(|counter| rounds(counter)).sum::<Result<u64>>();
    let before = total()?;
    let began = Instant::now();
    begin()?;
    std::thread::sleep(STRETCH);
    end()?;
    let done = total()? - before;
    ensure!(done > 0, "the workers have stopped");
    Ok(done as f64 / began.elapsed().as_secs_f64())
}
