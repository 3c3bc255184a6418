//! A function's cost by line, beside its source, in the CLI, the HTTP API and the page.

mod hosts;
mod languages;
mod local;
pub(crate) mod revisions;

use std::process::Command;

use pilotlight_rig::{Collector, output_of};
use serde_json::Value;

/// What the hot line of every program here has in its comment.
const MARK: &str = "HOT <b>";

/// The number and the text of the marked line.
fn marked(text: &str) -> (u64, String) {
    let (number, line) = (1..).zip(text.lines()).find(|(_, line)| line.contains(MARK)).unwrap();
    (number, line.trim().to_owned())
}

/// The number and the source of the first line in what `--function` prints.
#[track_caller]
fn first_in_table(command: &mut Command) -> (u64, String) {
    let table = output_of(command).unwrap();
    let mut rows = table.lines().skip_while(|line| !line.ends_with("LINE  SOURCE"));
    let row = rows.nth(1).unwrap_or_else(|| panic!("no source in:\n{table}"));
    let (number, text) = row.split_once('%').unwrap().1.trim().split_once("  ").unwrap();
    (number.parse().unwrap(), text.to_owned())
}

fn get(collector: &Collector, route: &str, parameters: &[(&str, &str)]) -> Value {
    let url = reqwest::Url::parse_with_params("http://localhost", parameters).unwrap();
    let (status, body) =
        collector.get(&format!("/api/v1/{route}?{}", url.query().unwrap())).unwrap();
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// The same as [`first_in_table`], from the HTTP API.
#[track_caller]
fn first_in_api(collector: &Collector, parameters: &[(&str, &str)]) -> (u64, String) {
    let number = get(collector, "function", parameters)["function"]["lines"][0]["line"].clone();
    let source = get(collector, "source", parameters);
    let mut lines = source["files"][0]["lines"].as_array().unwrap().iter();
    let line = lines.find(|line| line["line"] == number).unwrap_or_else(|| panic!("{source}"));
    (number.as_u64().unwrap(), line["text"].as_str().unwrap().trim().to_owned())
}
