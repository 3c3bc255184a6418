//! Loads a collector in a 1 GiB cgroup with all that has ever brought one down, at once.

mod agents;
mod api;
mod pushers;
mod readers;
pub mod sender;
mod stacks;
mod stalls;
mod subject;

use std::path::Path;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use self::api::Api;
use self::subject::Subject;
pub use self::subject::{Limited, SetUp};

#[derive(Debug)]
pub struct Report {
    /// Each figure with its name.
    pub rows: Vec<(&'static str, String)>,
    pub slowest_small_query: Duration,
}

/// The time for which the loads run.
#[derive(Clone, Copy, Debug)]
struct Run {
    start: Instant,
    end: Instant,
}

impl Run {
    /// Calls `step` with its number at each period, or at once if it is late, until the end.
    fn every(self, period: Duration, mut step: impl FnMut(u32) -> Result<()>) -> Result<()> {
        for number in 0.. {
            let due = self.start + period * number;
            if due.max(Instant::now()) >= self.end {
                break;
            }
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            step(number)?;
        }
        Ok(())
    }
}

/// Fails if the collector dies, a total is wrong, or any answer is neither right nor a clear refusal.
pub fn run(binary: &Path, set_up: SetUp, length: Duration) -> Result<Report> {
    pilotlight_client::connection::use_ring();
    let mut subject = Subject::start(binary, set_up)?;
    let report = load(&mut subject, length);
    report.with_context(|| format!("the soak failed. The collector's log:\n{}", subject.log_tail()))
}

fn load(subject: &mut Subject, length: Duration) -> Result<Report> {
    let api = Api::new(subject.collector.url())?;
    pushers::wide(&api)?;
    let start = Instant::now();
    let run = Run { start, end: start + length };
    let address = subject.collector.address();
    let (sent, spans, tags, mut small, dashboards, largest, stalled) =
        std::thread::scope(|scope| {
            let sent = scope.spawn(|| agents::send(&api, run));
            let spans = scope.spawn(|| pushers::span_ids(&api, run));
            let tags = scope.spawn(|| pushers::unique_tags(&api, run));
            let small = scope.spawn(|| readers::small(&api, run));
            let dashboards = scope.spawn(|| readers::dashboards(&api, run));
            let largest = scope.spawn(|| readers::largest(&api, run));
            let stalled = scope.spawn(|| stalls::clients(address, run));
            subject.silence_connections(run)?;
            anyhow::Ok((
                join(sent).context("agents")?,
                join(spans).context("the pusher of span IDs")?,
                join(tags).context("the pusher of unique tags")?,
                join(small).context("small queries")?,
                join(dashboards).context("dashboards")?,
                join(largest).context("the largest queries")?,
                join(stalled).context("stalled clients")?,
            ))
        })?;
    let peak_bytes = subject.collector.peak_rss_bytes().context("the collector was killed")?;
    let lag = subject.collector.metric("pilotlight_collector_compaction_lag_seconds")?;
    let failures = subject.collector.metric("pilotlight_collector_compaction_failures_total")?;

    // Whatever it has stored, it starts again.
    subject.collector.kill()?;
    subject.collector.restart()?;
    sent.check(&api)?;
    let stored_spans = api.total(pushers::TRACED)?;
    ensure!(stored_spans == spans * stacks::PERIOD, "{stored_spans} ns of {spans} traced samples");
    let of_one = api.total(&pushers::span(spans))?;
    ensure!(of_one == stacks::PERIOD, "the last span has {of_one} ns");
    tags.check(&api)?;

    small.sort_unstable();
    let quantile = |share: f64| small[((small.len() - 1) as f64 * share).ceil() as usize];
    let [median, high, slowest] = [0.5, 0.99, 1.0].map(quantile);
    let count = small.len();
    let rows = vec![
        ("peak RSS", format!("{} MiB of 1,024, and never killed", peak_bytes >> 20)),
        ("agents", sent.to_string()),
        ("samples with a span ID", format!("{spans}, all stored")),
        ("series with a unique tag", tags.to_string()),
        (
            "a small query",
            format!("{count}: median {median:.0?}, p99 {high:.2?}, worst {slowest:.2?}"),
        ),
        ("dashboards", dashboards.to_string()),
        ("the largest queries", largest.to_string()),
        ("stalled clients", stalled.to_string()),
        ("silenced connections to PostgreSQL", subject.silenced().to_string()),
        ("compaction at the end", format!("{lag} s behind, after {failures} failures")),
    ];
    Ok(Report { rows, slowest_small_query: slowest })
}

fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("its thread panicked"))?
}
