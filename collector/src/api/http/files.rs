//! Answers about a profile file that comes with the request. Nothing is stored.

use aide::generate::GenContext;
use aide::openapi::{Operation, RequestBody};
use aide::operation::set_body;
use aide::{OperationInput, UseApi};
use axum::body::Body;
use http_body_util::BodyExt;
use pilotlight_profile::Profile;
use pilotlight_profile::read::{self, Contents, Limits};
use pilotlight_report::StacksFile;

use super::download::{self, Formatting};
use super::input::{Filtering, Params};
use super::question::{self, Analysed, Question, Subject};
use super::{Answer, Written};
use crate::memory;
use crate::protocol::HttpError;
use crate::query::QueryError;

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct TypeChoice {
    /// One of the file's profile types, in place of its main one.
    #[serde(default)]
    r#type: String,
}

/// Describes the body.
pub(crate) struct ProfileFile;

impl OperationInput for ProfileFile {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let formats = "pprof, JFR, .cpuprofile, speedscope, or folded, perf, bcc or bpftrace stacks, \
                       gzipped or not, of up to 64 MiB. It is not stored.";
        let content = [("application/octet-stream".into(), Default::default())].into();
        let description = Some(formats.into());
        let body = RequestBody { description, content, required: true, ..Default::default() };
        set_body(context, operation, body);
    }
}

/// [`budget`](super::budget) has read the body, and held it to its limits.
pub(super) async fn answer(
    body: Body,
    choice: TypeChoice,
    render: impl FnOnce(Subject) -> Answer + Send + 'static,
) -> Answer {
    let bytes = body.collect().await.map_err(|error| HttpError::bad_request(error.to_string()))?;
    let bytes = bytes.to_bytes();
    let read = memory::blocking(move || subject(&bytes, &choice.r#type));
    let (file, mut charge) = read.await.map_err(QueryError::from)?;
    let file = file?;
    charge.resize(file.profile.memory_bytes()).map_err(QueryError::from)?;
    memory::blocking(move || render(file)).await.map_err(QueryError::from)?.0
}

fn subject(bytes: &[u8], type_name: &str) -> Result<Subject, HttpError> {
    let Contents { mut block, main_slice, notes, .. } = read::any(bytes, Limits::NETWORK)
        .map_err(|error| HttpError::bad_request(format!("cannot read the file: {error}")))?;
    block.slices.iter_mut().for_each(read::adopt);
    let types: Vec<_> =
        block.slices.iter().map(|slice| slice.series.profile_type.name.clone()).collect();
    let wanted = match type_name {
        "" => main_slice,
        name => types.iter().position(|own| own == name).ok_or_else(|| {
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

pub(crate) async fn ask<Q: Question>(
    Params(choice): Params<TypeChoice>,
    Params(filtering): Params<Filtering>,
    Params(question): Params<Q>,
    UseApi(body, _): UseApi<Body, ProfileFile>,
) -> Written<Analysed<Q::Body>> {
    let render = |file| Ok(question::answer(question, filtering, &file, None)?);
    Ok(answer(body, choice, render).await?.into())
}

pub(crate) async fn profile(
    Params(choice): Params<TypeChoice>,
    Params(formatting): Params<Formatting>,
    UseApi(body, _): UseApi<Body, ProfileFile>,
) -> Written<StacksFile> {
    let format = formatting.parse()?;
    let render = move |file: Subject| Ok(download::attachment(&file, None, format, None, None)?);
    Ok(answer(body, choice, render).await?.into())
}
