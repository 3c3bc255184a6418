//! Watches in a real Prometheus, the chart's rules and dashboard in `promtool`, and alerts that are posted.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::SampleLabels;
use pilotlight_rig::{Collector, Prometheus, output_of, wait_for, wait_until};
use serde_json::{Value, json};

use crate::batches::{BINARY, block_ending, store};
use crate::chart::{find, render};
use crate::regressions::{SLOWER, USUAL, rollout, take_post};

const TOKEN: &str = "a-token-for-those-who-may-read";
const CORES: &str = "pilotlight_collector_watch_cores";
/// A label's value that would end a careless line of metrics.
const ODD: &str = "a\"b\\c";

const WATCHES: &str = r#"
watches:
  - {name: shop, selector: 'cpu{namespace="shop"}'}
  - {name: json, selector: 'cpu{namespace="shop"}', function: marshal, alert_over: 0.5}
  - {name: json-self, selector: 'cpu{namespace="shop"}', function: marshal, self: true}
  - {name: by-workload, selector: cpu, function: marshal, by: workload, alert_over: 0.5}
  - {name: by-endpoint, selector: 'cpu{workload="web"}', function: marshal, by: endpoint}
  - {name: no-such-function, selector: cpu, function: marshall}
  - {name: no-such-pod, selector: 'cpu{pod="gone"}'}
"#;

/// Two minutes of two workloads on two nodes. `marshal` has 0.7 cores in one, and 0.1 in the other.
fn store_history(collector: &Collector) {
    let now = Timestamp::now();
    for step in 0..12 {
        let end = now - SignedDuration::from_secs(10 * step);
        let labels = |workload, node| {
            [("namespace", "shop"), ("workload", workload), ("pod", workload), ("node", node)]
        };
        let counts = [("main;marshal", 200), ("main;marshal;grow", 500), ("main;read", 300)];
        let mut web = block_ending(end, &labels("web", "a"), &counts);
        let endpoints = ["/pay", "/cart", "/cart"];
        for (sample, endpoint) in web.slices[0].samples.iter_mut().zip(endpoints) {
            sample.labels = SampleLabels::conventional([("endpoint", endpoint)]);
        }
        store(collector, &web);
        store(collector, &block_ending(end, &labels(ODD, "b"), &[("main;marshal", 100)]));
    }
}

/// The cores of a function with its callees, from the stacks and the time that `query` gives.
fn cores_by_query(collector: &Collector, selector: &str, function: &str) -> f64 {
    let range = ["--from", "90s", "--to", "30s"];
    let folded =
        output_of(collector.client(&["query", selector, "--format", "folded"]).args(range));
    let (mut all, mut own) = (0.0, 0.0);
    for line in folded.unwrap().lines() {
        let (stack, value) = line.rsplit_once(' ').unwrap();
        let value: f64 = value.parse().unwrap();
        all += value;
        own += if stack.split(';').any(|name| name == function) { value } else { 0.0 };
    }
    collector.query_between(selector, "90s", "30s").unwrap()["rate"].as_f64().unwrap() / 1e9 * own
        / all
}

fn chart_rules() -> Value {
    let objects = render("prometheusRule.enabled=true").unwrap();
    find(&objects, "PrometheusRule", "pilotlight-alerts").unwrap()["spec"].clone()
}

/// What is not known is absent, and only a reader gets any of it.
#[test]
fn prometheus_scrapes_the_cores_that_query_gives() {
    let mut collector = Collector::start(BINARY).unwrap();
    store_history(&collector);
    let by_query = cores_by_query(&collector, r#"cpu{namespace="shop"}"#, "marshal");
    collector.terminate().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("watches.yaml");
    fs::write(&file, WATCHES).unwrap();
    fs::write(directory.path().join("read"), TOKEN).unwrap();
    let tokens = format!("--token-dir={}", directory.path().display());
    collector.restart_with(&[&format!("--watches={}", file.display()), &tokens]).unwrap();

    // Scraped as two collectors of one store would be.
    let prometheus = Prometheus::scraping(&[collector.address(); 2], TOKEN).unwrap();
    let states = wait_for("both targets to be scraped", || {
        let states = prometheus.query(r#"pilotlight_collector_watch_state{state!="pending"}"#)?;
        Ok(Some(states).filter(|states| states.len() == 14))
    });
    for (labels, _) in states.unwrap() {
        let expected = match labels["watch"].as_str().unwrap() {
            "no-such-function" => "function_unseen",
            "no-such-pod" => "no_data",
            _ => "ok",
        };
        assert_eq!(labels["state"], expected, "{labels}");
    }
    let found = prometheus.query(&format!("max by (watch, group) ({CORES})")).unwrap();
    let expected = [
        (json!({"watch": "shop"}), 1.1),
        (json!({"watch": "json"}), by_query),
        (json!({"watch": "json"}), 0.8),
        (json!({"watch": "json-self"}), 0.3),
        (json!({"watch": "by-workload", "group": "workload=web"}), 0.7),
        (json!({"watch": "by-workload", "group": format!("workload={ODD}")}), 0.1),
        (json!({"watch": "by-endpoint", "group": "endpoint=/pay"}), 0.2),
        (json!({"watch": "by-endpoint", "group": "endpoint=/cart"}), 0.5),
    ];
    assert_eq!(found.len(), expected.len() - 1, "{found:?}");
    for (labels, cores) in expected {
        let (_, scraped) = found.iter().find(|(other, _)| *other == labels).expect("a series");
        eprintln!("{labels}: {scraped} cores, for {cores}");
        assert!((scraped / cores - 1.0).abs() < 0.01, "{labels}: {scraped} for {cores}");
    }

    let rules = chart_rules();
    let mut rules = rules["groups"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|group| group["rules"].as_array().unwrap());
    let over = rules.find(|rule| rule["alert"] == "WatchOverThreshold").unwrap();
    let firing = prometheus.query(over["expr"].as_str().unwrap()).unwrap();
    let mut firing = Vec::from_iter(firing.iter().map(|(labels, _)| labels["group"].as_str()));
    firing.sort_unstable();
    assert_eq!(firing, [None, Some("workload=web")]);
    assert!(!collector.get("/metrics").unwrap().1.contains(CORES));

    // A mistake in a later version costs no series, but it stops a collector that starts.
    fs::write(&file, WATCHES.replace("self:", "slef:")).unwrap();
    let failing = r#"pilotlight_collector_reload_failing{files="watches"}"#;
    wait_until("the reload to fail", || Ok(collector.metric(failing)? == 1.0)).unwrap();
    fs::write(&file, "watches: [{name: new, selector: cpu}]").unwrap();
    let names = "count by (watch) (pilotlight_collector_watch_state)";
    wait_until("the new file", || Ok(prometheus.query(names)? == [(json!({"watch": "new"}), 2.0)]))
        .unwrap();
    fs::write(&file, WATCHES.replace("self:", "slef:")).unwrap();
    collector.terminate().unwrap();
    let refusal = collector.restart().unwrap_err().to_string();
    assert!(
        refusal.contains("watch 3, `json-self`: `slef` is not a key (did you mean self?)"),
        "{refusal}"
    );
}

/// Both are off unless asked for, and name only metrics that the manual lists.
#[test]
fn promtool_passes_the_charts_rules_and_dashboard() {
    let usual = render("").unwrap();
    assert!(
        !usual
            .iter()
            .any(|object| object["kind"] == "PrometheusRule" || object["kind"] == "ConfigMap")
    );
    let objects = render("dashboard.enabled=true").unwrap();
    let map = find(&objects, "ConfigMap", "pilotlight-dashboard").unwrap();
    assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    let dashboard: Value =
        serde_json::from_str(map["data"]["pilotlight.json"].as_str().unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let as_rules = Vec::from_iter(targets.enumerate().map(|(number, target)| {
        let expression = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({"record": format!("panel_{number}"), "expr": expression})
    }));
    let panels = json!({"groups": [{"name": "dashboard", "rules": as_rules}]});

    let manual = include_str!("../../docs/metrics.md");
    let directory = tempfile::tempdir().unwrap();
    for (rules, count) in [(chart_rules(), 16), (panels, 13)] {
        let (file, text) = (directory.path().join("rules.yaml"), rules.to_string());
        fs::write(&file, &text).unwrap();
        let mut promtool = Command::new(Prometheus::promtool().unwrap());
        let said = output_of(promtool.args(["check", "rules"]).arg(file)).unwrap();
        assert!(said.contains(&format!("SUCCESS: {count} rules found")), "{said}");
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            let name = word
                .strip_prefix("pilotlight_agent_")
                .or(word.strip_prefix("pilotlight_collector_"));
            let Some(name) = name.map(|name| name.trim_end_matches("_bucket")) else { continue };
            assert!(
                ["`", "{"].iter().any(|end| manual.contains(&format!("`{name}{end}"))),
                "{word}"
            );
        }
    }
}

/// The collector takes the file that the chart writes.
#[test]
fn charts_watches_reach_the_collector() {
    let values = "collector.watches[0].name=json,collector.watches[0].selector=cpu,\
                  collector.watches[0].by={pod},collector.watches[0].alert_over=2";
    let objects = render(values).unwrap();
    let pod = find(&objects, "StatefulSet", "pilotlight-collector").unwrap().to_string();
    assert!(
        pod.contains("--watches=/etc/pilotlight/watches/watches.yaml")
            && pod.contains("pilotlight-watches")
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    let map = find(&objects, "ConfigMap", "pilotlight-watches").unwrap();
    fs::write(&file, map["data"]["watches.yaml"].as_str().unwrap()).unwrap();
    let collector =
        Collector::start_with(BINARY, &[&format!("--watches={}", file.path().display())]).unwrap();
    let threshold =
        collector.metric(r#"pilotlight_collector_watch_alert_over_cores{watch="json"}"#);
    assert_eq!(threshold.unwrap(), 2.0);
}

#[test]
fn alertmanagers_path_gets_alerts() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let webhook =
        format!("--regression-webhook=http://{}/api/v2/alerts", listener.local_addr().unwrap());
    let collector =
        Collector::start_with(BINARY, &[&webhook, "--web-url=https://profiles.example.com/"])
            .unwrap();
    let time = Timestamp::now() - SignedDuration::from_mins(3);
    store(&collector, &rollout("pay", time, "cpu", [USUAL, SLOWER]));
    // A list has the rollouts judged at once.
    output_of(&mut collector.client(&["regressions"])).unwrap();
    let alert = &take_post(&listener)[0];
    let labels = json!({
        "alertname": "PilotlightRegression", "severity": "warning", "namespace": "till",
        "workload": "pay", "container": "app", "image": "pay:2", "type": "cpu",
    });
    assert_eq!(alert["labels"], labels);
    assert!(
        alert["annotations"]["summary"].as_str().unwrap().contains("price +10.0 points"),
        "{alert}"
    );
    assert!(
        alert["generatorURL"].as_str().unwrap().starts_with("https://profiles.example.com/?page=")
    );
    let [starts, ends] = ["startsAt", "endsAt"]
        .map(|key| alert[key].as_str().unwrap().parse::<Timestamp>().unwrap());
    assert_eq!(ends.duration_since(starts), SignedDuration::from_hours(1));
}
