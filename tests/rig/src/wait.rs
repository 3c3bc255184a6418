//! Waiting for a condition.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Long enough for a loaded machine or an emulated one. Only a failing test waits it out.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `check` gives a value, and fails with `what` if it never does.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        if start.elapsed() > TIMEOUT {
            bail!("timed out waiting for {what}");
        }
        let (least, most) = (Duration::from_millis(5), Duration::from_millis(250));
        std::thread::sleep((start.elapsed() / 4).clamp(least, most));
    }
}

/// Polls until `check` holds.
pub fn wait_until(what: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(check()?.then_some(())))
}
