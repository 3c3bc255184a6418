//! `/api/v1`. `openapi.json` is its reference.

use std::io::{self, Write};

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{AppendHeaders, IntoResponse, Response};
use pilotlight_profile::{Format, Labels, Page, Profile, UnknownFormat};
use serde::{Deserialize, Serialize};

use super::{Answer, HttpError};
use crate::query::{Merged, Querier, QueryError, Selection, TargetsView};

const MAX_FILE_BYTES: usize = 256 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    query: String,
    from: String,
    to: String,
    format: Option<String>,
}

type Request = Result<Query<Parameters>, QueryRejection>;

impl Parameters {
    fn selection(&self) -> Result<Selection, QueryError> {
        Selection::parse(&self.query, &self.from, &self.to)
    }
}

#[derive(Serialize)]
struct SeriesList {
    series: Vec<SeriesView>,
}

#[derive(Serialize)]
struct SeriesView {
    r#type: String,
    unit: String,
    labels: Labels,
    total: u128,
}

pub(crate) async fn series(State(querier): State<Querier>, request: Request) -> Answer {
    let found = querier.series(&request?.selection()?).await?;
    let series = found.into_iter().map(|stored| SeriesView {
        r#type: stored.series.profile_type.name,
        unit: stored.series.profile_type.unit,
        labels: stored.series.labels,
        total: stored.total,
    });
    Ok(Json(SeriesList { series: series.collect() }).into_response())
}

pub(crate) async fn profile(State(querier): State<Querier>, request: Request) -> Answer {
    let parameters = request?;
    let format = format_named(parameters.format.as_deref())?;
    as_file(querier.merge(&parameters.selection()?).await?, format, None).await
}

pub(super) fn format_named(name: Option<&str>) -> Result<Format, HttpError> {
    let format = name.map_or(Ok(Format::default()), str::parse);
    format.map_err(|e: UnknownFormat| HttpError::bad_request(e.to_string()))
}

pub(super) async fn as_file(merged: Merged, format: Format, title: Option<String>) -> Answer {
    let render =
        move |profile, warnings: Vec<_>| attachment(&profile, format, title.as_deref(), &warnings);
    Ok(merged.render(render).await?)
}

pub(super) fn attachment(
    profile: &Profile,
    format: Format,
    title: Option<&str>,
    warnings: &[String],
) -> Result<Response, QueryError> {
    let mut file = CappedFile(Vec::new());
    let page = Page { title, notes: warnings, ..crate::report::PAGE };
    pilotlight_profile::write(profile, format, &page, &mut file).map_err(|error| {
        match error.kind() {
            io::ErrorKind::InvalidInput => QueryError::Unfit(error.to_string()),
            _ => QueryError::TooLarge(error.to_string()),
        }
    })?;
    // As an attachment, a report's script never runs in the collector's origin.
    let disposition = format!("attachment; filename=\"profile.{}\"", format.extension());
    let headers = [
        (header::CONTENT_TYPE, format.media_type().to_owned()),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    let ascii = |warning: &String| warning.escape_default().to_string().replace("\\\"", "\"");
    let warnings = warnings.iter().map(|warning| ("pilotlight-warning", ascii(warning)));
    Ok((headers, AppendHeaders(warnings), file.0).into_response())
}

pub(crate) async fn targets(State(querier): State<Querier>) -> Answer {
    Ok(Json(TargetsView::from(querier.agents().await?)).into_response())
}

/// Written by hand. `ui/e2e/clients/openapi.spec.ts` holds it to what the routes take and give.
pub(crate) async fn description() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], include_str!("../../openapi.json"))
}

/// Text formats repeat every caller, so they can be far larger than the profile.
struct CappedFile(Vec<u8>);

impl Write for CappedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_FILE_BYTES {
            let mebibytes = MAX_FILE_BYTES >> 20;
            return Err(io::Error::other(format!("the file is over the limit of {mebibytes} MiB")));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
