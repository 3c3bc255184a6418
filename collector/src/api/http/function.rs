//! One function's callers, callees and lines, and the source of those lines.

use aide::UseApi;
use axum::Json;
use axum::body::Body;
use axum::extract::Extension;
use axum::response::IntoResponse;
use pilotlight_profile::limits::MAX_NAME_BYTES;
use pilotlight_report::FunctionReport;
use pilotlight_report::analysis::StackFilter;
use pilotlight_report::source::Excerpt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::capture_part::CapturePart;
use super::files::{self, ProfileFile, TypeChoice};
use super::input::{Filtering, Params, Selecting};
use super::question::Subject;
use super::{Answer, Written};
use crate::api::services::Services;
use crate::memory;
use crate::protocol::HttpError;
use crate::query::QueryError;
use crate::source::Repositories;

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Naming {
    /// A function's whole name, or its label.
    function: String,
}

impl Naming {
    fn checked(self) -> Answer<String> {
        let name = Some(self.function).filter(|name| name.len() <= MAX_NAME_BYTES);
        let message = || format!("function is over the limit of {MAX_NAME_BYTES} bytes");
        name.ok_or_else(|| HttpError::bad_request(message()))
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Choosing {
    /// The start of the `id` of the version whose lines are wanted. By default it is the costliest.
    revision: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Captured {
    /// A capture's ID, in place of `query`, `from` and `to`.
    capture: String,
    /// The `index` of one of the capture's targets. Without it, all are merged.
    target: Option<u32>,
    /// One of the capture's events, or of a heap's types, in place of its first.
    event: String,
}

/// The source of a function's lines.
#[derive(Serialize, JsonSchema)]
pub(crate) struct FunctionSource {
    /// One for each file that it has lines in, hottest first.
    files: Vec<Excerpt>,
}

pub(crate) async fn get(
    services: Services,
    Params(naming): Params<Naming>,
    Params(selecting): Params<Selecting>,
    Params(Choosing { revision }): Params<Choosing>,
    Params(filtering): Params<Filtering>,
    Params(Captured { capture, target, event }): Params<Captured>,
    Params(part): Params<CapturePart>,
) -> Answer<Json<FunctionReport>> {
    let name = naming.checked()?;
    let filter = filtering.into();
    Ok(Json(if capture.is_empty() {
        services.querier.function(&selecting.parse()?, &name, &revision, &filter).await?
    } else {
        let merged = services.captures.profile(part.request(capture, target, event)?).await?;
        merged.function(&name, &filter).await?
    }))
}

pub(crate) async fn of_file(
    Params(naming): Params<Naming>,
    Params(choice): Params<TypeChoice>,
    Params(filtering): Params<Filtering>,
    UseApi(body, _): UseApi<Body, ProfileFile>,
) -> Written<FunctionReport> {
    let name = naming.checked()?;
    let render = move |Subject { profile, warnings, .. }| {
        memory::keep(profile.analysis_bytes()).map_err(QueryError::from)?;
        let report = FunctionReport::new(&profile, &filtering.into(), &name, warnings);
        Ok(Json(report.map_err(QueryError::from)?).into_response())
    };
    Ok(files::answer(body, choice, render).await?.into())
}

/// A caller names no repository or file, and gets only what is near lines that were sampled. The
/// query gives its memory back before the wait for a git host begins.
pub(crate) async fn source(
    services: Services,
    Extension(repositories): Extension<Repositories>,
    Params(naming): Params<Naming>,
    Params(selecting): Params<Selecting>,
    Params(Choosing { revision }): Params<Choosing>,
) -> Answer<Json<FunctionSource>> {
    let asked = (services.querier.clone(), selecting, naming.checked()?, revision);
    let query = || {
        let (querier, selecting, name, revision) = asked.clone();
        memory::on_own_thread(async move {
            querier.function(&selecting.parse()?, &name, &revision, &StackFilter::default()).await
        })
    };
    let report = services.querier.within_budget(query).await?.0.map_err(QueryError::from)??;
    let files = repositories.excerpts(report.function, report.version.unwrap_or_default()).await;
    Ok(Json(FunctionSource { files }))
}
