//! What a request asks of a profile, wherever that profile comes from, and the answer in JSON.

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use pilotlight_profile::Profile;
use pilotlight_profile::limits::MAX_NAME_BYTES;
use pilotlight_report::analysis::{Analysis, Order, Ranking, StackFilter, Viewport};
use pilotlight_report::{BaseSummary, Empty, Summary};
use serde::{Deserialize, Serialize};

use super::bounded;
use crate::memory;
use crate::protocol::HttpError;
use crate::query::QueryError;

const DEFAULT_NODES: usize = 16_384;
const MAX_NODES: usize = 1_000_000;
const DEFAULT_ROWS: usize = 100;
const MAX_ROWS: usize = 100_000;
/// A bar or a row, in memory and as JSON.
const BAR_BYTES: usize = 192;
/// Of `hide` and `focus` together.
const MAX_LENS_NAMES: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Parameters {
    max_nodes: Option<usize>,
    invert: bool,
    function: Option<String>,
    zoom: Option<String>,
    limit: Option<usize>,
    sort: Order,
    search: Option<String>,
    compare: Comparison,
}

#[derive(Debug, Deserialize)]
struct Folding {
    #[serde(default)]
    fold: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Comparison {
    #[default]
    Share,
    /// For each recorded second.
    Absolute,
    /// The same for each pod.
    Pod,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    FlameGraph,
    Functions,
}

#[derive(Debug)]
pub(crate) struct ProfileRequest {
    lens: StackFilter,
    framing: Viewport,
    ranking: Ranking,
    comparison: Comparison,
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

#[derive(Serialize)]
struct Answer<'a, T> {
    #[serde(flatten)]
    summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<BaseSummary>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    types: &'a [String],
    #[serde(flatten)]
    body: T,
}

/// The parameters `focus`, `hide` and `fold`.
pub(crate) struct AskedLens(pub(super) StackFilter);

impl<S: Sync> FromRequestParts<S> for AskedLens {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, HttpError> {
        let Query(Folding { fold }) = Query::try_from_uri(&request.uri)?;
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&request.uri)?;
        let each = |key: &str| {
            let given = pairs.iter().filter(|(name, value)| name == key && !value.is_empty());
            given.map(|(_, value)| value.clone()).collect::<Vec<_>>()
        };
        let mut lens = StackFilter::default();
        (lens.focus, lens.hide, lens.fold_recursion) = (each("focus"), each("hide"), fold);
        if lens.focus.len() + lens.hide.len() > MAX_LENS_NAMES {
            let message = format!("focus and hide take at most {MAX_LENS_NAMES} names together");
            return Err(HttpError::bad_request(message));
        }
        Ok(Self(lens))
    }
}

impl<S: Sync> FromRequestParts<S> for ProfileRequest {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, HttpError> {
        let AskedLens(lens) = AskedLens::from_request_parts(request, state).await?;
        let Query(asked) = Query::<Parameters>::try_from_uri(&request.uri)?;
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let mut framing =
            Viewport::new(bounded("max_nodes", asked.max_nodes, DEFAULT_NODES, MAX_NODES)?);
        (framing.invert, framing.function, framing.zoom) =
            (asked.invert, given(asked.function), given(asked.zoom));
        let mut ranking = Ranking::new(bounded("limit", asked.limit, DEFAULT_ROWS, MAX_ROWS)?);
        (ranking.order, ranking.search) = (asked.sort, given(asked.search));
        if ranking.search.as_ref().is_some_and(|text| text.len() > MAX_NAME_BYTES) {
            let message = format!("search is over the limit of {MAX_NAME_BYTES} bytes");
            return Err(HttpError::bad_request(message));
        }
        Ok(Self { lens, framing, ranking, comparison: asked.compare })
    }
}

impl ProfileRequest {
    /// This takes CPU time, so call it where it holds up no other request.
    pub(super) fn answer(
        mut self,
        shape: Shape,
        new: &Subject,
        base: Option<&Subject>,
    ) -> Result<Response, QueryError> {
        memory::keep(self.memory_bytes(shape, &Vec::from_iter(base.into_iter().chain([new]))))?;
        let analysis = Analysis::new(&new.profile, base.map(|it| &it.profile), &self.lens);
        let mut warnings = new.warnings.clone();
        let base = base.map(|base| {
            let scale = self.comparison.scale(&new.profile, &base.profile, &mut warnings);
            self.ranking.base_scale = scale;
            BaseSummary {
                summary: base.summary(analysis.base_total(), base.warnings.clone()),
                scale,
            }
        });
        let summary = new.summary(analysis.total(), warnings);
        let types = &new.types;
        Ok(match shape {
            Shape::FlameGraph => {
                Json(Answer { summary, base, types, body: analysis.flame_graph(&self.framing) })
                    .into_response()
            }
            Shape::Functions => {
                Json(Answer { summary, base, types, body: analysis.functions(&self.ranking) })
                    .into_response()
            }
        })
    }

    /// What the analysis and its JSON take.
    fn memory_bytes(&self, shape: Shape, subjects: &[&Subject]) -> usize {
        let profiles = || subjects.iter().map(|subject| &subject.profile);
        let stacks: usize = profiles().map(|profile| profile.stacks().stack_count()).sum();
        let bars = match shape {
            Shape::Functions => self.ranking.limit.min(stacks),
            // Turned over, each stack can have bars of its own for all of its callers.
            Shape::FlameGraph if self.framing.invert || self.framing.function.is_some() => {
                self.framing.max_nodes.min(stacks.saturating_mul(stacks))
            }
            Shape::FlameGraph => self.framing.max_nodes.min(stacks),
        };
        profiles().map(Profile::analysis_bytes).sum::<usize>() + bars * BAR_BYTES
    }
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
        let [ours, theirs] = [self, base].map(|it| &it.profile.profile_type().unit);
        let message = || format!("cannot compare {theirs} with {ours} (choose one type for both)");
        if ours == theirs { Ok(()) } else { Err(QueryError::Unfit(message())) }
    }

    fn summary(&self, total: u128, warnings: Vec<String>) -> Summary {
        let mut summary = Summary::new(&self.profile, total, warnings);
        summary.empty = self.empty.clone();
        summary
    }
}
