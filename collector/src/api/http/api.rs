//! `/api/v1`. `openapi.json` is its reference.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use pilotlight_profile::Labels;
use pilotlight_report::targets::TargetsView;
use serde::{Deserialize, Serialize};

use super::Answer;
use crate::query::{Querier, QueryError, Selection};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    query: String,
    from: String,
    to: String,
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
    let series = found.into_iter().map(|(series, total)| SeriesView {
        r#type: series.profile_type.name,
        unit: series.profile_type.unit,
        labels: series.labels,
        total,
    });
    Ok(Json(SeriesList { series: series.collect() }).into_response())
}

pub(crate) async fn targets(State(querier): State<Querier>) -> Answer {
    Ok(Json(TargetsView::from(querier.agents().await?)).into_response())
}

/// Written by hand. `ui/e2e/clients/openapi.spec.ts` holds it to what the routes take and give.
pub(crate) async fn description() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], include_str!("../../../openapi.json"))
}
