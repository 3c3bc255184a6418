//! Workloads by their memory, and the account of an OOM kill.

use axum::Json;
use pilotlight_proto::v1::KillAccount;
use pilotlight_report::RangeRead;
use schemars::JsonSchema;
use serde::Serialize;

use super::Answer;
use super::captures::Id;
use super::input::{Params, Selecting};
use crate::kills::Kills;
use crate::query::Querier;
use crate::working_sets::{self, WorkloadMemory};

/// It is read from `resident`, whatever type the query names. Conditions on samples are dropped.
#[derive(Serialize, JsonSchema)]
pub(crate) struct MemoryOverview {
    #[serde(flatten)]
    range: RangeRead,
    step_seconds: f64,
    /// Largest first.
    workloads: Vec<WorkloadMemory>,
    /// What was left out, such as an unreadable block.
    warnings: Vec<String>,
}

pub(crate) async fn overview(
    querier: Querier,
    Params(selecting): Params<Selecting>,
) -> Answer<Json<MemoryOverview>> {
    let (found, workloads) = working_sets::by_workload(&querier, &selecting.parse()?).await?;
    Ok(Json(MemoryOverview {
        range: RangeRead::from(&found.reading),
        step_seconds: found.step.as_secs_f64(),
        workloads,
        warnings: found.warnings,
    }))
}

pub(crate) async fn kill_account(
    kills: Kills,
    Params(Id { id }): Params<Id>,
) -> Answer<Json<KillAccount>> {
    Ok(Json(kills.account(&id).await?))
}
