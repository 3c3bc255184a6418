//! Watches: named selectors and functions, whose cores are kept as Prometheus series.
//!
//! `file` reads them. A job works them out, and `series` gives its last results to a scrape, so
//! that reads nothing from the store. The job's windows follow the clock alone, so collectors that
//! share a store give the same figures with no word between them.

mod file;
mod series;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_compact::SECOND;
use pilotlight_profile::text::printable;
use pilotlight_profile::time::{TimeRange, nanos, timestamp};
use tokio::time::{Instant, sleep};

use self::file::Watch;
pub(crate) use self::series::Findings;
use self::series::{Finding, State};
use crate::metrics::Metrics;
use crate::query::{Querier, QueryError, Rates, Selection};
use crate::reload::{self, Contents};

/// How often the watches are worked out.
const PERIOD: i64 = 15 * SECOND;
/// A window ends this long ago, as an agent sends each interval of ten seconds after its end.
const DELAY: i64 = 20 * SECOND;
/// Of one watch.
const MAX_SERIES: usize = 50;

#[derive(Debug, thiserror::Error)]
#[error("cannot use the watches in {}: {cause}", path.display())]
pub struct WatchError {
    path: PathBuf,
    cause: String,
}

/// A file of watches, and what is known of each.
#[derive(Debug)]
pub struct Watches {
    path: PathBuf,
    findings: Findings,
}

impl Watches {
    /// Reads the file, so that a mistake in it stops the collector before it listens.
    pub fn read(path: PathBuf) -> Result<Self, WatchError> {
        let [contents] = reload::read(std::array::from_ref(&path));
        let findings = Findings::default();
        findings.replace_watches(parse(&path, &contents)?);
        Ok(Self { path, findings })
    }

    pub(crate) fn findings(&self) -> Findings {
        self.findings.clone()
    }

    /// Runs for as long as it is polled.
    pub(crate) async fn follow(&self, querier: &Querier, metrics: &Metrics) {
        let failing = metrics.reload_failing.of("watches");
        failing.set(0);
        // No file is like this, so the first reading counts as a change, and none is missed.
        let unread = Err(reload::Unreadable { absent: true, cause: String::new() });
        let changes = reload::follow([self.path.clone()], [unread], |[contents]| {
            let parsed = parse(&self.path, contents);
            failing.set(parsed.is_err().into());
            match parsed {
                Ok(watches) => self.findings.replace_watches(watches),
                Err(error) => tracing::error!(
                    "{}; the earlier ones stay in force",
                    printable(&error.to_string())
                ),
            }
        });
        tokio::join!(changes, self.work_out(querier));
    }

    async fn work_out(&self, querier: &Querier) {
        loop {
            // One at a time, so that they never hold up more than one query of a person's.
            for watch in self.findings.watches() {
                let now = nanos(Timestamp::now());
                let end = timestamp(now - now.rem_euclid(PERIOD) - DELAY);
                let rates = measure(querier, &watch, end).await;
                self.findings.update(&watch, |last| judge(&watch, rates, last));
            }
            let into_period = nanos(Timestamp::now()).rem_euclid(PERIOD);
            sleep(Duration::from_nanos((PERIOD - into_period).unsigned_abs())).await;
        }
    }
}

fn parse(path: &std::path::Path, contents: &Contents) -> Result<Vec<Arc<Watch>>, WatchError> {
    let bytes = contents.as_ref().map_err(|error| format!("{} (check --watches)", error.cause));
    let watches = bytes.and_then(|bytes| file::parse(bytes));
    let watches = watches.map_err(|cause| WatchError { path: path.into(), cause })?;
    Ok(watches.into_iter().map(Arc::new).collect())
}

async fn measure(querier: &Querier, watch: &Watch, end: Timestamp) -> Result<Rates, QueryError> {
    let range = TimeRange { from: end - watch.window, to: end };
    let selection = Selection { selector: watch.selector.clone(), range };
    let by = Vec::from_iter(watch.by.iter().map(String::as_str));
    let rates = || querier.rates(&selection, &by, watch.part.as_ref(), MAX_SERIES);
    querier.within_budget(rates).await?.0
}

/// A function that has had no sample may be misspelled or unnamed, so it is 0 only once it was seen.
fn judge(watch: &Watch, rates: Result<Rates, QueryError>, last: Option<&Finding>) -> Finding {
    let has_samples =
        rates.as_ref().is_ok_and(|rates| rates.groups.iter().any(|&(_, rate)| rate > 0.0));
    let was_seen = has_samples || last.is_some_and(|last| last.was_seen);
    let (state, rates) = match rates {
        Ok(rates) if rates.groups.is_empty() => (State::NoData, rates),
        Ok(_) if watch.part.is_some() && !was_seen => (State::FunctionUnseen, Rates::default()),
        Ok(rates) if rates.unheard_nodes > 0 => (State::NodesUnheard, rates),
        Ok(rates) => (State::Ok, rates),
        Err(error) => {
            if last.is_none_or(|last| last.state != State::Failed) {
                tracing::warn!("cannot work out the watch {}: {error}", watch.name);
            }
            (State::Failed, Rates::default())
        }
    };
    Finding { state, rates, was_seen, at: Instant::now() }
}
