//! A profile as a file, named by what it holds.

use std::io;

use axum::Extension;
use axum::http::header;
use axum::response::{AppendHeaders, IntoResponse, Response};
use pilotlight_profile::timeline::Timeline;
use pilotlight_profile::{Profile, Selector};
use pilotlight_report::timeline::{TimelineView, write_trace};
use pilotlight_report::{Format, Page, UnknownFormat, write_difference};
use strum::VariantNames;

use super::budget::HeldBytes;
use super::packed_file::PackedFile;
use super::question::Subject;
use crate::memory;
use crate::protocol::HttpError;
use crate::query::QueryError;

const MAX_STEM_CHARS: usize = 120;

pub(crate) const MEDIA_TYPES: &[&str] = &[
    "application/json",
    "text/plain",
    "application/octet-stream",
    "image/svg+xml",
    "text/html",
    "application/pdf",
];

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Formatting {
    /// The kind of file, which is an attachment with a header `Pilotlight-Warning` for each warning.
    /// A comparison is `html` or `svg`. `pgo` is refused unless the profile is of Go's CPU time.
    #[schemars(extend("enum" = <Format as VariantNames>::VARIANTS, "default" = "top"))]
    format: Option<String>,
}

impl Formatting {
    pub(super) fn parse(&self) -> Result<Format, HttpError> {
        let format = self.format.as_deref().map_or(Ok(Format::default()), str::parse);
        format.map_err(|error: UnknownFormat| HttpError::bad_request(error.to_string()))
    }
}

pub(super) fn attachment(
    new: &Subject,
    base: Option<&Subject>,
    format: Format,
    title: Option<&str>,
    timeline: Option<&TimelineView>,
) -> Result<Response, QueryError> {
    let of_base =
        base.iter().flat_map(|base| &base.warnings).map(|text| format!("the base: {text}"));
    let warnings = Vec::from_iter(new.warnings.iter().cloned().chain(of_base));
    let subjects = base.into_iter().chain([new]);
    memory::keep(subjects.map(|subject| subject.profile.writing_bytes()).sum())?;
    let mut file = PackedFile::new().map_err(failed)?;
    let page = Page { title, notes: &warnings, timeline, ..*crate::REPORT_PAGE };
    let written = match (base, format) {
        (None, _) => pilotlight_report::write(&new.profile, format, &page, &mut file),
        (Some(base), Format::Html | Format::Svg) => {
            write_difference(&base.profile, &new.profile, format, &page, &mut file)
        }
        (Some(_), _) => {
            return Err(QueryError::Unfit(
                "a comparison is written as html or svg (choose one)".into(),
            ));
        }
    };
    written.map_err(failed)?;
    let stem = stem(&new.profile, title) + if base.is_some() { "_diff" } else { "" };
    respond(file, &format!("{stem}.{}", format.extension()), format.media_type(), &warnings)
}

/// A timeline as a trace for Perfetto.
pub(super) fn trace(timeline: &Timeline) -> Result<Response, QueryError> {
    let mut file = PackedFile::new().map_err(failed)?;
    write_trace(timeline, &mut file).map_err(failed)?;
    let name = timeline.start.strftime("timeline_%Y-%m-%d_%H-%M-%S.trace.json").to_string();
    respond(file, &name, "application/json", &[])
}

fn failed(error: io::Error) -> QueryError {
    match error.kind() {
        io::ErrorKind::InvalidInput => QueryError::Unfit(error.to_string()),
        _ => QueryError::TooLarge(error.to_string()),
    }
}

fn respond(
    file: PackedFile,
    name: &str,
    media_type: &str,
    warnings: &[String],
) -> Result<Response, QueryError> {
    let length = file.length();
    let (body, held_bytes) = file.into_body().map_err(failed)?;
    // As an attachment, a report's script never runs in the collector's origin.
    let disposition = format!("attachment; filename=\"{name}\"");
    let headers = [
        (header::CONTENT_TYPE, media_type.to_owned()),
        (header::CONTENT_DISPOSITION, disposition),
        (header::CONTENT_LENGTH, length.to_string()),
    ];
    let ascii = |warning: &String| warning.escape_default().to_string().replace("\\\"", "\"");
    let warnings = warnings.iter().map(|warning| ("pilotlight-warning", ascii(warning)));
    Ok((headers, AppendHeaders(warnings), Extension(HeldBytes(held_bytes)), body).into_response())
}

/// Such as `cpu_shop_web_2026-01-31_09-00-00`. Users' text keeps only what is safe in any file's name.
fn stem(profile: &Profile, title: Option<&str>) -> String {
    let reading = profile.reading();
    let selector = reading.selector.parse::<Selector>().ok();
    let values = selector.iter().flat_map(Selector::required).map(|(_, value)| value);
    let what = title.map_or_else(
        || [&*profile.profile_type().name].into_iter().chain(values).collect(),
        |title| vec![title],
    );
    let is_safe = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    let words = what.iter().flat_map(|text| text.split(|c| !is_safe(c)));
    let mut stem = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    stem.truncate(MAX_STEM_CHARS);
    if let (Some(range), None) = (reading.range, title) {
        stem += &range.from.strftime("_%Y-%m-%d_%H-%M-%S").to_string();
    }
    match stem.trim_start_matches(['.', '-', '_']) {
        "" => "profile".into(),
        stem => stem.into(),
    }
}
