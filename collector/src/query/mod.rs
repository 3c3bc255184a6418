//! Answers questions about stored profiles. Each goes through one `scan`, which selects series by
//! labels and time, and gives with the result the range that it read and the time that was recorded.

mod activity;
mod advice;
mod captured;
mod completion;
mod costliest;
mod empty;
mod folded;
mod function;
mod function_sink;
mod goroutines;
mod grouping;
mod known;
mod line;
mod merge;
mod missing;
mod overview;
mod rates;
mod scan;
mod slips;
mod split;
mod stored_range;
mod throttling;
mod timelines;
mod versions;

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::price::Prices;
use pilotlight_profile::time::{TimeError, TimeRange};
use pilotlight_profile::waits::{self, OFFCPU};
use pilotlight_profile::{
    Matchers, Merging, Profile, Reading, Selector, SelectorError, Series, sample_labels,
};
use pilotlight_proto::v1::Agent;

pub(crate) use self::activity::Activity;
pub(crate) use self::completion::{Completion, FoundLabels};
pub(crate) use self::grouping::check_grouping;
pub(crate) use self::line::Timeline;
pub(crate) use self::overview::{Overview, Trend};
pub(crate) use self::rates::{FunctionPart, Rates};
use self::scan::{Apart, Needs, Scan};
pub(crate) use self::scan::{FOLDED, WarmUp};
pub(crate) use self::timelines::Timelines;
use crate::memory::{self, Pool, Reservation, Shortage};
use crate::metrics::Metrics;
use crate::rights::{Caller, NAMESPACE, Namespaces};
use crate::store::{MAX_READ_TIME, Store, StoreError, View};
use crate::symbols::Symbols;

type Result<T, E = QueryError> = std::result::Result<T, E>;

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
    #[error("the namespace {asked:?} is not open to you, or has no profiles (you may read {open})")]
    Forbidden { asked: String, open: Namespaces },
    #[error(transparent)]
    Busy(Shortage),
    /// The query is run again with more memory, or else ends as one that is too large.
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error("the answer would be partial: {0} (restore that, or see the rest in the web page)")]
    Damaged(String),
    #[error(transparent)]
    Store(StoreError),
    #[error("the query failed inside the collector: {0} (please report this)")]
    Crashed(#[from] tokio::task::JoinError),
}

impl From<StoreError> for QueryError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::OverBudget(cause) => Self::OverBudget(cause),
            error => Self::Store(error),
        }
    }
}

/// What a query is about: the samples that a selector matches in a range of time.
#[derive(Debug)]
pub(crate) struct Selection {
    pub(crate) selector: Selector,
    pub(crate) range: TimeRange,
}

impl Selection {
    pub(crate) fn parse(query: &str, from: &str, to: &str) -> Result<Self> {
        Ok(Self { selector: query.parse()?, range: TimeRange::parse(from, to, Timestamp::now())? })
    }

    pub(crate) fn require_cpu(&self, what: &str) -> Result<()> {
        let message = || format!(r#"{what} is of cpu (give a query like cpu{{namespace="shop"}})"#);
        if self.selector.type_name() == "cpu" { Ok(()) } else { Err(QueryError::Unfit(message())) }
    }

    /// The same type and range, with more conditions.
    fn narrowed(&self, more: Matchers) -> Self {
        let matchers = self.selector.matchers().clone().and(more);
        let selector = matchers.select(self.selector.type_name(), |name| Some(name));
        Self { selector, range: self.range }
    }

    /// Another type of the same containers, without the conditions on their threads and waits.
    /// `more` is in braces.
    pub(crate) fn of_containers(&self, type_name: &str, more: &str) -> Result<Self> {
        fn of_series(name: &str) -> Option<&str> {
            use sample_labels::{ENDPOINT, IDS, PROCESS, THREAD};
            use waits::{NEIGHBOUR, THROTTLED, WAIT, WAITS_IN};
            let of_samples = [WAIT, WAITS_IN, NEIGHBOUR, THROTTLED, PROCESS, THREAD, ENDPOINT];
            (!of_samples.contains(&name) && !IDS.contains(&name)).then_some(name)
        }
        let kept = self.selector.matchers().select(type_name, of_series).matchers().clone();
        let matchers = kept.and(more.parse::<Matchers>()?);
        Ok(Self { selector: matchers.select(type_name, |name| Some(name)), range: self.range })
    }
}

/// What a merged profile must tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Only what an analysis does. A stack may come several times, and named frames may lose
    /// their builds and lines.
    Functions,
    /// The same, with the labels from which a table tells each function's class of wait.
    Table,
    /// One sample for each stack.
    Stacks,
    /// One for each stack and set of labels.
    Labels,
}

impl Detail {
    pub(crate) fn of_file(has_sample_labels: bool) -> Self {
        if has_sample_labels { Self::Labels } else { Self::Stacks }
    }
}

/// A merged profile, which its query is charged for to the end.
#[derive(Debug)]
pub(crate) struct Merged {
    pub(crate) profile: Profile,
    pub(crate) warnings: Vec<String>,
}

impl Merged {
    /// Runs `render` where it does not hold up other requests.
    pub(crate) async fn render<T: Send + 'static>(
        self,
        render: impl FnOnce(Profile, Vec<String>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        memory::blocking(move || render(self.profile, self.warnings)).await?.0
    }
}

/// Reads the store for one caller, and gives nothing that is not in their namespaces.
#[derive(Clone, Debug)]
pub(crate) struct Querier {
    store: Arc<Store>,
    caller: Caller,
    pub(crate) symbols: Arc<Symbols>,
    metrics: Metrics,
    pub(crate) prices: Arc<Prices>,
}

impl Querier {
    pub(crate) fn new(
        store: Arc<Store>,
        symbols: Arc<Symbols>,
        metrics: Metrics,
        caller: Caller,
    ) -> Self {
        Self { store, caller, symbols, metrics, prices: Arc::default() }
    }

    pub(crate) fn for_caller(&self, caller: Caller) -> Self {
        Self { caller, ..self.clone() }
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(crate) fn visible(&self) -> &Namespaces {
        &self.caller.namespaces
    }

    async fn view(&self) -> Result<View, StoreError> {
        self.store.catalog.view(self.visible()).await
    }

    /// A selector that names a namespace which is not the caller's would pass for one with no data.
    fn check_namespace(&self, selector: &Selector) -> Result<()> {
        let is_closed = |&(name, value): &_| name == NAMESPACE && !self.visible().has(value);
        selector.required().find(is_closed).map_or(Ok(()), |(_, asked)| {
            Err(QueryError::Forbidden { asked: asked.into(), open: self.visible().clone() })
        })
    }

    pub(crate) fn with_prices(self, prices: Prices) -> Self {
        Self { prices: Arc::new(prices), ..self }
    }

    /// Runs a query, perhaps more than once, in the memory that queries share. Queries do not nest.
    pub(crate) async fn within_budget<F: Future>(
        &self,
        query: impl FnMut() -> F,
    ) -> Result<(F::Output, Reservation)> {
        self.store.memory.queries.run(query).await.map_err(|shortage| {
            if shortage == Shortage::Busy {
                self.metrics.queries.of("busy").inc();
                return QueryError::Busy(shortage);
            }
            self.metrics.queries.of("too_large").inc();
            QueryError::TooLarge(format!("the query is too large: {shortage}"))
        })
    }

    pub(crate) fn transfers(&self) -> &Pool {
        &self.store.memory.transfers
    }

    pub(crate) async fn ping(&self) -> Result<(), String> {
        self.store.readiness().await
    }

    pub(crate) async fn agents(&self) -> Result<Vec<Agent>> {
        Ok(self.store.catalog.agents(Timestamp::now(), self.visible()).await?)
    }

    /// Every series that matches, whatever its source, in order, with its total. No stacks are read.
    pub(crate) async fn series(&self, selection: &Selection) -> Result<Vec<(Series, u128)>> {
        let needs = Needs { apart: Apart::All, every_source: true, ..Needs::default() };
        self.scan(selection, needs, async |scan| {
            if let (Reading { is_partial: true, .. }, warnings) = scan.finish(&self.metrics) {
                return Err(QueryError::Damaged(warnings.join("; ")));
            }
            // Each is copied, and then written as JSON.
            let sizes = scan.present().map(|member| scan.members()[member].series.memory_bytes());
            memory::keep(sizes.sum::<usize>() * 3 / 2)?;
            let with_total =
                |member: usize| (scan.members()[member].series.clone(), scan.total(&[member]));
            let mut series = Vec::from_iter(scan.present().map(with_total));
            series.sort_unstable();
            Ok(series)
        })
        .await
    }

    /// Adds up a selection into one profile, for an analysis by function.
    pub(crate) async fn merge(&self, selection: &Selection) -> Result<Merged> {
        self.merge_with(selection, Detail::Functions, None).await
    }

    /// The same, with a choice of detail. `as_side` makes it a comparison's, whose pods are counted.
    pub(crate) async fn merge_with(
        &self,
        selection: &Selection,
        detail: Detail,
        as_side: Option<WarmUp>,
    ) -> Result<Merged> {
        let apart = if as_side.is_some() { Apart::All } else { Apart::None };
        let warm_up = as_side.unwrap_or_default();
        let (how, sample_labels) = match detail {
            Detail::Functions => (Merging::ForGraph, false),
            Detail::Table => (Merging::ForGraph, selection.selector.type_name() == OFFCPU),
            Detail::Stacks => (Merging::Distinct, false),
            Detail::Labels => (Merging::Distinct, true),
        };
        let needs = Needs { apart, warm_up, sample_labels, ..Needs::default() };
        let started = Instant::now();
        let merged = self.scan(selection, needs, async |scan| {
            let mut profile = merge::merge(&scan, how).await?;
            let (reading, warnings) = self.finish(&scan);
            profile.set_reading(reading);
            self.metrics.query_seconds.observe(started.elapsed().as_secs_f64());
            Ok(Merged { profile, warnings })
        });
        let merged = merged.await;
        let outcome = match &merged {
            Ok(_) => "merged",
            Err(QueryError::OverBudget(_)) => return merged,
            Err(QueryError::TooLarge(_)) => "too_large",
            Err(_) => "failed",
        };
        self.metrics.queries.of(outcome).inc();
        let merged = merged?;
        memory::keep(merged.profile.memory_bytes())?;
        Ok(merged)
    }

    /// What goes with a scan's result, and its price.
    fn finish(&self, scan: &Scan) -> (Reading, Vec<String>) {
        let (reading, warnings) = scan.finish(&self.metrics);
        (Reading { price: self.prices.of(&scan.profile_type), ..reading }, warnings)
    }

    /// Opens a scan for the work.
    async fn scan<T>(
        &self,
        selection: &Selection,
        needs: Needs<'_>,
        work: impl AsyncFnOnce(Arc<Scan>) -> Result<T>,
    ) -> Result<T> {
        let work = async { work(Scan::open(self, selection, needs).await?).await };
        tokio::time::timeout(MAX_READ_TIME, work).await.map_err(|_| {
            let seconds = MAX_READ_TIME.as_secs();
            QueryError::TooLarge(format!("the query is over the limit of {seconds} seconds"))
        })?
    }
}
