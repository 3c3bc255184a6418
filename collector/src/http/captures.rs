//! The HTTP twin of `CaptureService`. `docs/api.md` is its reference.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{ConnectInfo, Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::StreamExt;
use pilotlight_proto::v1::{
    GetCaptureOriginalRequest, GetCaptureProfileRequest, ListCapturesRequest,
};
use serde::Deserialize;
use serde_json::json;

use super::capture_view::{self, RequestView};
use super::question::{Question, Shape};
use super::{Answer, analysis, api};
use crate::access::Pass;
use crate::captures::Captures;
use crate::listener::Peer;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    id: String,
    target: Option<u32>,
    event: String,
    original: u32,
    format: Option<String>,
    limit: u32,
    before: String,
}

type Request = Result<Query<Parameters>, QueryRejection>;

impl Parameters {
    fn profile(self) -> GetCaptureProfileRequest {
        GetCaptureProfileRequest { id: self.id, target: self.target, event: self.event }
    }
}

pub(crate) async fn start(
    State(captures): State<Captures>,
    ConnectInfo(Peer(peer)): ConnectInfo<Peer>,
    body: Result<Json<RequestView>, JsonRejection>,
) -> Answer {
    let capture = captures.start(body?.0.into(), Some(peer.ip())).await?;
    Ok(Json(capture_view::of(capture)).into_response())
}

pub(crate) async fn cancel(State(captures): State<Captures>, request: Request) -> Answer {
    Ok(Json(capture_view::of(captures.cancel(&request?.id).await?)).into_response())
}

pub(crate) async fn get(State(captures): State<Captures>, request: Request) -> Answer {
    Ok(Json(capture_view::of(captures.get(&request?.id).await?)).into_response())
}

pub(crate) async fn list(State(captures): State<Captures>, request: Request) -> Answer {
    let Parameters { limit, before, .. } = request?.0;
    let found = captures.list(ListCapturesRequest { limit, before }).await?;
    let views: Vec<_> = found.into_iter().map(capture_view::of).collect();
    Ok(Json(json!({ "captures": views })).into_response())
}

pub(crate) async fn watch(
    State(captures): State<Captures>,
    pass: Option<Extension<Pass>>,
    request: Request,
) -> Answer {
    let updates = captures.watch(&request?.id, pass.map(|pass| pass.0)).await?;
    let lines = updates.map(|update| {
        let line = update.map_or_else(|end| json!({ "error": end.message() }), capture_view::of);
        Ok::<_, Infallible>(format!("{line}\n"))
    });
    // nginx would otherwise hold the lines back.
    let headers = [("content-type", "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(lines)).into_response())
}

pub(crate) async fn flame_graph(
    State(captures): State<Captures>,
    question: Question,
    request: Request,
) -> Answer {
    let merged = captures.profile(request?.0.profile()).await?;
    analysis::answer(merged, None, question, Shape::FlameGraph).await
}

pub(crate) async fn profile(State(captures): State<Captures>, request: Request) -> Answer {
    let Query(parameters) = request?;
    let format = api::format_named(parameters.format.as_deref())?;
    let request = parameters.profile();
    let title = captures.title(&request).await?;
    api::as_file(captures.profile(request).await?.0, format, Some(title)).await
}

pub(crate) async fn original(State(captures): State<Captures>, request: Request) -> Answer {
    let Parameters { id, target, original, .. } = request?.0;
    let request = GetCaptureOriginalRequest { id, target: target.unwrap_or(0), original };
    let (extension, bytes) = captures.original(request).await?;
    let disposition = format!("attachment; filename=\"original.{extension}\"");
    Ok(([(header::CONTENT_DISPOSITION, disposition)], bytes).into_response())
}
