//! What goes with every answer: the range that was really read, and the time in it that was recorded.

use pilotlight_profile::{Profile, Shares};
use serde::Serialize;

/// Why a selection has no samples.
#[derive(Clone, Debug, Serialize)]
pub struct Empty {
    pub cause: EmptyCause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EmptyCause {
    NoData,
    NoType,
    NoLabels,
    OtherTime,
    Idle,
}

/// What the HTTP API, and an HTML report, say about a profile beside its graph or table.
#[derive(Debug, Serialize)]
pub struct Summary {
    r#type: String,
    unit: String,
    total: u128,
    whole_total: u128,
    from: String,
    to: String,
    asked_from: Option<String>,
    asked_to: Option<String>,
    recorded_seconds: Option<f64>,
    rate: Option<f64>,
    pods: Option<f64>,
    completeness: Shares,
    pub empty: Option<Empty>,
    warnings: Vec<String>,
}

impl Summary {
    /// `total` is that of the stacks shown.
    pub fn new(profile: &Profile, total: u128, warnings: Vec<String>) -> Self {
        let reading = profile.reading();
        let (from, to) = reading.range.map(|range| (range.from, range.to)).unwrap_or_default();
        Self {
            r#type: profile.profile_type().name.clone(),
            unit: profile.profile_type().unit.clone(),
            total,
            whole_total: profile.total(),
            from: from.to_string(),
            to: to.to_string(),
            asked_from: reading.asked.map(|range| range.from.to_string()),
            asked_to: reading.asked.map(|range| range.to.to_string()),
            recorded_seconds: reading.recorded_seconds,
            rate: reading.rate(profile.profile_type(), total),
            pods: reading.pods,
            completeness: profile.shares(),
            empty: None,
            warnings,
        }
    }
}

/// The same for a base.
#[derive(Debug, Serialize)]
pub struct BaseSummary {
    #[serde(flatten)]
    pub summary: Summary,
    /// What its values are multiplied by, to be compared.
    pub scale: f64,
}
