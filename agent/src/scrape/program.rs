//! Scrapes one program again and again, and makes slices of what it gives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use pilotlight_client::go::Failure;
use pilotlight_profile::{Block, Counters, Labels, SampleLabels};
use pilotlight_proto::go::GoEvent;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Endpoint;
use super::continuous::{Job, ProcessRun, Shared};

const SECOND: Duration = Duration::from_secs(1);

type Span = (Timestamp, Timestamp);

/// What the next scrape of one of a program's profiles is compared with.
struct Baseline {
    endpoint: Endpoint,
    counters: Counters,
    /// Since when the next difference counts. `None` until there is something to subtract.
    counted: Option<Timestamp>,
}

impl Baseline {
    /// A level stands for all of `span`, which ends as the scrape begins.
    fn slices_of(
        &mut self,
        event: GoEvent,
        mut block: Block,
        labels: &Labels,
        span: Span,
    ) -> Block {
        if event == GoEvent::Heap {
            // Go's only label there is the object's size, which would multiply the samples.
            let samples = block.slices.iter_mut().flat_map(|slice| &mut slice.samples);
            samples.for_each(|sample| sample.labels = SampleLabels::default());
        }
        let mut block = self.counters.difference(block);
        let counted = self.counted.replace(span.1);
        block.slices.retain_mut(|slice| {
            let name = slice.series.profile_type.name.as_str();
            let is_level = name.starts_with("inuse_") || event == GoEvent::Goroutine;
            (slice.start, slice.end) = match counted {
                _ if event == GoEvent::Cpu => (span.1, crate::clock::now()),
                _ if is_level => span,
                Some(since) => (since, span.1),
                None => return false,
            };
            slice.series.labels.clone_from(labels);
            is_level || !slice.samples.is_empty()
        });
        block
    }
}

/// Scrapes a program until it is aborted. `born` is when it started,
/// if nothing that it has done since then has been counted.
pub(super) async fn scrape(
    shared: Arc<Shared>,
    run: ProcessRun,
    job: watch::Receiver<Job>,
    mut born: Option<Timestamp>,
) {
    let interval = shared.fetcher.config.interval;
    // The first is soon, and yet a node's programs do not all come at once.
    let first = interval.min(10 * SECOND).mul_f64(rand::random_range(0.5..1.0));
    let mut ticks = interval_at(Instant::now() + first, interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut baselines = BTreeMap::<GoEvent, Baseline>::new();
    let mut told = None;
    let mut last_tick = born.unwrap_or_else(crate::clock::now);
    loop {
        ticks.tick().await;
        let job = job.borrow().clone();
        let now = crate::clock::now();
        let born = born.take();
        let endpoints = job.endpoints.clone().unwrap_or_default();
        let mut earlier = std::mem::take(&mut baselines);
        let all = endpoints.into_iter().map(|(event, endpoint)| {
            let baseline = earlier.remove(&event).filter(|old| old.endpoint == endpoint);
            let baseline = baseline.unwrap_or(Baseline {
                endpoint,
                counters: Counters::default(),
                counted: born,
            });
            take(&shared, event, baseline, &job.labels, (last_tick, now))
        });
        let mut failure = job.endpoints.clone().err();
        for (event, baseline, outcome) in join_all(all).await {
            baselines.extend(baseline.map(|baseline| (event, baseline)));
            failure = failure.or(outcome.err());
        }
        let reason = failure.as_ref().map(|failure| failure.reason);
        if let Some(failure) = failure.filter(|_| reason != told) {
            let name = ["pod", "component"].iter().find_map(|name| job.labels.get(*name));
            tracing::warn!(program = name, "cannot scrape: {failure}");
        }
        shared.note(run, &job, reason);
        last_tick = now;
        told = reason;
    }
}

/// Scrapes one profile. The baseline is lost with one that cannot be read, and the next starts it
/// again.
async fn take(
    shared: &Shared,
    event: GoEvent,
    mut baseline: Baseline,
    labels: &Labels,
    span: Span,
) -> (GoEvent, Option<Baseline>, Result<(), Failure>) {
    let fetcher = &shared.fetcher;
    let _permit = if event == GoEvent::Cpu { None } else { shared.fetches.acquire().await.ok() };
    let duration = fetcher.config.interval.saturating_sub(SECOND);
    let file = match fetcher.fetch(&baseline.endpoint, event, duration).await {
        Ok(file) => file,
        Err(failure) => return (event, Some(baseline), Err(failure)),
    };
    let labels = labels.clone();
    let parsed = fetcher.parse(event, file, move |block| {
        let block = baseline.slices_of(event, block, &labels, span);
        let encoded = (!block.slices.is_empty()).then(|| block.encode());
        Ok((baseline, encoded.transpose().map_err(Failure::unreadable)?))
    });
    match parsed.await {
        Ok((baseline, block)) => {
            if let Some(block) = block {
                _ = shared.blocks.send(block).await;
            }
            (event, Some(baseline), Ok(()))
        }
        Err(failure) => (event, None, Err(failure)),
    }
}
