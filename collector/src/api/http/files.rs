//! Answers about a profile file that comes with the request. Nothing is stored.

use axum::body::Body;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use http_body_util::BodyExt;
use pilotlight_profile::Profile;
use pilotlight_profile::read::{self, Contents, Limits};
use serde::Deserialize;

use super::question::{ProfileRequest, Shape, Subject};
use super::{Answer, download};
use crate::memory;
use crate::protocol::HttpError;
use crate::query::QueryError;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    r#type: String,
    format: Option<String>,
}

type Request = Result<Query<Parameters>, QueryRejection>;

/// [`budget`](super::budget) has read the body, and held it to its limits.
async fn answer(
    body: Body,
    type_name: String,
    render: impl FnOnce(Subject) -> Answer + Send + 'static,
) -> Answer {
    let bytes = body.collect().await.map_err(|error| HttpError::bad_request(error.to_string()))?;
    let bytes = bytes.to_bytes();
    let read = memory::blocking(move || subject(&bytes, &type_name));
    let (file, mut charge) = read.await.map_err(QueryError::from)?;
    let file = file?;
    charge.resize(file.profile.memory_bytes()).map_err(QueryError::from)?;
    memory::blocking(move || render(file)).await.map_err(QueryError::from)?.0
}

fn subject(bytes: &[u8], type_name: &str) -> Result<Subject, HttpError> {
    let Contents { mut block, main_slice, notes, .. } = read::any(bytes, Limits::NETWORK)
        .map_err(|error| HttpError::bad_request(format!("cannot read the file: {error}")))?;
    block.slices.iter_mut().for_each(read::adopt);
    let types: Vec<_> = block.slices.iter().map(|it| it.series.profile_type.name.clone()).collect();
    let wanted = match type_name {
        "" => main_slice,
        name => types.iter().position(|it| it == name).ok_or_else(|| {
            HttpError::bad_request(format!(
                "the file has no such type (it has {})",
                types.join(", ")
            ))
        })?,
    };
    let _merging = memory::charge(2 * block.memory_bytes()).map_err(QueryError::from)?;
    let profile = Profile::from_blocks(block.slices[wanted].series.profile_type.clone(), [&block]);
    Ok(Subject { types, ..Subject::new(profile, notes) })
}

pub(crate) async fn flame_graph(question: ProfileRequest, request: Request, body: Body) -> Answer {
    let render = |file| Ok(question.answer(Shape::FlameGraph, &file, None)?);
    answer(body, request?.0.r#type, render).await
}

pub(crate) async fn functions(question: ProfileRequest, request: Request, body: Body) -> Answer {
    let render = |file| Ok(question.answer(Shape::Functions, &file, None)?);
    answer(body, request?.0.r#type, render).await
}

pub(crate) async fn profile(request: Request, body: Body) -> Answer {
    let Query(Parameters { r#type, format }) = request?;
    let format = download::format_named(format.as_deref())?;
    let render = move |file: Subject| Ok(download::attachment(&file, None, format, None)?);
    answer(body, r#type, render).await
}
