//! How long containers were kept from the CPU.

use axum::Json;
use pilotlight_proto::v1::Throttling;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Answer;
use super::input::{Params, Selecting};
use super::timeline::parse_step;
use crate::query::Querier;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Stepping {
    /// A duration, which is rounded up to what is stored. By default it is 1/180 of the range. A
    /// longer one is quicker.
    step: String,
}

pub(crate) async fn get(
    querier: Querier,
    Params(selecting): Params<Selecting>,
    Params(Stepping { step }): Params<Stepping>,
) -> Answer<Json<Throttling>> {
    let selection = selecting.parse()?;
    Ok(Json(querier.throttling(&selection, parse_step(&step, selection.range)?).await?))
}
