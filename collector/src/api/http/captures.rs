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
    GetCaptureOriginalRequest, GetCaptureProfileRequest, ListCapturesRequest, StartGoCaptureRequest,
};
use serde::Deserialize;
use serde_json::json;

use super::capture_view::{self, RequestView};
use super::question::{ProfileRequest, Shape, Subject};
use super::{Answer, download};
use crate::access::Authorization;
use crate::captures::Captures;
use crate::listener::Peer;
use crate::query::Selection;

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
    query: String,
    from: String,
    to: String,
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
    let Json(asked) = body?;
    let port = asked.port.clone();
    let peer = Some(peer.ip());
    let capture = if port.is_empty() {
        captures.start(asked.into(), peer).await?
    } else {
        let go =
            StartGoCaptureRequest { capture: Some(asked.into()), port, components: Vec::new() };
        captures.start_go(go, peer).await?
    };
    Ok(Json(capture_view::of(capture)).into_response())
}

pub(crate) async fn cancel(State(captures): State<Captures>, request: Request) -> Answer {
    Ok(Json(capture_view::of(captures.cancel(&request?.id).await?)).into_response())
}

pub(crate) async fn get(State(captures): State<Captures>, request: Request) -> Answer {
    Ok(Json(capture_view::of(captures.get(&request?.id).await?)).into_response())
}

pub(crate) async fn list(State(captures): State<Captures>, request: Request) -> Answer {
    let Parameters { limit, before, query, from, to, .. } = request?.0;
    let selects = [&query, &from, &to].iter().any(|parameter| !parameter.is_empty());
    let selection = selects.then(|| Selection::parse(&query, &from, &to)).transpose()?;
    let found = captures.list(ListCapturesRequest { limit, before }, selection.as_ref()).await?;
    let views: Vec<_> = found.into_iter().map(capture_view::of).collect();
    Ok(Json(json!({ "captures": views })).into_response())
}

pub(crate) async fn watch(
    State(captures): State<Captures>,
    pass: Option<Extension<Authorization>>,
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
    question: ProfileRequest,
    request: Request,
) -> Answer {
    let merged = captures.profile(request?.0.profile()).await?;
    let answer = move |profile, warnings| {
        question.answer(Shape::FlameGraph, &Subject::new(profile, warnings), None)
    };
    Ok(merged.render(answer).await?)
}

pub(crate) async fn profile(State(captures): State<Captures>, request: Request) -> Answer {
    let Query(parameters) = request?;
    let format = download::format_named(parameters.format.as_deref())?;
    let request = parameters.profile();
    let title = captures.title(&request).await?;
    let file = move |profile, warnings| {
        download::attachment(&Subject::new(profile, warnings), None, format, Some(&title))
    };
    Ok(captures.profile(request).await?.render(file).await?)
}

pub(crate) async fn original(State(captures): State<Captures>, request: Request) -> Answer {
    let Parameters { id, target, original, .. } = request?.0;
    let request = GetCaptureOriginalRequest { id, target: target.unwrap_or(0), original };
    let (extension, bytes) = captures.original(request).await?;
    let disposition = format!("attachment; filename=\"original.{extension}\"");
    Ok(([(header::CONTENT_DISPOSITION, disposition)], bytes).into_response())
}
