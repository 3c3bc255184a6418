//! What goes with every answer: the range that was really read, and the time in it that was recorded.

use pilotlight_profile::price::Price;
use pilotlight_profile::{Profile, ProfileType, Reading, Shares};
use schemars::JsonSchema;
use serde::Serialize;

use crate::goroutines;

/// Why a selection has no samples.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Empty {
    pub cause: EmptyCause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EmptyCause {
    NoData,
    NoType,
    NoLabels,
    OtherTime,
    Idle,
}

/// The time that an answer is about. Times are in RFC 3339.
#[derive(Debug, Serialize, JsonSchema)]
pub struct RangeRead {
    /// Of the range that was really read.
    from: String,
    to: String,
    /// By the collector's clock. Null for a capture or a file.
    asked_from: Option<String>,
    asked_to: Option<String>,
    /// The time in the range that was recorded. Null if there is none, or it is not known.
    recorded_seconds: Option<f64>,
}

impl From<&Reading> for RangeRead {
    fn from(reading: &Reading) -> Self {
        let (from, to) = reading.range.map(|range| (range.from, range.to)).unwrap_or_default();
        Self {
            from: from.to_string(),
            to: to.to_string(),
            asked_from: reading.asked.map(|range| range.from.to_string()),
            asked_to: reading.asked.map(|range| range.to.to_string()),
            recorded_seconds: reading.recorded_seconds,
        }
    }
}

/// What the HTTP API, and an HTML report, say about a profile beside its graph or table.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Summary {
    #[serde(flatten)]
    profile_type: ProfileType,
    /// Of the stacks that `focus` keeps. Values are in the profile's unit, and can pass 64 bits.
    total: u128,
    /// Of all stacks.
    whole_total: u128,
    #[serde(flatten)]
    range: RangeRead,
    /// The `total` of each recorded second, so 1e9 of `cpu` is a core. A level has none.
    rate: Option<f64>,
    /// How many ran at one time, on average. A comparison always has it, unless a side is empty.
    pods: Option<f64>,
    /// An estimate of what `whole_total` costs in a month. Null where there is no `price`.
    monthly_cost: Option<f64>,
    /// Only stored `cpu` and `resident` have one.
    price: Option<Price>,
    /// Whether its stacks have only the application's functions.
    own_code: bool,
    completeness: Shares,
    pub empty: Option<Empty>,
    /// What was left out, such as another source, another unit or an unreadable block.
    pub warnings: Vec<String>,
}

impl Summary {
    /// `total` is that of the stacks shown.
    pub fn new(profile: &Profile, total: u128, mut warnings: Vec<String>) -> Self {
        warnings.extend(goroutines::missing_note(profile, &warnings).map(String::from));
        let reading = profile.reading();
        Self {
            profile_type: profile.profile_type().clone(),
            total,
            whole_total: profile.total(),
            range: RangeRead::from(&reading),
            rate: reading.rate(profile.profile_type(), total),
            pods: reading.pods,
            monthly_cost: reading.monthly_cost(profile.profile_type(), profile.total()),
            own_code: reading.is_own_code,
            price: reading.price,
            completeness: profile.shares(),
            empty: None,
            warnings,
        }
    }
}

/// What an answer says about the base of a comparison.
#[derive(Debug, Serialize, JsonSchema)]
pub struct BaseSummary {
    #[serde(flatten)]
    pub summary: Summary,
    /// What its values are multiplied by, to be compared.
    pub scale: f64,
}
