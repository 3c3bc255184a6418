//! What workloads cost, and advice on what they waste.

use axum::Json;
use pilotlight_proto::v1::{Advice, Costs};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Answer;
use super::input::{Count, Params, Selecting, comma_separated};
use crate::costs;
use crate::query::Querier;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Grouping {
    /// Labels of containers, with commas between them. By default there is a row for each workload.
    by: String,
    /// The number of rows.
    limit: Count<100, 10_000>,
}

pub(crate) async fn costs(
    querier: Querier,
    Params(selecting): Params<Selecting>,
    Params(Grouping { by, limit: Count(limit) }): Params<Grouping>,
) -> Answer<Json<Costs>> {
    let by = comma_separated(&by);
    Ok(Json(costs::by_labels(&querier, &selecting.parse()?, &by, limit as u32).await?))
}

pub(crate) async fn advice(
    querier: Querier,
    Params(selecting): Params<Selecting>,
) -> Answer<Json<Advice>> {
    Ok(Json(querier.advice(&selecting.parse()?).await?))
}
