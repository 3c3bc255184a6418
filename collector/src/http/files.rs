//! Answers about a profile file that comes with the request. Nothing is stored.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use pilotlight_profile::Profile;
use pilotlight_profile::read::{self, Contents, Limits};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::question::{Question, Shape, Subject};
use super::{Answer, HttpError, api};
use crate::query::QueryError;

const CONCURRENT_FILES: usize = 2;
const MAX_UPLOAD_TIME: Duration = Duration::from_secs(60);

/// Bounds the memory that files take.
#[derive(Clone, Debug)]
pub(crate) struct Readers(Arc<Semaphore>);

impl Default for Readers {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(CONCURRENT_FILES)))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    r#type: String,
    format: Option<String>,
}

type Request = Result<Query<Parameters>, QueryRejection>;

impl Readers {
    async fn answer(
        self,
        body: Body,
        type_name: String,
        render: impl FnOnce(Subject) -> Answer + Send + 'static,
    ) -> Answer {
        let place = self.0.acquire_owned().await.map_err(|_| QueryError::Busy)?;
        let upload = axum::body::to_bytes(body, Limits::NETWORK.bytes);
        let bytes = tokio::time::timeout(MAX_UPLOAD_TIME, upload).await.map_err(|_| {
            let seconds = MAX_UPLOAD_TIME.as_secs();
            let message = format!("the file took over {seconds} s to arrive (compress it)");
            HttpError(StatusCode::REQUEST_TIMEOUT, message)
        })?;
        let bytes = bytes.map_err(|_| {
            let mebibytes = Limits::NETWORK.bytes >> 20;
            let message = format!(
                "the file is cut short, or over the limit of {mebibytes} MiB \
                 (`pilotlight convert` takes larger ones)"
            );
            HttpError(StatusCode::PAYLOAD_TOO_LARGE, message)
        })?;
        let work = move || (subject(&bytes, &type_name).and_then(render), place).0;
        tokio::task::spawn_blocking(work).await.map_err(QueryError::from)?
    }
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
    let profile = Profile::from_blocks(block.slices[wanted].series.profile_type.clone(), [&block]);
    Ok(Subject { profile, range: None, warnings: notes, types })
}

pub(crate) async fn flame_graph(
    State(readers): State<Readers>,
    question: Question,
    request: Request,
    body: Body,
) -> Answer {
    let render = |file| Ok(question.answer(Shape::FlameGraph, &file, None));
    readers.answer(body, request?.0.r#type, render).await
}

pub(crate) async fn functions(
    State(readers): State<Readers>,
    question: Question,
    request: Request,
    body: Body,
) -> Answer {
    let render = |file| Ok(question.answer(Shape::Functions, &file, None));
    readers.answer(body, request?.0.r#type, render).await
}

pub(crate) async fn profile(
    State(readers): State<Readers>,
    request: Request,
    body: Body,
) -> Answer {
    let Query(Parameters { r#type, format }) = request?;
    let format = api::format_named(format.as_deref())?;
    let render =
        move |file: Subject| Ok(api::attachment(&file.profile, format, None, &file.warnings)?);
    readers.answer(body, r#type, render).await
}
