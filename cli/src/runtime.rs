//! The tokio runtimes that subcommands start for themselves, and the signals that stop them.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Runs on this thread alone.
pub(crate) fn on_this_thread<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(Builder::new_current_thread(), work)
}

/// Runs with a worker thread for each CPU.
pub(crate) fn on_all_cpus<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // Each agent has two connections to a collector, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    block_on(Builder::new_multi_thread(), work)
}

fn block_on<T>(mut builder: Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = builder.enable_all().build().context("cannot start threads")?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// A token that SIGTERM or SIGINT cancels. A second signal ends the process at once.
pub(crate) fn shutdown_token() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = terminate.recv() => SignalKind::terminate(),
                _ = interrupt.recv() => SignalKind::interrupt(),
            }
        };
        next().await;
        cancel.cancel();
        // sudo and other wrappers pass on a signal that the terminal has sent us already.
        let echo = tokio::time::Instant::now() + Duration::from_millis(500);
        while tokio::time::timeout_at(echo, next()).await.is_ok() {}
        std::process::exit(128 + next().await.as_raw_value());
    });
    Ok(token)
}
