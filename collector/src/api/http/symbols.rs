//! The files whose frames have no names.

use axum::Json;
use pilotlight_proto::v1::MissingSymbols;

use super::Answer;
use super::input::{Params, Selecting};
use crate::query::Querier;

pub(crate) async fn missing(
    querier: Querier,
    Params(selecting): Params<Selecting>,
) -> Answer<Json<MissingSymbols>> {
    Ok(Json(querier.missing_symbols(&selecting.parse()?).await?))
}
