//! The HTTP twin of `CaptureService`. `docs/api.md` is its reference.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::header;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::StreamExt;
use pilotlight_proto::v1::{
    Capture, GetCaptureOriginalRequest, GetCaptureTimelineRequest, ListCapturesRequest,
    StartGoCaptureRequest,
};
use pilotlight_report::timeline::TimelineView;
use pilotlight_report::{FlameGraph, Format, StacksFile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::capture_part::CapturePart;
use super::capture_view::{CaptureRequest, CaptureView};
use super::download::{self, Formatting};
use super::input::{Filtering, JsonBody, Params, Selecting};
use super::question::{self, Analysed, Graph, Subject};
use super::{Answer, Written};
use crate::access::Authorization;
use crate::captures::Captures;
use crate::protocol::Failure;

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Id {
    /// A capture's ID.
    pub(super) id: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct ProfileChoice {
    /// A capture's ID.
    id: String,
    /// The `index` of one of the capture's targets. Without it, all are merged.
    target: Option<u32>,
    /// One of the capture's events, or of a heap's types, in place of its first.
    #[serde(default)]
    event: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct TimelineChoice {
    /// A capture's ID.
    id: String,
    /// The `index` of one of the capture's targets. It may be left out if only one has a timeline.
    target: Option<u32>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct OriginalChoice {
    /// The `index` of one of the capture's targets.
    target: u32,
    /// A place in the target's `originals`.
    original: u32,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Paging {
    /// The number of captures. 0 stands for 50.
    #[schemars(range(max = 200))]
    limit: u32,
    /// A capture's ID. Only older ones are listed.
    before: String,
}

/// With any of `query`, `from` and `to`, only those that were made in the range and have a target in
/// which the selector's series ran.
#[derive(Serialize, JsonSchema)]
pub(crate) struct CaptureList {
    captures: Vec<CaptureView>,
}

/// Captures in the JSON that `/api/v1/captures` gives, for the command line.
pub fn capture_list(captures: Vec<Capture>) -> impl Serialize {
    CaptureList { captures: captures.into_iter().map(CaptureView::from).collect() }
}

/// One line of a watch. An error is the last, and the watch can be opened again.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Update {
    Capture(Box<CaptureView>),
    End(Failure),
}

type One = Answer<Json<CaptureView>>;

pub(crate) async fn start(
    captures: Captures,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    JsonBody(asked): JsonBody<CaptureRequest>,
) -> One {
    let port = asked.port.clone();
    let peer = Some(peer.ip());
    let capture = if port.is_empty() {
        captures.start(asked.into(), peer).await?
    } else {
        let go =
            StartGoCaptureRequest { capture: Some(asked.into()), port, components: Vec::new() };
        captures.start_go(go, peer).await?
    };
    Ok(Json(capture.into()))
}

pub(crate) async fn cancel(captures: Captures, Params(Id { id }): Params<Id>) -> One {
    Ok(Json(captures.cancel(&id).await?.into()))
}

pub(crate) async fn get(captures: Captures, Params(Id { id }): Params<Id>) -> One {
    Ok(Json(captures.get(&id).await?.into()))
}

pub(crate) async fn list(
    captures: Captures,
    Params(selecting): Params<Selecting>,
    Params(Paging { limit, before }): Params<Paging>,
) -> Answer<Json<CaptureList>> {
    let selection = (selecting != Selecting::default()).then(|| selecting.parse()).transpose()?;
    let found = captures.list(ListCapturesRequest { limit, before }, selection.as_ref()).await?;
    Ok(Json(CaptureList { captures: found.into_iter().map(CaptureView::from).collect() }))
}

pub(crate) async fn watch(
    captures: Captures,
    Extension(authorization): Extension<Authorization>,
    Params(Id { id }): Params<Id>,
) -> Written<Update> {
    let updates = captures.watch(&id, authorization).await?;
    let lines = updates.map(|update| {
        let line = match update {
            Ok(capture) => Update::Capture(Box::new(capture.into())),
            Err(end) => Update::End(Failure { error: end.message().into() }),
        };
        Ok::<_, Infallible>(format!("{}\n", json!(line)))
    });
    // nginx would otherwise hold the lines back.
    let headers = [("content-type", "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(lines)).into_response().into())
}

pub(crate) async fn flame_graph(
    captures: Captures,
    Params(ProfileChoice { id, target, event }): Params<ProfileChoice>,
    Params(part): Params<CapturePart>,
    Params(filtering): Params<Filtering>,
    Params(graph): Params<Graph>,
) -> Written<Analysed<FlameGraph>> {
    let write = move |profile, warnings| {
        question::answer(graph, filtering, &Subject::new(profile, warnings), None)
    };
    Ok(captures.profile(part.request(id, target, event)?).await?.render(write).await?.into())
}

pub(crate) async fn profile(
    captures: Captures,
    Params(ProfileChoice { id, target, event }): Params<ProfileChoice>,
    Params(part): Params<CapturePart>,
    Params(formatting): Params<Formatting>,
) -> Written<StacksFile> {
    let format = formatting.parse()?;
    let request = part.request(id.clone(), target, event)?;
    let title = captures.title(&request).await?;
    let timed = match format == Format::Html && request.patch.is_none() {
        true => captures.get(&id).await?.sole_timeline(target),
        false => None,
    };
    let mut timeline = None;
    if timed.is_some() {
        let request = GetCaptureTimelineRequest { id, target: timed };
        timeline = Some(captures.render_timeline(&request, |it| Ok(TimelineView::new(it))).await?);
    }
    let write = move |profile, warnings| {
        let subject = Subject::new(profile, warnings);
        download::attachment(&subject, None, format, Some(&title), timeline.as_ref())
    };
    Ok(captures.profile(request).await?.render(write).await?.into())
}

pub(crate) async fn timeline(
    captures: Captures,
    Params(TimelineChoice { id, target }): Params<TimelineChoice>,
) -> Written<TimelineView> {
    let request = GetCaptureTimelineRequest { id, target };
    let written =
        captures.render_timeline(&request, |it| Ok(Json(TimelineView::new(it)).into_response()));
    Ok(written.await?.into())
}

pub(crate) async fn trace(
    captures: Captures,
    Params(TimelineChoice { id, target }): Params<TimelineChoice>,
) -> Answer {
    let request = GetCaptureTimelineRequest { id, target };
    Ok(captures.render_timeline(&request, download::trace).await?)
}

pub(crate) async fn original(
    captures: Captures,
    Params(Id { id }): Params<Id>,
    Params(OriginalChoice { target, original }): Params<OriginalChoice>,
) -> Answer {
    let request = GetCaptureOriginalRequest { id, target, original };
    let (extension, bytes) = captures.original(request).await?;
    let disposition = format!("attachment; filename=\"original.{extension}\"");
    Ok(([(header::CONTENT_DISPOSITION, disposition)], bytes).into_response())
}
