//! Every way of asking gives the right totals and rates, over the range that it states.

mod comparing;
mod costs;
mod levels;
mod model;
mod own_code;
mod sources;
mod time;
mod waits;

use std::fs;

use jiff::Timestamp;
use pilotlight_profile::Block;
use pilotlight_rig::{Collector, output_of, wait_until};
use serde_json::{Value, json};

use crate::access::request;
use crate::batches::{block, store};

const CORE: f64 = 1e9;
const HOUR: i64 = 3600;

type Labels<'a> = &'a [(&'a str, &'a str)];

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Unix seconds, rounded down to a multiple of `step`.
fn ago(seconds: i64, step: i64) -> i64 {
    (Timestamp::now().as_second() - seconds) / step * step
}

/// Intervals of ten seconds from `from` up to `to`, each with these samples. 1,000 are a core.
fn steady(labels: Labels<'_>, from: i64, to: i64, counts: &[(&str, u64)]) -> Block {
    let mut all = block(labels, counts);
    let slice = all.slices.remove(0);
    for start in (from..to).step_by(10) {
        all.slices.push(slice.clone());
        let last = all.slices.last_mut().unwrap();
        (last.start, last.end) = (at(start), at(to.min(start + 10)));
    }
    all
}

fn run(collector: &Collector, labels: Labels<'_>, from: i64, to: i64, samples: u64) {
    store(collector, &steady(labels, from, to, &[("main;work", samples)]));
}

/// Pushes folded stacks as Pyroscope's SDKs do.
fn push_folded(collector: &Collector, name: &str, from: i64, until: i64, folded: &str) {
    let query = [("name", name.into()), ("from", from.to_string()), ("until", until.to_string())];
    let post = request("POST", &format!("{}/ingest", collector.url())).query(&query);
    post.body(folded.to_owned()).send().unwrap().error_for_status().unwrap();
}

/// A selector and a range, in Unix seconds.
#[derive(Clone, Copy, Debug)]
struct Ask<'a>(&'a str, i64, i64);

impl Ask<'_> {
    fn response(
        self,
        collector: &Collector,
        route: &str,
        more: Labels<'_>,
    ) -> reqwest::blocking::Response {
        let query =
            [("query", self.0.into()), ("from", self.1.to_string()), ("to", self.2.to_string())];
        let url = format!("{}/api/v1/{route}", collector.url());
        request("GET", &url).query(&query).query(more).send().unwrap()
    }

    fn http(self, collector: &Collector, route: &str, more: Labels<'_>) -> Value {
        self.response(collector, route, more).error_for_status().unwrap().json().unwrap()
    }

    fn command(self, collector: &Collector) -> std::process::Command {
        collector.client(&[
            "query",
            self.0,
            "--from",
            &self.1.to_string(),
            "--to",
            &self.2.to_string(),
        ])
    }

    fn cli(self, collector: &Collector) -> Value {
        let printed = output_of(self.command(collector).args(["--format", "json"])).unwrap();
        serde_json::from_str(&printed).unwrap()
    }

    /// The data from which the report's script draws.
    fn html(self, collector: &Collector) -> Value {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("report.html");
        output_of(self.command(collector).arg("-o").arg(&path)).unwrap();
        let page = fs::read_to_string(path).unwrap();
        let data =
            page.split_once(r#"id="profile">"#).unwrap().1.split_once("</script>").unwrap().0;
        serde_json::from_str(data).unwrap()
    }

    fn grafana(self, collector: &Collector, call: &str) -> (u16, Value) {
        let body = json!({"profileTypeID": "process_cpu:cpu:nanoseconds:cpu:nanoseconds", "step": 10,
            "labelSelector": &self.0[self.0.find('{').unwrap_or(self.0.len())..],
            "start": self.1 * 1000, "end": self.2 * 1000});
        let url = format!("{}/querier.v1.QuerierService/{call}", collector.url());
        let response = request("POST", &url).json(&body).send().unwrap();
        (response.status().as_u16(), response.json().unwrap())
    }
}

/// The range that an answer states, in Unix seconds.
fn stated(answer: &Value) -> (f64, f64) {
    let time = |end: &str| answer[end].as_str().unwrap().parse::<Timestamp>().unwrap();
    (time("from").as_millisecond() as f64 / 1e3, time("to").as_millisecond() as f64 / 1e3)
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, what: impl std::fmt::Debug) {
    let is_near = found.as_f64().is_some_and(|it| (it - expected).abs() <= expected.abs() * 1e-3);
    assert!(is_near, "{found} is not {expected}: {what:?}");
}

/// Waits until the ten-second tier has at least `seconds` samples, and the hourly one exactly `hours`.
fn wait_for_tiers(collector: &Collector, seconds: u64, hours: u64) {
    wait_until("old data to reach its tiers", || {
        let report = collector.store_report()?;
        Ok(report["tiers"][1]["samples"].as_u64() >= Some(seconds)
            && report["tiers"][3]["samples"] == hours)
    })
    .unwrap();
}
