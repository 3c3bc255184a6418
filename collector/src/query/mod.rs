//! Selects series by labels and time, and merges their stacks.

mod captured;
mod grpc;
mod plan;
mod targets;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::time::{TimeError, TimeRange};
use pilotlight_profile::{Block, Profile, Selector, SelectorError, Series};
use pilotlight_proto::v1::Agent;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::plan::Plan;
pub use self::targets::{AgentView, TargetView, TargetsView};
use crate::metrics::{Held, Metrics};
use crate::store::{BlockRange, Store, StoreError, StoredSeries};

const CONCURRENT_QUERIES: usize = 4;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// Stacks, with their prefixes, in one merged profile. This bounds a query's memory.
const MAX_STACKS: usize = 4_000_000;
/// Blocks are read and merged about this much at a time.
const STEP_BYTES: usize = 1 << 20;
const MAX_NAMED_BLOCKS: usize = 5;

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error(transparent)]
    Selector(#[from] SelectorError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error("{0} (select fewer series or a shorter range)")]
    TooLarge(String),
    #[error("the collector is at its limit of {CONCURRENT_QUERIES} queries at once (try again)")]
    Busy,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the query failed inside the collector: {0} (please report this)")]
    Crashed(#[from] tokio::task::JoinError),
}

#[derive(Debug)]
pub(crate) struct Selection {
    pub(crate) selector: Selector,
    pub(crate) range: TimeRange,
}

impl Selection {
    pub(crate) fn parse(query: &str, from: &str, to: &str) -> Result<Self, QueryError> {
        Ok(Self { selector: query.parse()?, range: TimeRange::parse(from, to, Timestamp::now())? })
    }
}

/// A merged profile. It takes up one of the places for queries until it is rendered.
#[derive(Debug)]
pub(crate) struct Merged {
    profile: Profile,
    pub(crate) warnings: Vec<String>,
    _permit: OwnedSemaphorePermit,
}

impl Merged {
    /// Runs `render` where it does not hold up other requests.
    pub(crate) async fn render<T: Send + 'static>(
        self,
        render: impl FnOnce(Profile, Vec<String>) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, QueryError> {
        let Self { profile, warnings, _permit } = self;
        tokio::task::spawn_blocking(move || (render(profile, warnings), _permit).0).await?
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Querier {
    store: Arc<Store>,
    places: Arc<Semaphore>,
    metrics: Metrics,
}

impl Querier {
    pub(crate) fn new(store: Arc<Store>, metrics: Metrics) -> Self {
        Self { store, places: Arc::new(Semaphore::new(CONCURRENT_QUERIES)), metrics }
    }

    pub(crate) async fn ping(&self) -> Result<(), String> {
        self.store.readiness().await
    }

    pub(crate) async fn agents(&self) -> Result<Vec<Agent>, QueryError> {
        Ok(self.store.catalog.agents(Timestamp::now()).await?)
    }

    /// Every series that matches, whatever its source. No stacks are read.
    pub(crate) async fn series(
        &self,
        selection: &Selection,
    ) -> Result<Vec<StoredSeries>, QueryError> {
        let Selection { selector, range } = selection;
        Ok(self.store.catalog.series(*range, |series| selector.matches(series)).await?)
    }

    pub(crate) async fn merge(&self, selection: &Selection) -> Result<Merged, QueryError> {
        let merged = async { self.merge_in(self.place().await?, selection).await }.await;
        let outcome = match &merged {
            Ok(_) => "merged",
            Err(QueryError::Busy) => "busy",
            Err(QueryError::TooLarge(_)) => "too_large",
            Err(_) => "failed",
        };
        self.metrics.queries(outcome).inc();
        merged
    }

    async fn place(&self) -> Result<OwnedSemaphorePermit, QueryError> {
        let _waiting = Held::new(&self.metrics.waiting_queries);
        let place = tokio::time::timeout(MAX_WAIT, self.places.clone().acquire_owned()).await;
        place.ok().and_then(Result::ok).ok_or(QueryError::Busy)
    }

    async fn merge_in(
        &self,
        permit: OwnedSemaphorePermit,
        selection: &Selection,
    ) -> Result<Merged, QueryError> {
        let started = Instant::now();
        let range = selection.range;
        let Plan { profile_type, series, mut warnings } =
            Plan::new(&selection.selector, self.series(selection).await?);
        let ids: Vec<_> = series.iter().map(|stored| stored.id).collect();
        let mut blocks = self.store.catalog.blocks(&ids, range).await?.into_iter().peekable();
        let mut merge = Merge {
            profile: Profile::new(profile_type),
            wanted: series.into_iter().map(|stored| stored.series).collect(),
            range,
            unreadable: Vec::new(),
        };
        // Between steps, a query whose client has left is dropped.
        while blocks.peek().is_some() {
            let (mut step, mut step_bytes) = (Vec::new(), 0);
            while step_bytes < STEP_BYTES
                && let Some(block) = blocks.next()
            {
                step_bytes += block.length as usize;
                match self.store.segments.read(block).await {
                    Ok(bytes) => step.push((block, bytes)),
                    // Retention has taken it since the query began.
                    Err(_) if !self.store.catalog.has_segment(block.segment).await? => {}
                    Err(error) => merge.unreadable.push((block, error.to_string())),
                }
            }
            merge = tokio::task::spawn_blocking(move || merge.add(step)).await??;
        }
        self.metrics.unreadable_blocks.inc_by(merge.unreadable.len() as u64);
        warnings.extend(merge.warnings());
        self.metrics.query_seconds.observe(started.elapsed().as_secs_f64());
        Ok(Merged { profile: merge.profile, warnings, _permit: permit })
    }
}

fn check_size(profile: &Profile) -> Result<(), QueryError> {
    if profile.stacks().stack_count().max(profile.samples().len()) > MAX_STACKS {
        let cause = format!("the profile is over the limit of {MAX_STACKS} stacks");
        return Err(QueryError::TooLarge(cause));
    }
    Ok(())
}

/// A merge under way.
struct Merge {
    profile: Profile,
    wanted: HashSet<Series>,
    range: TimeRange,
    unreadable: Vec<(BlockRange, String)>,
}

impl Merge {
    fn add(mut self, blocks: Vec<(BlockRange, Bytes)>) -> Result<Self, QueryError> {
        for (place, bytes) in blocks {
            match Block::decode(&bytes) {
                Ok(block) => self.profile.merge(&block, |slice| {
                    self.range.holds(slice.start, slice.end) && self.wanted.contains(&slice.series)
                }),
                Err(error) => self.unreadable.push((place, error.to_string())),
            }
            check_size(&self.profile)?;
        }
        Ok(self)
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let named = self.unreadable.iter().take(MAX_NAMED_BLOCKS).map(|(block, cause)| {
            format!("left out the block at byte {} of {}: {cause}", block.offset, block.segment)
        });
        let more = self.unreadable.len().saturating_sub(MAX_NAMED_BLOCKS);
        named.chain((more > 0).then(|| format!("left out {more} more unreadable blocks")))
    }
}
