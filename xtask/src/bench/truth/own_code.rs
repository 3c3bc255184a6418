//! A program's costliest functions by own code, and the advice that it gets.

use anyhow::{Result, ensure};
use pilotlight_rig::Collector;
use serde_json::Value;

use super::FILLER;
use crate::bench::stacks::items;

/// Lines of a list. `range` holds the API's `from` and `to`. It fails if own code changes the total.
pub(super) fn describe(collector: &Collector, id: &str, range: &str) -> Result<String> {
    let query = format!("cpu%7Bcontainer%3D%22{id}%22,process!%3D%22{FILLER}%22%7D");
    let get = |route: &str| {
        let (status, text) = collector.get(&format!("/api/v1/{route}&{range}&query={query}"))?;
        ensure!(status == 200, "the collector refused {route}: {text}");
        Ok(serde_json::from_str::<Value>(&text)?)
    };
    let (all, own) = (get("functions?limit=1")?, get("functions?limit=5&own=true")?);
    ensure!(own["total"] == all["total"], "own code has {} of {}", own["total"], all["total"]);
    let number = |value: &Value| value.as_f64().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let row = |row: &Value| {
        let share = 100.0 * number(&row["self"]) / number(&own["total"]);
        format!("- own `{}`: {share:.1}\n", text(&row["label"]))
    };
    let advice = get("advice?")?;
    let findings =
        items(&advice["findings"]).map(|it| format!("- advice: {}\n", text(&it["evidence"])));
    Ok(items(&own["functions"]).map(row).chain(findings).collect())
}
