//! Flame graphs and tables of functions, of a selection or a capture, alone or beside a base.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::v1::GetCaptureProfileRequest;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::question::{Question, Shape, Subject};
use super::{Answer, HttpError};
use crate::captures::Captures;
use crate::query::{Merged, Querier, Selection};

#[derive(Clone, Debug)]
pub(crate) struct Sources {
    querier: Querier,
    captures: Captures,
    /// A base gives up its place among the queries while the other profile is merged. Taking turns
    /// keeps bases from piling up in memory.
    comparing: Arc<Mutex<()>>,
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
        Self { querier, captures, comparing: Arc::default() }
    }

    async fn merge(&self, source: Source) -> Result<(Merged, TimeRange), HttpError> {
        Ok(match source {
            Source::Stored(selection) => (self.querier.merge(&selection).await?, selection.range),
            Source::Captured(request) => self.captures.profile(request).await?,
        })
    }

    async fn ask(&self, asked: &Parameters, question: Question, shape: Shape) -> Answer {
        let (source, base) = (asked.source()?, asked.base()?);
        let Some(base) = base else {
            return answer(self.merge(source).await?, None, question, shape).await;
        };
        let _turn = self.comparing.lock().await;
        let (merged, range) = self.merge(base).await?;
        let base =
            merged.render(move |profile, warnings| Ok(Subject::merged(profile, range, warnings)));
        let base = base.await?;
        answer(self.merge(source).await?, Some(base), question, shape).await
    }
}

pub(super) async fn answer(
    (merged, range): (Merged, TimeRange),
    base: Option<Subject>,
    question: Question,
    shape: Shape,
) -> Answer {
    let response = merged.render(move |profile, warnings| {
        let new = Subject::merged(profile, range, warnings);
        Ok(question.answer(shape, &new, base.as_ref()))
    });
    Ok(response.await?)
}

pub(crate) async fn flame_graph(
    State(sources): State<Sources>,
    question: Question,
    request: Request,
) -> Answer {
    sources.ask(&request?.0, question, Shape::FlameGraph).await
}

pub(crate) async fn functions(
    State(sources): State<Sources>,
    question: Question,
    request: Request,
) -> Answer {
    sources.ask(&request?.0, question, Shape::Functions).await
}
