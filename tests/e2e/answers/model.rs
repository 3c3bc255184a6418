//! Known loads by every source, with gaps, resends and restarts, in every tier, against plain sums.

use std::collections::BTreeSet;

use pilotlight_profile::{ProfileType, Selector, Series};
use pilotlight_proto::v1::Batch;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::batches::{BINARY, PERIOD, batch, push};

const SELECTORS: [&str; 9] = [
    "cpu{}",
    r#"cpu{namespace="shop"}"#,
    r#"cpu{workload="web"}"#,
    r#"cpu{pod="web-2"}"#,
    r#"cpu{workload="job"}"#,
    r#"cpu{workload="checkout"}"#,
    r#"cpu{source="push"}"#,
    r#"cpu{source="scrape"}"#,
    r#"cpu{source="import"}"#,
];
/// Each is a workload, a pod and its node. `host` never sleeps.
const PODS: [[&str; 3]; 6] = [
    ["host", "host-a", "a"],
    ["host", "host-b", "b"],
    ["web", "web-1", "a"],
    ["web", "web-2", "b"],
    ["job", "job-1", "a"],
    ["checkout", "checkout-1", "b"],
];
/// In each ten seconds.
const PUSHED_SAMPLES: u64 = 300;

/// What one series did in one interval, in Unix seconds.
#[derive(Clone, Debug)]
struct Load {
    series: Series,
    start: i64,
    end: i64,
    samples: u64,
}

impl Load {
    fn new(labels: Labels<'_>, start: i64, end: i64, samples: u64) -> Self {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { series: Series { profile_type: ProfileType::cpu(), labels }, start, end, samples }
    }

    fn label(&self, name: &str) -> &str {
        self.series.labels.get(name).map_or("", String::as_str)
    }

    fn seconds_in(&self, (from, to): (f64, f64)) -> f64 {
        (to.min(self.end as f64) - from.max(self.start as f64)).max(0.0)
    }
}

/// A collector, and a plain record of all that it was sent.
struct Model {
    collector: Collector,
    random: StdRng,
    loads: Vec<Load>,
    sent: Vec<Batch>,
}

/// What counts for a selector in the range that an answer states.
struct Expected<'a> {
    read: Vec<&'a Load>,
    /// `read`, and the loads of `host` on the same nodes. Together they give the recorded time.
    witnesses: Vec<&'a Load>,
}

impl Expected<'_> {
    fn total(&self) -> u64 {
        self.read.iter().map(|load| load.samples * PERIOD).sum()
    }

    fn rate(&self, window: (f64, f64)) -> Option<f64> {
        // Intervals are on one grid, so those of equal times are the only ones that overlap.
        let mut seen = BTreeSet::new();
        let distinct = self.witnesses.iter().filter(|load| seen.insert((load.start, load.end)));
        let recorded: f64 = distinct.map(|load| load.seconds_in(window)).sum();
        let share = |load: &Load| load.seconds_in(window) / (load.end - load.start) as f64;
        let nanos: f64 =
            self.read.iter().map(|load| (load.samples * PERIOD) as f64 * share(load)).sum();
        (recorded > 0.0).then(|| nanos / recorded)
    }
}

impl Model {
    /// Each node's agent, a scrape and the pushes come and go. Gives the samples that were sent.
    fn record(&mut self, from: i64, to: i64, push_seconds: i64) -> u64 {
        let first = self.loads.len();
        let mut is_up = [true; 4];
        for stretch in (from..to).step_by(300) {
            let mut blocks = [(); 3].map(|()| Vec::new());
            for start in (stretch..to.min(stretch + 300)).step_by(10) {
                is_up
                    .iter_mut()
                    .for_each(|up| *up ^= self.random.random_bool(if *up { 0.05 } else { 0.15 }));
                for [workload, pod, node] in PODS {
                    let agent = usize::from(node == "b");
                    if is_up[agent] && (workload != "job" || is_up[3]) {
                        let namespace = if workload == "host" { "system" } else { "shop" };
                        let labels = [
                            ("source", "ebpf"),
                            ("namespace", namespace),
                            ("workload", workload),
                            ("pod", pod),
                            ("node", node),
                        ];
                        blocks[agent].push(Load::new(
                            &labels,
                            start,
                            start + 10,
                            self.random.random_range(1..2000),
                        ));
                    }
                }
                let labels = [("source", "scrape"), ("namespace", "data"), ("workload", "db")];
                blocks[2].extend(is_up[2].then(|| Load::new(&labels, start, start + 10, 70)));
            }
            blocks.into_iter().for_each(|loads| self.send(loads));
        }
        for start in (from..to).step_by(push_seconds as usize) {
            let folded = format!("main;work {}", PUSHED_SAMPLES * push_seconds as u64 / 10);
            let copies = *[0, 1, 1, 1, 1, 1, 2].choose(&mut self.random).unwrap();
            (0..copies).for_each(|_| {
                push_folded(&self.collector, "checkout{}", start, start + push_seconds, &folded)
            });
            let labels = [("source", "push"), ("workload", "checkout")];
            let steps = (start..start + push_seconds).step_by(10).filter(|_| copies > 0);
            self.loads
                .extend(steps.map(|start| Load::new(&labels, start, start + 10, PUSHED_SAMPLES)));
        }
        self.loads[first..].iter().map(|load| load.samples).sum()
    }

    /// Sends the loads as one batch. One time in five, an earlier batch is sent again after it.
    fn send(&mut self, loads: Vec<Load>) {
        let mut all = block(&[], &[("main;work", 1)]);
        let template = all.slices.remove(0);
        for Load { series, start, end, samples } in &loads {
            let mut slice = template.clone();
            (slice.series, slice.start, slice.end) = (series.clone(), at(*start), at(*end));
            (slice.samples[0].count, slice.samples[0].value) =
                (*samples, (samples * PERIOD).into());
            all.slices.push(slice);
        }
        let sequence = self.sent.len() as u64 + 1;
        self.sent.push(Batch { spool_id: vec![7; 16].into(), sequence, ..batch(&all) });
        push(&self.collector, self.sent[self.sent.len() - 1].clone()).unwrap();
        self.loads.extend(loads);
        if self.random.random_bool(0.2) {
            push(&self.collector, self.sent.choose(&mut self.random).unwrap().clone()).unwrap();
        }
    }

    /// Kills the collector, starts it again and resends an earlier batch.
    fn restart(&mut self) {
        self.collector.kill().unwrap();
        self.collector.restart().unwrap();
        push(&self.collector, self.sent.choose(&mut self.random).unwrap().clone()).unwrap();
    }

    fn expected(&self, selector: &str, (from, to): (f64, f64)) -> Expected<'_> {
        let selector: Selector = selector.parse().unwrap();
        let matching = || self.loads.iter().filter(|load| selector.matches(&load.series));
        let is_sampled = |load: &&Load| load.label("pod") == "checkout-1";
        let sampled = BTreeSet::from_iter(matching().filter(is_sampled).map(|load| load.start));
        let mut read = Vec::from_iter(matching().filter(|load| {
            (from..to).contains(&((load.start + load.end) as f64 / 2.0))
                && !(load.label("source") == "push" && sampled.contains(&load.start))
        }));
        if read.iter().any(|load| load.label("source") != "import") {
            read.retain(|load| load.label("source") != "import");
        }
        let nodes = BTreeSet::from_iter(read.iter().map(|load| load.label("node")));
        let on_nodes = self
            .loads
            .iter()
            .filter(|it| it.label("workload") == "host" && nodes.contains(it.label("node")));
        Expected { witnesses: on_nodes.chain(read.iter().copied()).collect(), read }
    }

    #[track_caller]
    fn check(&self, ask: Ask<'_>, what: &str, range: (f64, f64), answer: &Value) {
        let expected = self.expected(ask.0, range);
        assert_eq!(answer["total"], expected.total(), "{what}: {ask:?} in {range:?}");
        if expected.total() > 0 {
            assert_near(&answer["rate"], expected.rate(range).unwrap(), (what, ask, range));
        }
    }

    /// Says whether there was anything to find.
    fn compare(&self, ask: Ask<'_>, resolution: i64) -> bool {
        let collector = &self.collector;
        let graph = ask.http(collector, "flamegraph", &[]);
        let (range, printed) = (stated(&graph), ask.cli(collector));
        let moved = [range.0 - ask.1 as f64, range.1 - ask.2 as f64];
        assert!(moved.iter().all(|by| by.abs() <= resolution as f64), "{ask:?} read {range:?}");
        self.check(
            ask,
            "the CLI",
            if printed["from"].is_null() { range } else { stated(&printed) },
            &printed,
        );
        let overview = ask.http(collector, "overview", &[]);
        for (what, answer) in [
            ("flamegraph", &graph),
            ("functions", &ask.http(collector, "functions", &[])),
            ("HTML", &ask.html(collector)),
            ("overview", &overview),
        ] {
            self.check(ask, what, stated(answer), answer);
        }
        let expected = self.expected(ask.0, range);
        let (_, grafana) = ask.grafana(collector, "SelectMergeStacktraces");
        let total = grafana["flamegraph"]["total"].as_str().unwrap_or("0");
        assert_eq!(total, expected.total().to_string(), "Grafana: {ask:?}");
        if expected.total() == 0 {
            return false;
        }
        assert_near(&overview["functions"][0]["self"], expected.total() as f64, ask);
        for line in overview["lines"].as_array().unwrap() {
            let labels =
                ["workload", "namespace"].map(|name| line["labels"][name].as_str().unwrap_or(""));
            let own = expected
                .read
                .iter()
                .filter(|it| [it.label("workload"), it.label("namespace")] == labels);
            assert_eq!(
                line["total"],
                own.map(|it| it.samples * PERIOD).sum::<u64>(),
                "{labels:?}: {ask:?}"
            );
        }
        self.compare_over_time(ask, &expected, range);
        true
    }

    fn compare_over_time(&self, ask: Ask<'_>, expected: &Expected<'_>, range: (f64, f64)) {
        let step = ("step", "10s");
        let timeline = ask.http(&self.collector, "timeline", &[step]);
        let of_main = ask.http(&self.collector, "timeline", &[step, ("function", "main")]);
        let start =
            timeline["start"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second() as f64;
        let step = timeline["step_seconds"].as_f64().unwrap();
        // A step's rate also has its part of an interval whose middle is outside the range.
        let read = self.expected(ask.0, (range.0 - 4.999, range.1 + 4.999)).read;
        let expected = Expected { read, witnesses: expected.witnesses.clone() };
        let rate_until = |end: f64| expected.rate((range.0.max(end - step), range.1.min(end)));
        for line in [&timeline["lines"][0], &of_main["lines"][1]] {
            self.check(ask, "timeline", stated(&timeline), line);
            let points = line["points"].as_array().unwrap().iter().filter_map(Value::as_u64);
            assert_eq!(line["total"], points.sum::<u64>(), "{ask:?}");
            for (rate, steps) in line["rates"].as_array().unwrap().iter().zip(1..) {
                match rate_until(start + step * f64::from(steps)) {
                    Some(expected) => assert_near(rate, expected, (ask, steps)),
                    None => assert!(rate.is_null(), "{ask:?}: step {steps} is {rate}"),
                }
            }
        }
        let (_, series) = ask.grafana(&self.collector, "SelectSeries");
        for point in series["series"][0]["points"].as_array().into_iter().flatten() {
            let time = point["timestamp"].as_str().unwrap().parse::<f64>().unwrap() / 1e3;
            assert_near(
                &point["value"],
                10.0 * rate_until((time / step).ceil() * step).unwrap(),
                (ask, time),
            );
        }
    }
}

/// `PILOTLIGHT_TEST_SEED` picks another run.
#[test]
fn every_answer_agrees_with_the_model() {
    let seed = std::env::var("PILOTLIGHT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (collector, random) = (Collector::start(BINARY).unwrap(), StdRng::seed_from_u64(seed));
    let mut model = Model { collector, random, loads: Vec::new(), sent: Vec::new() };
    let [old, middle, live] = [ago(221 * HOUR, HOUR), ago(4 * HOUR, HOUR), ago(900, 60)];
    model.record(live, live + 300, 10);
    model.restart();
    let in_hours = model.record(old, old + 2 * HOUR, 60);
    let in_seconds = model.record(middle, middle + 1200, 10);
    wait_for_tiers(&model.collector, in_seconds, in_hours);
    model.restart();
    time::import(&model.collector, live - 300, live - 60);
    model.loads.push(Load::new(
        &[("source", "import"), ("workload", "web")],
        live - 300,
        live - 60,
        24_000,
    ));

    let mut with_data = 0;
    for round in 0..90 {
        // These are asked for while they are still in their segments.
        if round % 30 == 0 {
            model.record(live + 300 + round * 4, live + 420 + round * 4, 10);
        }
        let periods = [(old, 2 * HOUR, HOUR), (middle, 1200, 10), (live, 660, 10)];
        let selector = *SELECTORS.choose(&mut model.random).unwrap();
        let (start, length, resolution) = match selector.contains("import") {
            true => (live - 360, 360, 240),
            false => *periods.choose(&mut model.random).unwrap(),
        };
        let from = start + model.random.random_range(0..length);
        let longest = *[5, 30, 150, length, live + 660 - from].choose(&mut model.random).unwrap();
        let to = from + model.random.random_range(1..=longest.max(1));
        let resolution = if to > start + length { HOUR } else { resolution };
        with_data += usize::from(model.compare(Ask(selector, from, to), resolution));
    }
    assert!(with_data >= 60, "only {with_data} questions had an answer with data");
}
