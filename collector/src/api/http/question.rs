//! What a request asks of a profile, wherever that profile comes from, and the answer in JSON.

use axum::Json;
use axum::response::{IntoResponse, Response};
use pilotlight_profile::Profile;
use pilotlight_profile::limits::MAX_NAME_BYTES;
use pilotlight_report::analysis::{Analysis, FunctionTable, Order, Ranking, StackFilter, Viewport};
use pilotlight_report::{BaseSummary, Empty, FlameGraph, Summary};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

use super::input::{Count, Filtering};
use crate::memory;
use crate::query::{Detail, QueryError};

/// A bar or a row, in memory and as JSON.
const BAR_BYTES: usize = 192;

/// The parameters of one way to show a profile.
pub(crate) trait Question: DeserializeOwned + JsonSchema + Send + 'static {
    type Body: Serialize + JsonSchema;
    const DETAIL: Detail;

    /// The most bars or rows that so many stacks can give.
    fn max_bars(&self, stacks: usize) -> usize;
    fn folds_recursion(&self) -> bool;
    fn body(self, analysis: &Analysis<'_>, base_scale: f64) -> Self::Body;
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Graph {
    /// Makes one frame of a function that calls itself directly.
    fold: bool,
    /// The widest nodes are kept, and a node's other children become one `[other]`, so every total
    /// stays exact.
    max_nodes: Count<16_384, 1_000_000>,
    /// Starts from the running functions, and a node's children are its callers. Only the top row
    /// then has self values.
    invert: bool,
    /// Starts from this function's outermost calls: its callees, or with `invert` its callers.
    function: String,
    /// A call path's ID, as in the web page's URLs. All of `max_nodes` goes to what is under it, and
    /// its callers come on top. An unknown ID is passed over.
    zoom: String,
}

impl Question for Graph {
    type Body = FlameGraph;
    const DETAIL: Detail = Detail::Functions;

    fn max_bars(&self, stacks: usize) -> usize {
        // Turned over, each stack can have bars of its own for all of its callers.
        let is_turned = self.invert || !self.function.is_empty();
        self.max_nodes.0.min(if is_turned { stacks.saturating_mul(stacks) } else { stacks })
    }

    fn folds_recursion(&self) -> bool {
        self.fold
    }

    fn body(self, analysis: &Analysis<'_>, _: f64) -> FlameGraph {
        let Self { max_nodes: Count(max_nodes), invert, .. } = self;
        let [function, zoom] = [self.function, self.zoom].map(if_given);
        analysis.flame_graph(&Viewport { max_nodes, invert, function, zoom })
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Table {
    /// In a comparison, values are sorted by the size of their change.
    sort: Order,
    /// The number of rows.
    limit: Count<100, 100_000>,
    /// Keeps the names that match this regular expression of up to 16,384 bytes, in either case. It
    /// is plain text if it is not valid, or is a whole name or label.
    #[serde(deserialize_with = "short_text")]
    search: String,
}

impl Question for Table {
    type Body = FunctionTable;
    const DETAIL: Detail = Detail::Table;

    fn max_bars(&self, stacks: usize) -> usize {
        self.limit.0.min(stacks)
    }

    fn folds_recursion(&self) -> bool {
        false
    }

    fn body(self, analysis: &Analysis<'_>, base_scale: f64) -> FunctionTable {
        let search = if_given(self.search);
        analysis.functions(&Ranking { limit: self.limit.0, order: self.sort, search, base_scale })
    }
}

fn if_given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn short_text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let text = Some(String::deserialize(from)?).filter(|text| text.len() <= MAX_NAME_BYTES);
    text.ok_or_else(|| Error::custom(format!("is over the limit of {MAX_NAME_BYTES} bytes")))
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Comparison {
    #[default]
    Share,
    Absolute,
    Pod,
}

/// A profile, with what only its source can say about it.
#[derive(Debug)]
pub(super) struct Subject {
    pub(super) profile: Profile,
    pub(super) empty: Option<Empty>,
    pub(super) warnings: Vec<String>,
    /// Of a file: all those that it holds.
    pub(super) types: Vec<String>,
}

/// A graph or a table, with what is known of its profile.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}")]
pub(crate) struct Analysed<T> {
    #[serde(flatten)]
    summary: Summary,
    /// Only in a comparison.
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<BaseSummary>,
    /// Only for a file: all the profile types that it holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    types: Vec<String>,
    #[serde(flatten)]
    body: T,
}

/// Gives an [`Analysed`]. This takes CPU time, so call it where it holds up no other request.
pub(super) fn answer(
    question: impl Question,
    filtering: Filtering,
    new: &Subject,
    base: Option<(&Subject, Comparison)>,
) -> Result<Response, QueryError> {
    let base_profile = base.map(|(base, _)| &base.profile);
    let profiles = || base_profile.into_iter().chain([&new.profile]);
    let bars = question.max_bars(profiles().map(|profile| profile.stacks().stack_count()).sum());
    let copies = if filtering.own { 2 } else { 1 };
    let analysed = profiles().map(Profile::analysis_bytes).sum::<usize>();
    memory::keep(copies * analysed + bars * BAR_BYTES)?;
    let filter = StackFilter { fold_recursion: question.folds_recursion(), ..filtering.into() };
    let prepared = filter.prepare(&new.profile);
    let prepared_base = base_profile.map(|base| filter.prepare(base));
    let analysis = Analysis::new(&prepared, prepared_base.as_deref(), &filter);
    let mut warnings = new.warnings.clone();
    let base = base.map(|(base, comparison)| BaseSummary {
        scale: comparison.scale(&new.profile, &base.profile, &mut warnings),
        summary: base.summary(
            prepared_base.as_deref().unwrap_or(&base.profile),
            analysis.base_total(),
            base.warnings.clone(),
        ),
    });
    let body = question.body(&analysis, base.as_ref().map_or(1.0, |base| base.scale));
    let summary = new.summary(&prepared, analysis.total(), warnings);
    Ok(Json(Analysed { summary, base, types: new.types.clone(), body }).into_response())
}

impl Comparison {
    /// What the base's values are multiplied by. If that cannot be known, a warning says so.
    fn scale(self, new: &Profile, base: &Profile, warnings: &mut Vec<String>) -> f64 {
        let [new_type, base_type] = [new, base].map(|profile| &profile.profile_type().name);
        if new_type != base_type {
            warnings.push(format!(
                "compares {new_type} with {base_type}, which measure different things \
                 (choose one type for both)"
            ));
        }
        let size = |profile: &Profile| {
            let reading = profile.reading();
            let seconds = if profile.profile_type().is_level() {
                Some(1.0)
            } else {
                reading.recorded_seconds
            };
            match self {
                Self::Share => Some(profile.total() as f64),
                Self::Absolute => seconds,
                Self::Pod => Some(seconds? * reading.pods?),
            }
        };
        match (size(new), size(base)) {
            _ if new.total() == 0 || base.total() == 0 => 1.0,
            (Some(ours), Some(theirs)) => ours / theirs,
            _ => {
                let unknown = "compares plain totals, as a side does not say for how long, \
                               or in how many pods, it was recorded (compare shares)";
                warnings.push(unknown.into());
                1.0
            }
        }
    }
}

impl Subject {
    pub(super) fn new(profile: Profile, warnings: Vec<String>) -> Self {
        Self { profile, warnings, empty: None, types: Vec::new() }
    }

    /// Values in different units cannot be set side by side.
    pub(super) fn check_against(&self, base: &Self) -> Result<(), QueryError> {
        let [ours, theirs] = [self, base].map(|side| &side.profile.profile_type().unit);
        let message = || format!("cannot compare {theirs} with {ours} (choose one type for both)");
        if ours == theirs { Ok(()) } else { Err(QueryError::Unfit(message())) }
    }

    /// `analysed` is its profile, as the filter has prepared it.
    fn summary(&self, analysed: &Profile, total: u128, warnings: Vec<String>) -> Summary {
        let mut summary = Summary::new(analysed, total, warnings);
        summary.empty = self.empty.clone();
        summary
    }
}
