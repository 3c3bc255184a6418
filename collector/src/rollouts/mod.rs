//! Judges each rollout without being asked. `docs/regressions.md` has the method.
//!
//! `find` watches the catalog's series. The `pod_runs` of their pods show the changes of `images`, which
//! `reconcile` lists as rollouts. `compare` judges each again and again as its data grows. The
//! verdicts go to `gauges` and, as an `announcement`, to the webhook.

mod announcement;
mod compare;
mod find;
mod gauges;
mod images;
mod pod_runs;
mod reconcile;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_compact::{DAY, HOUR, MINUTE};
use pilotlight_profile::price::monthly_cost;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::waits::OFFCPU;
use pilotlight_proto::v1::{ListRolloutsResponse, Rollout};
use pilotlight_report::diff::Verdict;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use self::announcement::announcement;
use self::find::Finder;
pub(crate) use self::find::latest_activity;
use self::gauges::Gauges;
pub(crate) use self::images::image_changes;
use crate::jobs::Failing;
use crate::metrics::Metrics;
use crate::query::{Querier, QueryError};
use crate::store::{RolloutRow, Store, ago, nanos};
use crate::webhook::{Event, Webhook};

const MAX_PAUSE: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// How long a list waits for the rollouts that are due.
const MAX_CATCH_UP: Duration = Duration::from_secs(5);
/// A collector that has not judged a rollout by then is taken to have stopped.
const CLAIMED_FOR: i64 = 5 * MINUTE;
/// An older rollout is no news.
const ANNOUNCED_FOR: i64 = 2 * HOUR;
const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Rollouts {
    store: Arc<Store>,
    querier: Querier,
    gauges: Gauges,
    webhook: Option<Arc<Webhook>>,
    metrics: Metrics,
    wanted: Arc<Notify>,
    /// When the last finished pass began.
    passed: watch::Sender<Instant>,
}

impl Rollouts {
    pub(crate) fn new(
        store: Arc<Store>,
        querier: Querier,
        metrics: Metrics,
        registry: &mut Registry,
        webhook: Option<Webhook>,
    ) -> Self {
        let gauges = Gauges::register(registry);
        let wanted = Arc::default();
        let passed = watch::Sender::new(Instant::now());
        Self { store, querier, gauges, webhook: webhook.map(Arc::new), metrics, wanted, passed }
    }

    /// The same rollouts, as another's querier may see them.
    pub(crate) fn with_querier(&self, querier: Querier) -> Self {
        Self { querier, ..self.clone() }
    }

    /// Adds the metrics that name workloads and functions, as they are now.
    pub(crate) fn register_named(&self, registry: &mut Registry) {
        self.gauges.register_points(registry, self.querier.visible());
    }

    pub(crate) async fn list(
        &self,
        from: &str,
        to: &str,
    ) -> Result<ListRolloutsResponse, QueryError> {
        let from = if from.trim().is_empty() { "7d" } else { from };
        let range = TimeRange::parse(from, to, Timestamp::now())?;
        let asked = Instant::now();
        let mut passed = self.passed.subscribe();
        self.wanted.notify_one();
        _ = timeout(MAX_CATCH_UP, passed.wait_for(|&began| began >= asked)).await;
        let range = nanos(range.from)..nanos(range.to);
        let mut rollouts =
            self.store.catalog.rollouts(range, MAX_LISTED, self.querier.visible()).await?;
        // A rollout's waits are listed with the time of its CPU, and go after that.
        for at_once in rollouts.chunk_by_mut(|a, b| a.time == b.time) {
            at_once.sort_by_key(|it| it.judgement.as_ref().is_some_and(|it| it.r#type == OFFCPU));
        }
        rollouts.iter_mut().for_each(|rollout| self.price(rollout));
        let more = format!("only the latest {MAX_LISTED} rollouts are listed (shorten the range)");
        let warnings = Vec::from_iter((rollouts.len() == MAX_LISTED).then_some(more));
        let namespaces = self.querier.visible().listed().unwrap_or_default();
        Ok(ListRolloutsResponse { rollouts, warnings, namespaces })
    }

    /// Prices may change, so a judgement gets its costs whenever it is given out.
    fn price(&self, rollout: &mut Rollout) {
        let Some(judged) = rollout.judgement.as_mut().filter(|judged| judged.r#type == "cpu")
        else {
            return;
        };
        let price = judged.price.insert(self.querier.prices.core.clone());
        for change in &mut judged.changes {
            change.monthly_cost = change.cores.map(|cores| monthly_cost(price, cores));
        }
    }

    /// Runs for as long as it is polled.
    pub(crate) async fn follow(&self) {
        let mut finder = Finder::default();
        let mut failing = Failing::default();
        loop {
            // The first pass waits too. It reads every live workload's series, and a collector
            // that has just started has its agents' backlog to take first.
            _ = timeout(MAX_PAUSE, self.wanted.notified()).await;
            let began = Instant::now();
            let passed = self.pass(&mut finder).await;
            if let Some(Err(error)) = failing.change(&passed) {
                tracing::warn!("cannot judge rollouts: {error}");
            }
            self.passed.send_replace(began);
            sleep(MIN_PAUSE).await;
        }
    }

    async fn pass(&self, finder: &mut Finder) -> Result<(), QueryError> {
        let catalog = &self.store.catalog;
        let began = Timestamp::now();
        let horizon = nanos(ago(began, self.store.retention().age)).max(0);
        // What is listed is judged even while some workload's data cannot be read.
        let looked = finder.look(&self.store, &self.querier, horizon).await;
        // With a backlog, a pass still ends in time for the next to find what is new.
        while Timestamp::now() < began + MAX_PAUSE {
            let now = nanos(Timestamp::now());
            let Some(mut row) = catalog.claim_rollout(now, now + CLAIMED_FOR).await? else { break };
            match compare::judge(&self.querier, &row, now).await {
                Ok(rollout) => row.rollout = rollout,
                Err(error) => {
                    catalog.save_rollout(&row, now + MINUTE).await?;
                    return Err(error);
                }
            }
            let next = compare::next_look(&row, now);
            row.rollout.settled = next.is_none();
            self.price(&mut row.rollout);
            let retry = self.announce(&mut row, now).await;
            let due = next.into_iter().chain(retry).min().unwrap_or(i64::MAX);
            catalog.save_rollout(&row, due).await?;
        }
        let day = nanos(began) - DAY..i64::MAX;
        self.gauges.show(&catalog.rollouts(day, MAX_LISTED, self.querier.visible()).await?);
        looked
    }

    /// Posts a regression, or its withdrawal. Gives the time at which to try again, if the webhook
    /// did not take it.
    async fn announce(&self, row: &mut RolloutRow, now: i64) -> Option<i64> {
        let verdict = row.rollout.judgement.as_ref().and_then(Verdict::of);
        let is_regression = verdict == Some(Verdict::Regression);
        // Late data may refute a regression long after it was posted.
        let (event, since) = match (is_regression, row.is_announced) {
            (true, false) => (Event::Regression, row.began),
            (false, true) => (Event::Withdrawal, row.began.max(row.found)),
            _ => return None,
        };
        if now > since + ANNOUNCED_FOR {
            return None;
        }
        let Err(cause) = self.webhook.as_ref()?.post(announcement(event, &row.rollout)).await
        else {
            row.is_announced = is_regression;
            return None;
        };
        tracing::warn!("--regression-webhook did not take a post, so it is tried again: {cause}");
        self.metrics.webhook_failures.inc();
        Some(now + MINUTE)
    }
}
