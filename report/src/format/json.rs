//! JSON for scripts, with a stack on each line.

use std::io::{self, Write};

use pilotlight_profile::text::write_json;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Profile, ProfileType};
use schemars::JsonSchema;
use serde::Serialize;

use crate::call_tree::CallTree;

/// A profile in the format `json`. It has `"partial": true` if stored data that is damaged was left out.
// Only described here: `write` gives each stack as it comes to it.
#[derive(Debug, JsonSchema)]
#[schemars(rename = "Stacks")]
#[expect(dead_code, reason = "for the OpenAPI document")]
pub struct StacksFile {
    #[schemars(flatten)]
    profile_type: ProfileType,
    total: u128,
    /// This and the next three are left out unless the recorded time is known.
    #[schemars(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[schemars(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    #[schemars(skip_serializing_if = "Option::is_none")]
    recorded_seconds: Option<f64>,
    #[schemars(skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    /// An estimate for `total`, in the collector's currency. Only stored `cpu` and `resident` have it.
    #[schemars(skip_serializing_if = "Option::is_none")]
    monthly_cost: Option<f64>,
    stacks: Vec<Stack<'static>>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Stack<'a> {
    /// From root to leaf.
    frames: Vec<&'a str>,
    value: u128,
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{\"type\":")?;
    write_json(&mut *out, &profile.profile_type().name)?;
    write!(out, ",\"unit\":")?;
    write_json(&mut *out, &profile.profile_type().unit)?;
    write!(out, ",\"total\":{}", profile.total())?;
    let reading = profile.reading();
    if let (Some(range), Some(seconds)) = (reading.range, reading.recorded_seconds) {
        let TimeRange { from, to } = range;
        write!(out, r#","from":"{from}","to":"{to}","recorded_seconds":{seconds}"#)?;
    }
    if let Some(rate) = reading.rate(profile.profile_type(), profile.total()) {
        write!(out, r#","rate":{rate}"#)?;
    }
    if let Some(cost) = reading.monthly_cost(profile.profile_type(), profile.total()) {
        write!(out, r#","monthly_cost":{cost}"#)?;
    }
    if reading.is_partial {
        write!(out, r#","partial":true"#)?;
    }
    write!(out, r#","stacks":["#)?;
    let tree = CallTree::by_name(profile, |sample| sample.value);
    let mut separator = "";
    tree.try_for_each_stack(|path, value| {
        writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
        let frames = path.iter().map(|&function| tree.functions[function].name()).collect();
        write_json(&mut *out, &Stack { frames, value })
    })?;
    writeln!(out, "]}}")
}
