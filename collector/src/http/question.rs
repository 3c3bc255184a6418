//! What a request asks of a profile, wherever that profile comes from, and the answer in JSON.

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use pilotlight_profile::analysis::{Analysis, Framing, Lens, Order, Ranking};
use pilotlight_profile::limits::MAX_NAME_BYTES;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{BaseSummary, Profile, Summary};
use serde::{Deserialize, Serialize};

use super::{HttpError, bounded};

const DEFAULT_NODES: usize = 16_384;
const MAX_NODES: usize = 1_000_000;
const DEFAULT_ROWS: usize = 100;
const MAX_ROWS: usize = 100_000;
/// Of `hide` and `focus` together.
const MAX_LENS_NAMES: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Parameters {
    fold: bool,
    max_nodes: Option<usize>,
    invert: bool,
    function: Option<String>,
    zoom: Option<String>,
    limit: Option<usize>,
    sort: Order,
    search: Option<String>,
    compare: Comparison,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Comparison {
    #[default]
    Share,
    Absolute,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    FlameGraph,
    Functions,
}

#[derive(Debug)]
pub(crate) struct Question {
    lens: Lens,
    framing: Framing,
    ranking: Ranking,
    comparison: Comparison,
}

/// A profile, with what only its source can say about it.
#[derive(Debug)]
pub(super) struct Subject {
    pub(super) profile: Profile,
    pub(super) range: Option<TimeRange>,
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

impl<S: Sync> FromRequestParts<S> for Question {
    type Rejection = HttpError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, HttpError> {
        let Query(asked) = Query::<Parameters>::try_from_uri(&request.uri)?;
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&request.uri)?;
        let each = |key: &str| {
            let given = pairs.iter().filter(|(name, value)| name == key && !value.is_empty());
            given.map(|(_, value)| value.clone()).collect::<Vec<_>>()
        };
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());

        let mut lens = Lens::default();
        (lens.focus, lens.hide, lens.fold_recursion) = (each("focus"), each("hide"), asked.fold);
        if lens.focus.len() + lens.hide.len() > MAX_LENS_NAMES {
            let message = format!("focus and hide take at most {MAX_LENS_NAMES} names together");
            return Err(HttpError::bad_request(message));
        }
        let mut framing =
            Framing::new(bounded("max_nodes", asked.max_nodes, DEFAULT_NODES, MAX_NODES)?);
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

impl Question {
    /// This takes CPU time, so call it where it holds up no other request.
    pub(super) fn answer(
        mut self,
        shape: Shape,
        new: &Subject,
        base: Option<&Subject>,
    ) -> Response {
        if let Some(base) = base {
            let [ours, theirs] = [new, base].map(|it| &it.profile.profile_type().unit);
            if ours != theirs {
                let message =
                    format!("cannot compare {theirs} with {ours} (choose one type for both)");
                return HttpError::bad_request(message).into_response();
            }
        }
        let mut analysis = Analysis::new(&new.profile, base.map(|it| &it.profile), &self.lens);
        let summary = new.summary(analysis.total());
        let base = base.map(|base| {
            let (ours, theirs) = match self.comparison {
                Comparison::Share => (analysis.total() as f64, analysis.base_total() as f64),
                Comparison::Absolute => (new.seconds_summed(), base.seconds_summed()),
            };
            let scale = if ours > 0.0 && theirs > 0.0 { ours / theirs } else { 1.0 };
            self.ranking.base_scale = scale;
            BaseSummary { summary: base.summary(analysis.base_total()), scale }
        });
        let types = &new.types;
        match shape {
            Shape::FlameGraph => {
                Json(Answer { summary, base, types, body: analysis.flame_graph(&self.framing) })
                    .into_response()
            }
            Shape::Functions => {
                Json(Answer { summary, base, types, body: analysis.functions(&self.ranking) })
                    .into_response()
            }
        }
    }
}

impl Subject {
    pub(super) fn merged(profile: Profile, range: TimeRange, warnings: Vec<String>) -> Self {
        Self { profile, range: Some(range), warnings, types: Vec::new() }
    }

    fn summary(&self, total: u128) -> Summary {
        Summary::new(&self.profile, total, self.range, self.warnings.clone())
    }

    /// How much time its values add up over, or 0 if they do not.
    fn seconds_summed(&self) -> f64 {
        let is_flow = !self.profile.profile_type().is_level();
        let range = self.range.filter(|_| is_flow);
        range.map_or(0.0, |range| range.to.duration_since(range.from).as_secs_f64())
    }
}
