//! Flame graphs and tables of functions, of a selection or a capture, alone or beside a base.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use pilotlight_proto::v1::GetCaptureProfileRequest;
use pilotlight_report::Empty;
use serde::Deserialize;

use super::question::{ProfileRequest, Shape, Subject};
use super::{Answer, download};
use crate::captures::Captures;
use crate::protocol::HttpError;
use crate::query::{Merged, Querier, QueryError, Selection, WarmUp};

#[derive(Clone, Debug)]
pub(crate) struct Sources {
    querier: Querier,
    captures: Captures,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    query: String,
    from: String,
    to: String,
    capture: String,
    target: Option<u32>,
    event: String,
    base_query: Option<String>,
    base_from: Option<String>,
    base_to: Option<String>,
    base_capture: Option<String>,
    base_target: Option<u32>,
    base_event: Option<String>,
    warm_up: WarmUp,
    format: Option<String>,
}

type Request = Result<Query<Parameters>, QueryRejection>;

enum Source {
    Stored(Selection),
    Captured(GetCaptureProfileRequest),
}

impl Parameters {
    fn source(&self) -> Result<Source, HttpError> {
        Ok(if self.capture.is_empty() {
            Source::Stored(Selection::parse(&self.query, &self.from, &self.to)?)
        } else {
            let (id, event) = (self.capture.clone(), self.event.clone());
            Source::Captured(GetCaptureProfileRequest { id, target: self.target, event })
        })
    }

    /// What the base's parameters leave out is the same as in the other profile.
    fn base(&self) -> Result<Option<Source>, HttpError> {
        let given = [&self.base_query, &self.base_from, &self.base_to, &self.base_capture];
        if given.iter().all(|it| it.is_none()) {
            return Ok(None);
        }
        let or = |own: &Option<String>, other: &String| own.as_ref().unwrap_or(other).clone();
        let base = Self {
            query: or(&self.base_query, &self.query),
            from: or(&self.base_from, &self.from),
            to: or(&self.base_to, &self.to),
            capture: self.base_capture.clone().unwrap_or_default(),
            target: self.base_target,
            event: or(&self.base_event, &self.event),
            ..Self::default()
        };
        base.source().map(Some)
    }
}

impl Sources {
    pub(crate) fn new(querier: Querier, captures: Captures) -> Self {
        Self { querier, captures }
    }

    /// Also says why it is empty, if it is.
    async fn merge(
        &self,
        source: &Source,
        as_side: Option<WarmUp>,
        sample_labels: bool,
    ) -> Result<(Merged, Option<Empty>), HttpError> {
        let selection = match source {
            Source::Captured(request) => {
                return Ok((self.captures.profile(request.clone()).await?, None));
            }
            Source::Stored(selection) => selection,
        };
        let merged = match as_side {
            Some(warm_up) => self.querier.merge_side(selection, warm_up, sample_labels).await?,
            None if sample_labels => self.querier.merge_with_labels(selection).await?,
            None => self.querier.merge(selection).await?,
        };
        let empty = self.querier.explain(selection, &merged).await?;
        Ok((merged, empty))
    }

    /// Calls `render` with the profile and its base, where that holds up no other request.
    pub(super) async fn render(
        &self,
        asked: &Parameters,
        sample_labels: bool,
        render: impl FnOnce(&Subject, Option<&Subject>) -> Result<Response, QueryError> + Send + 'static,
    ) -> Answer {
        let (source, base) = (asked.source()?, asked.base()?);
        let as_side = (base.is_some() || asked.warm_up == WarmUp::LeftOut).then_some(asked.warm_up);
        let mut base_subject = None;
        if let Some(base) = base {
            let (Merged { profile, warnings }, empty) = self.merge(&base, as_side, false).await?;
            base_subject = Some(Subject { empty, ..Subject::new(profile, warnings) });
        }
        let (merged, empty) = self.merge(&source, as_side, sample_labels).await?;
        let response = merged.render(move |profile, warnings| {
            let new = Subject { empty, ..Subject::new(profile, warnings) };
            base_subject.iter().try_for_each(|base| new.check_against(base))?;
            render(&new, base_subject.as_ref())
        });
        Ok(response.await?)
    }

    async fn ask(&self, asked: &Parameters, question: ProfileRequest, shape: Shape) -> Answer {
        self.render(asked, false, move |new, base| question.answer(shape, new, base)).await
    }
}

pub(crate) async fn flame_graph(
    State(sources): State<Sources>,
    question: ProfileRequest,
    request: Request,
) -> Answer {
    sources.ask(&request?.0, question, Shape::FlameGraph).await
}

pub(crate) async fn functions(
    State(sources): State<Sources>,
    question: ProfileRequest,
    request: Request,
) -> Answer {
    sources.ask(&request?.0, question, Shape::Functions).await
}

/// As a file. With a base, that is a differential flame graph.
pub(crate) async fn profile(State(sources): State<Sources>, request: Request) -> Answer {
    let Query(asked) = request?;
    let format = download::format_named(asked.format.as_deref())?;
    let write =
        move |new: &Subject, base: Option<&Subject>| download::attachment(new, base, format, None);
    sources.render(&asked, format.has_sample_labels(), write).await
}
