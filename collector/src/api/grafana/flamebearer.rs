//! `/pyroscope/render` and `/pyroscope/render-diff`, whose JSON Pyroscope calls a flamebearer.

use axum::Json;
use axum::extract::Query;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use pilotlight_profile::{Profile, ProfileType};
use pilotlight_proto::querier::SelectMergeStacktracesRequest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::levels::Levels;
use super::{Result, stacks, types, unimplemented};
use crate::protocol::HttpError;
use crate::protocol::connect::ConnectError;
use crate::query::{Detail, Querier, QueryError};

/// A smaller time is in seconds. In milliseconds this is in 1973.
const FIRST_MILLIS: i64 = 100_000_000_000;

#[derive(Deserialize)]
struct Side {
    /// A type's ID, and then a selector.
    query: String,
    from: i64,
    until: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sides {
    left_query: String,
    left_from: i64,
    left_until: i64,
    right_query: String,
    right_from: i64,
    right_until: i64,
}

#[derive(Deserialize)]
struct Options {
    #[serde(default, rename = "max-nodes", alias = "maxNodes")]
    max_nodes: i64,
    #[serde(default)]
    format: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rendered {
    version: u8,
    flamebearer: Flamebearer,
    metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    left_ticks: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    right_ticks: Option<u128>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Flamebearer {
    names: Vec<String>,
    levels: Vec<Vec<i64>>,
    num_ticks: i64,
    max_self: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    format: &'static str,
    name: String,
    units: String,
    sample_rate: u32,
    spy_name: &'static str,
}

pub(super) async fn single(querier: Querier, uri: Uri) -> Response {
    let answer = async {
        let max_nodes = max_nodes(&uri)?;
        let merged =
            stacks::merge(&querier, parameters::<Side>(&uri)?.into(), Detail::Functions).await?;
        Ok(merged.render(move |profile, _| render(&profile, None, max_nodes)).await?)
    };
    answer.await.map_err(ConnectError).into_response()
}

pub(super) async fn diff(querier: Querier, uri: Uri) -> Response {
    let answer = async {
        let max_nodes = max_nodes(&uri)?;
        let [left, right] = parameters::<Sides>(&uri)?.requests()?;
        let base = stacks::merge(&querier, left, Detail::Functions).await?.profile;
        let merged = stacks::merge(&querier, right, Detail::Functions).await?;
        Ok(merged.render(move |profile, _| render(&profile, Some(&base), max_nodes)).await?)
    };
    answer.await.map_err(ConnectError).into_response()
}

fn parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Ok(Query::try_from_uri(uri)?.0)
}

fn max_nodes(uri: &Uri) -> Result<i64> {
    let Options { max_nodes, format } = parameters(uri)?;
    match &*format {
        "" | "json" => Ok(max_nodes),
        _ => Err(unimplemented("Pilotlight does not serve that format (ask for json)")),
    }
}

impl From<Side> for SelectMergeStacktracesRequest {
    fn from(Side { query, from, until }: Side) -> Self {
        let (id, selector) = query.split_at(query.find('{').unwrap_or(query.len()));
        let [start, end] = [from, until]
            .map(|time| if (0..FIRST_MILLIS).contains(&time) { time * 1000 } else { time });
        let profile_type_id = id.trim().into();
        Self { profile_type_id, label_selector: selector.into(), start, end, ..Self::default() }
    }
}

impl Sides {
    fn requests(self) -> Result<[SelectMergeStacktracesRequest; 2]> {
        let [left, right] = [
            Side { query: self.left_query, from: self.left_from, until: self.left_until },
            Side { query: self.right_query, from: self.right_from, until: self.right_until },
        ]
        .map(SelectMergeStacktracesRequest::from);
        if types::parse(&left.profile_type_id)? != types::parse(&right.profile_type_id)? {
            let message = "the two sides have different profile types (choose one for both)";
            return Err(HttpError::bad_request(message.into()));
        }
        Ok([left, right])
    }
}

fn render(
    profile: &Profile,
    base: Option<&Profile>,
    max_nodes: i64,
) -> std::result::Result<Response, QueryError> {
    let Levels { names, rows, total, max_self } = Levels::new(profile, base, max_nodes)?;
    let (units, sample_rate) = units(profile.profile_type());
    let metadata = Metadata {
        format: if base.is_some() { "double" } else { "single" },
        name: types::describe(profile.profile_type()).sample_type,
        units: units.into(),
        sample_rate,
        spy_name: "",
    };
    let rendered = Rendered {
        version: 1,
        flamebearer: Flamebearer { names, levels: rows, num_ticks: total, max_self },
        metadata,
        left_ticks: base.map(Profile::total),
        right_ticks: base.map(|_| profile.total()),
    };
    Ok(Json(rendered).into_response())
}

/// Readers take `samples` for time, at the rate given. For any other unit the rate means nothing.
fn units(profile_type: &ProfileType) -> (&str, u32) {
    match &*profile_type.unit {
        _ if *profile_type == ProfileType::cpu() => ("samples", 1_000_000_000),
        "count" | "samples" => ("objects", 100),
        unit => (unit, 100),
    }
}
