//! Flame graphs and tables of functions, of a selection or a capture, alone or beside a base.

use axum::response::Response;
use pilotlight_proto::v1::GetCaptureProfileRequest;
use pilotlight_report::{Empty, Format, StacksFile};
use schemars::JsonSchema;
use serde::Deserialize;

use super::capture_part::CapturePart;
use super::download::{self, Formatting};
use super::input::{Filtering, Params, Selecting};
use super::question::{self, Analysed, Comparison, Question, Subject};
use super::{Answer, Written};
use crate::api::services::Services;
use crate::protocol::HttpError;
use crate::query::{Detail, Merged, QueryError, Selection, WarmUp};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Sides {
    /// A capture's ID, in place of `query`, `from` and `to`.
    capture: String,
    /// The `index` of one of the capture's targets. Without it, all are merged.
    target: Option<u32>,
    /// One of the capture's events, or of a heap's types, in place of its first.
    event: String,
    /// Makes a comparison. By default the base has `query`.
    base_query: Option<String>,
    /// Makes a comparison. By default the base has `from`.
    base_from: Option<String>,
    /// Makes a comparison. By default the base has `to`.
    base_to: Option<String>,
    /// Makes a comparison with this capture.
    base_capture: Option<String>,
    /// As `target`, for `base_capture`.
    base_target: Option<u32>,
    /// As `event`, for `base_capture`. By default the base has `event`.
    base_event: Option<String>,
    /// `skip` leaves out the start of each pod's life, as the judgement of a rollout does.
    #[schemars(with = "String", extend("enum" = ["keep", "skip"], "default" = "keep"))]
    warm_up: WarmUp,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Comparing {
    /// `share` scales the base so that the whole totals are equal. `absolute` scales it to the same
    /// recorded time, which leaves a level as it is, and `pod` also to the same number of pods.
    #[serde(default)]
    compare: Comparison,
}

enum Source {
    Stored(Selection),
    Captured(GetCaptureProfileRequest),
}

impl Sides {
    fn source(&self, selecting: &Selecting, part: &CapturePart) -> Result<Source, HttpError> {
        Ok(if self.capture.is_empty() {
            Source::Stored(selecting.parse()?)
        } else {
            Source::Captured(part.request(self.capture.clone(), self.target, self.event.clone())?)
        })
    }

    /// What the base's parameters leave out is the same as in the other profile.
    fn base(&self, selecting: &Selecting, part: &CapturePart) -> Result<Option<Source>, HttpError> {
        let given = [&self.base_query, &self.base_from, &self.base_to, &self.base_capture];
        if given.into_iter().all(Option::is_none) {
            return Ok(None);
        }
        let or = |own: &Option<String>, other: &String| own.as_ref().unwrap_or(other).clone();
        let selecting = Selecting {
            query: or(&self.base_query, &selecting.query),
            from: or(&self.base_from, &selecting.from),
            to: or(&self.base_to, &selecting.to),
        };
        let base = Self {
            capture: self.base_capture.clone().unwrap_or_default(),
            target: self.base_target,
            event: or(&self.base_event, &self.event),
            ..Self::default()
        };
        base.source(&selecting, &part.without_patch()).map(Some)
    }
}

impl Services {
    /// Also says why it is empty, if it is.
    async fn merge(
        &self,
        source: &Source,
        as_side: Option<WarmUp>,
        detail: Detail,
    ) -> Result<(Merged, Option<Empty>), HttpError> {
        let selection = match source {
            Source::Captured(request) => {
                return Ok((self.captures.profile(request.clone()).await?, None));
            }
            Source::Stored(selection) => selection,
        };
        let mut merged = self.querier.merge_with(selection, detail, as_side).await?;
        self.querier.warn_of_goroutines(selection, &mut merged).await?;
        let empty = self.querier.explain(selection, &merged).await?;
        Ok((merged, empty))
    }

    /// Calls `render` with the profile and its base, where that holds up no other request.
    async fn render(
        &self,
        selecting: &Selecting,
        (asked, part): (&Sides, &CapturePart),
        detail: Detail,
        render: impl FnOnce(&Subject, Option<&Subject>) -> Result<Response, QueryError> + Send + 'static,
    ) -> Answer {
        let (source, base) = (asked.source(selecting, part)?, asked.base(selecting, part)?);
        let as_side = (base.is_some() || asked.warm_up == WarmUp::LeftOut).then_some(asked.warm_up);
        let mut base_subject = None;
        if let Some(base) = base {
            let (Merged { profile, warnings }, empty) =
                self.merge(&base, as_side, Detail::Functions).await?;
            base_subject = Some(Subject { empty, ..Subject::new(profile, warnings) });
        }
        let (merged, empty) = self.merge(&source, as_side, detail).await?;
        let response = merged.render(move |profile, warnings| {
            let new = Subject { empty, ..Subject::new(profile, warnings) };
            base_subject.iter().try_for_each(|base| new.check_against(base))?;
            render(&new, base_subject.as_ref())
        });
        Ok(response.await?)
    }
}

pub(crate) async fn ask<Q: Question>(
    services: Services,
    Params(selecting): Params<Selecting>,
    Params(filtering): Params<Filtering>,
    Params(question): Params<Q>,
    Params(sides): Params<Sides>,
    Params(part): Params<CapturePart>,
    Params(Comparing { compare }): Params<Comparing>,
) -> Written<Analysed<Q::Body>> {
    let write = move |new: &Subject, base: Option<&Subject>| {
        question::answer(question, filtering, new, base.zip(Some(compare)))
    };
    Ok(services.render(&selecting, (&sides, &part), Q::DETAIL, write).await?.into())
}

/// As a file. With a base, that is a differential flame graph.
pub(crate) async fn profile(
    services: Services,
    Params(selecting): Params<Selecting>,
    Params(sides): Params<Sides>,
    Params(part): Params<CapturePart>,
    Params(formatting): Params<Formatting>,
) -> Written<StacksFile> {
    let format = formatting.parse()?;
    let write = move |new: &Subject, base: Option<&Subject>| {
        download::attachment(new, base, format, None, None)
    };
    let detail = match format {
        Format::Top => Detail::Table,
        _ => Detail::of_file(format.has_sample_labels()),
    };
    Ok(services.render(&selecting, (&sides, &part), detail, write).await?.into())
}
