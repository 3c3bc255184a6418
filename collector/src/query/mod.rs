//! Selects series by labels and time, and merges their stacks.

mod captured;
mod costliest;
mod fetch;
mod grpc;
mod merge;
mod plan;
mod scope;
mod split;
mod targets;
mod timelines;
mod totals;
mod unreadable;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use pilotlight_profile::time::{TimeError, TimeRange};
use pilotlight_profile::{Profile, ProfileType, Selector, SelectorError};
use pilotlight_proto::v1::Agent;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::plan::Plan;
pub(crate) use self::plan::StoredSeries;
use self::scope::{Needs, Scope, in_nanos};
pub(crate) use self::split::WarmUp;
pub use self::targets::{AgentView, TargetView, TargetsView};
pub(crate) use self::timelines::{Timeline, Timelines};
use crate::metrics::{Held, Metrics};
use crate::store::{MAX_READ_TIME, SeriesRow, Store, StoreError};

const CONCURRENT_QUERIES: usize = 4;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// Stacks in one merged profile, or twice as many with their prefixes. This bounds a query's memory.
const MAX_STACKS: usize = 4_000_000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error(transparent)]
    Selector(#[from] SelectorError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error("{0} (select fewer series or a shorter range)")]
    TooLarge(String),
    #[error("{0}")]
    Unfit(String),
    #[error("the collector is at its limit of {CONCURRENT_QUERIES} queries at once (try again)")]
    Busy,
    #[error(transparent)]
    Store(StoreError),
    #[error("the query failed inside the collector: {0} (please report this)")]
    Crashed(#[from] tokio::task::JoinError),
}

impl From<StoreError> for QueryError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::TooManyRows(_) => Self::TooLarge(error.to_string()),
            error => Self::Store(error),
        }
    }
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

    /// Every series that matches, whatever its source, in order. No stacks are read.
    pub(crate) async fn series(
        &self,
        selection: &Selection,
    ) -> Result<Vec<StoredSeries>, QueryError> {
        let work = async {
            Ok(Scope::read(&self.store, selection, Needs::SERIES)
                .await?
                .totals(&self.store)
                .await
                .0)
        };
        Ok(self.in_turn(work).await?.0)
    }

    /// From the catalog alone, so a series may be listed for five minutes past its last data, and
    /// through any gap in it.
    pub(crate) async fn known_series(
        &self,
        selector: Option<&Selector>,
        range: TimeRange,
    ) -> Result<Vec<SeriesRow>, QueryError> {
        let mut view = self.store.catalog.view().await?;
        let partitions: Vec<_> = view.partitions(selector).await?.iter().map(|p| p.id).collect();
        let mut rows = view.series(&partitions, selector, in_nanos(range)).await?;
        rows.sort_unstable_by(|a, b| a.series.cmp(&b.series));
        Ok(rows)
    }

    /// The types of the [known series](Self::known_series), in order.
    pub(crate) async fn profile_types(
        &self,
        range: TimeRange,
    ) -> Result<Vec<ProfileType>, QueryError> {
        let mut types = self.store.catalog.view().await?.types(in_nanos(range)).await?;
        types.sort_unstable();
        Ok(types)
    }

    pub(crate) async fn merge(&self, selection: &Selection) -> Result<Merged, QueryError> {
        let work = async {
            let started = Instant::now();
            let (scope, mut warnings) = self.planned_scope(selection, Needs::default()).await?;
            let mut sum = merge::merge(&self.store, Arc::new(scope)).await?;
            sum.coverage.average_profile(&mut sum.profile);
            warnings.extend(sum.unreadable.into_warnings(&self.metrics));
            self.metrics.query_seconds.observe(started.elapsed().as_secs_f64());
            Ok((sum.profile, warnings))
        };
        let merged = self.in_turn(work).await;
        let outcome = match &merged {
            Ok(_) => "merged",
            Err(QueryError::Busy) => "busy",
            Err(QueryError::TooLarge(_)) => "too_large",
            Err(_) => "failed",
        };
        self.metrics.queries(outcome).inc();
        merged.map(|((profile, warnings), _permit)| Merged { profile, warnings, _permit })
    }

    /// The scope with only the series that may be added up, and what was left out.
    async fn planned_scope(
        &self,
        selection: &Selection,
        needs: Needs,
    ) -> Result<(Scope, Vec<String>), QueryError> {
        let mut scope = Scope::read(&self.store, selection, needs).await?;
        if !scope.is_mixed {
            return Ok((scope, Vec::new()));
        }
        let (series, unreadable) = scope.totals(&self.store).await;
        let counted: HashSet<_> = series.iter().map(|stored| stored.member).collect();
        let Plan { profile_type, series, warnings } = Plan::new(&selection.selector, series);
        let kept: HashSet<_> = series.iter().map(|stored| stored.member).collect();
        // What could not be counted is kept, so that the query goes on to name it.
        let units: Vec<_> =
            scope.members.iter().map(|it| it.profile_type == profile_type).collect();
        let in_doubt = |member| unreadable.any() && !counted.contains(&member);
        scope.keep(|member| kept.contains(&member) || units[member] && in_doubt(member));
        scope.profile_type = profile_type;
        Ok((scope, warnings))
    }

    /// Does the work in one of the places for queries, which it goes on to hold.
    async fn in_turn<T>(
        &self,
        work: impl Future<Output = Result<T, QueryError>>,
    ) -> Result<(T, OwnedSemaphorePermit), QueryError> {
        let permit = self.place().await?;
        let done = tokio::time::timeout(MAX_READ_TIME, work).await.map_err(|_| {
            let seconds = MAX_READ_TIME.as_secs();
            QueryError::TooLarge(format!("the query is over the limit of {seconds} seconds"))
        });
        Ok((done??, permit))
    }

    async fn place(&self) -> Result<OwnedSemaphorePermit, QueryError> {
        let _waiting = Held::new(&self.metrics.waiting_queries);
        let place = tokio::time::timeout(MAX_WAIT, self.places.clone().acquire_owned()).await;
        place.ok().and_then(Result::ok).ok_or(QueryError::Busy)
    }
}

fn check_size(profile: &Profile) -> Result<(), QueryError> {
    if (profile.stacks().stack_count() / 2).max(profile.samples().len()) > MAX_STACKS {
        let cause = format!("the profile is over the limit of {MAX_STACKS} stacks");
        return Err(QueryError::TooLarge(cause));
    }
    Ok(())
}
