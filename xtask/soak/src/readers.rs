//! People and dashboards that ask the collector questions.

use std::fmt;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use reqwest::StatusCode;
use reqwest::blocking::RequestBuilder;
use serde_json::json;

use crate::agents::ONE_POD;
use crate::api::Api;
use crate::pushers::TRACED;
use crate::{Run, join};

/// How some queries ended.
#[derive(Debug, Default)]
pub(crate) struct Outcomes {
    answered: AtomicU32,
    too_large: AtomicU32,
    busy: AtomicU32,
}

impl Outcomes {
    /// Reads the whole answer. A refusal must say that it is for memory, or for the catalog.
    fn ask(&self, request: RequestBuilder) -> Result<()> {
        let mut response = request.send()?;
        let (url, status) = (response.url().clone(), response.status());
        let count = if status.is_success() {
            io::copy(&mut response, &mut io::sink())?;
            &self.answered
        } else {
            let text = response.text()?;
            match status {
                StatusCode::UNPROCESSABLE_ENTITY if text.contains("limit") => &self.too_large,
                StatusCode::SERVICE_UNAVAILABLE
                    if text.contains("memory") || text.contains("catalog") =>
                {
                    &self.busy
                }
                _ => bail!("{url} gave {status}: {text}"),
            }
        };
        count.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl fmt::Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [answered, too_large, busy] = [&self.answered, &self.too_large, &self.busy]
            .map(|count| count.load(Ordering::Relaxed));
        write!(f, "{answered} answered, {too_large} refused as too large, {busy} told to try again")
    }
}

/// One pod's flame graph, each second. Gives how long each took.
pub(crate) fn small(api: &Api, run: Run) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    run.every(Duration::from_secs(1), |_| {
        let started = Instant::now();
        api.json("flamegraph", &[("query", ONE_POD), ("from", "5m")])?;
        times.push(started.elapsed());
        Ok(())
    })?;
    Ok(times)
}

/// Every 30 s, the panels of the page and of Grafana all at once, with eight lists of a label's values.
pub(crate) fn dashboards(api: &Api, run: Run) -> Result<Outcomes> {
    let outcomes = Outcomes::default();
    run.every(Duration::from_secs(30), |number| {
        let service = format!("service-{}", number % 60);
        let selector = format!(r#"cpu{{workload="{service}"}}"#);
        let end = jiff::Timestamp::now().as_millisecond();
        let panel = json!({
            "profileTypeID": "process_cpu:cpu:nanoseconds:cpu:nanoseconds", "step": 15,
            "labelSelector": format!(r#"{{service_name="{service}"}}"#), "start": end - 900_000, "end": end,
        });
        let mut requests = vec![
            api.get("overview", &[]),
            api.get("timeline", &[("by", "namespace")]),
            api.get("labels", &[]),
            api.get("rollouts", &[("query", &selector)]),
            api.get("flamegraph", &[("query", &selector)]),
            api.grafana("SelectSeries", &panel),
        ];
        requests.extend((0..8).map(|_| api.grafana("LabelValues", &json!({"name": "source"}))));
        all_at_once(&outcomes, requests)
    })?;
    Ok(outcomes)
}

/// Every minute, all of these at once.
pub(crate) fn largest(api: &Api, run: Run) -> Result<Outcomes> {
    let outcomes = Outcomes::default();
    let all = ("from", "3h");
    let [new, base] = [r#"cpu{namespace="team-1"}"#, r#"cpu{namespace="team-2"}"#];
    run.every(Duration::from_secs(60), |_| {
        let requests = vec![
            api.get("flamegraph", &[all, ("max_nodes", "1000000")]),
            api.get("flamegraph", &[all, ("query", TRACED)]),
            api.get("flamegraph", &[all, ("query", new), ("base_query", base)]),
            api.get("profile", &[all, ("query", TRACED), ("format", "pprof")]),
            api.get("series", &[all]),
            api.get("timeline", &[all, ("by", "pod"), ("limit", "10000")]),
        ];
        all_at_once(&outcomes, requests)
    })?;
    Ok(outcomes)
}

fn all_at_once(outcomes: &Outcomes, requests: Vec<RequestBuilder>) -> Result<()> {
    std::thread::scope(|scope| {
        let threads = requests.into_iter().map(|request| scope.spawn(|| outcomes.ask(request)));
        Vec::from_iter(threads).into_iter().try_for_each(join)
    })
}
