//! Other people's clients, from Node, on a real collector: Connect's, and a JSON Schema validator.

use std::process::Command;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::timeline::{Event, Thread, Timeline};
use pilotlight_profile::waits::Wait;
use pilotlight_profile::{
    Completeness, Frame, ProfileType, Sample, SampleLabels, StackId, reasons,
};
use pilotlight_proto::v1::{
    Container, DeliveredFile, DeliveredProfile, Delivery, NodeReport, Target,
};
use pilotlight_rig::{Collector, GitServer};
use serde_json::{Value, json};

use crate::access::request;
use crate::access::secrets::{ROLES, Secrets, token};
use crate::batches::{BINARY, block, block_ending, deliver, offering, report, store};
use crate::kills::store_known_kill;
use crate::known_waits::held_back;
use crate::lines::revisions::store_two;
use crate::regressions::{SLOWER, USUAL, judged, rollout};
use crate::web::{playwright, run};

/// `grafana.spec.ts` asks what Grafana and its app do, and checks the values of [`store_known`].
#[test]
fn connect_client_reads_known_stacks() -> Result<()> {
    run_project("grafana", &[], |_, _, _| {})
}

/// `openapi.spec.ts` holds the served document to the routes, their parameters and their answers.
#[test]
fn openapi_document_is_true() -> Result<()> {
    let git = GitServer::start()?;
    let (for_teams, _secrets) = collector_for_teams()?;
    run_project("openapi", &["--source-hosts", &git.url()], |collector, project, start| {
        project.env("TEAMS_COLLECTOR", for_teams.url());
        let (_, [old, _]) = store_two(collector, &git, start + SignedDuration::from_secs(50));
        project.env("OLD_REVISION", old);
        attach_agent(collector);
        let wasting = [("main.route;regexp.MustCompile", 100)];
        let end = start + SignedDuration::from_secs(50);
        store(collector, &block_ending(end, &[("workload", "wasteful")], &wasting));
        let time = Timestamp::now() - SignedDuration::from_mins(150);
        store(collector, &rollout("pay", time, "cpu", [USUAL, SLOWER]));
        judged(collector, 3);
        let now = Timestamp::now().as_second();
        store(collector, &held_back(now - 720..now - 480));
        let routes = pilotlight_collector::routes().map(|(method, path)| [method, path].join(" "));
        project.env("ROUTES", Value::from_iter(routes).to_string());
        project.env("KILL", store_known_kill(collector, Timestamp::now()));
        project.env("CAPTURE", finished_capture(collector));
    })
}

/// One with a team's token, whose cluster and provider of logins are both away.
fn collector_for_teams() -> Result<(Collector, [Secrets; 2])> {
    const AWAY: &str = "http://127.0.0.1:1";
    let kubeconfig = json!({
        "current-context": "away",
        "contexts": [{"name": "away", "context": {"cluster": "away", "user": "away"}}],
        "clusters": [{"name": "away", "cluster": {"server": AWAY}}],
        "users": [{"name": "away", "user": {}}],
    });
    let cluster = Secrets::new(&[("kubeconfig", kubeconfig.to_string())]);
    let tokens = Secrets::new(&[("read", format!("{} namespaces=shop", token("read")))]);
    let logins = ["--oidc-issuer", AWAY, "--oidc-client-id", "page", "--web-url", AWAY];
    let directory = tokens.path("");
    let flags = [&["--kubernetes-auth", "--token-dir", &directory], &logins[..]].concat();
    let environment = vec![("KUBECONFIG".into(), cluster.path("kubeconfig"))];
    Ok((Collector::start_in(BINARY, &flags, environment)?, [cluster, tokens]))
}

/// `collector/openapi.json`, from which the page's types are made, is the document that is served.
#[test]
fn checked_in_openapi_document_is_current() -> Result<()> {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../collector/openapi.json");
    let (_, served) = Collector::start(BINARY)?.get("/api/v1/openapi.json")?;
    if serde_json::from_str::<Value>(&served)?
        != serde_json::from_slice::<Value>(&std::fs::read(file)?)?
    {
        std::fs::write(file, served)?;
        anyhow::bail!("it was stale, and has been rewritten (run `npm run types` in collector/ui)");
    }
    Ok(())
}

fn run_project(
    name: &str,
    flags: &[&str],
    prepare: impl FnOnce(&Collector, &mut Command, Timestamp),
) -> Result<()> {
    let (collector, secrets) = (Collector::start_with(BINARY, flags)?, Secrets::for_each_role());
    let guarded = secrets.collector(&[]);
    let start = Timestamp::from_second((Timestamp::now().as_second() / 60 - 10) * 60)?;
    store_known(&collector, start);
    let mut project = playwright(name)?;
    project
        .env("PILOTLIGHT_COLLECTOR", collector.url())
        .env("GUARDED_COLLECTOR", guarded.url())
        .env("START_MILLIS", start.as_millisecond().to_string())
        .envs(ROLES.map(|role| (format!("{}_TOKEN", role.to_uppercase()), token(role))));
    prepare(&collector, &mut project, start);
    run(&mut project)
}

/// A minute in slices of ten seconds, another three hours before it, and two minutes after its start
/// a slice of traced requests. 100 samples are a second.
fn store_known(collector: &Collector, start: Timestamp) {
    let pod = |namespace, workload, pod, image| {
        let labels = [("namespace", namespace), ("workload", workload), ("pod", pod)];
        [&labels[..], &[("image", image)]].concat()
    };
    let [web_1, web_2] =
        [pod("shop", "web", "web-1", "web:1"), pod("shop", "web", "web-2", "web:2")];
    let (db, host) = (pod("data", "db", "db-0", "db:1"), [("unit", "sshd.service")]);
    let slice = |index: i64, labels: &[_], counts: &[_]| {
        block_ending(start + SignedDuration::from_secs(10 * (index + 1)), labels, counts)
    };
    let serving = [
        ("web;main", 200),
        ("web;main;parse", 500),
        ("web;main;parse;parse", 100),
        ("web;main;render", 200),
    ];
    for index in 0..6 {
        store(collector, &slice(index, &web_1, &serving));
        store(collector, &slice(index, &db, &[("db;scan;</script>\"<module>\" שלום", 250)]));
        store(collector, &slice(index - 3 * 360, &[("workload", "old")], &[("[old+0x10]", 2000)]));
    }
    for index in [2, 5] {
        store(collector, &slice(index, &web_2, &[("web;main;render", 500)]));
    }
    let mut cut = slice(0, &host, &[("sshd", 10)]);
    let frame = Frame { function: "main", file: "sshd.c", line: 7, ..Frame::default() };
    let frame = cut.stacks.frame(&frame);
    cut.slices[0].samples[0].stack = cut.stacks.push(StackId::ROOT, frame);
    cut.slices[0].completeness = lossy();
    store(collector, &cut);

    let requests = [("web;serve;pay", 300), ("web;serve;refund", 100), ("web;serve;list", 200)];
    let mut traced = slice(12, &web_1, &requests);
    let spans = [("POST /pay", "a", "1"), ("POST /pay", "b", "1"), ("GET /cart", "c", "2")];
    for (sample, (endpoint, span, trace)) in traced.slices[0].samples.iter_mut().zip(spans) {
        let (span, trace) = (span.repeat(16), trace.repeat(32));
        let labels = [("endpoint", endpoint), ("span_id", &span), ("trace_id", &trace)];
        sample.labels = SampleLabels::conventional(labels);
    }
    store(collector, &traced);

    for (index, labels, name, unit, value) in [
        (0, &web_1, "inuse_space", "bytes", 1000),
        (4, &web_1, "inuse_space", "bytes", 3000),
        (0, &web_1, "offcpu", "nanoseconds", 1 << 63),
        (0, &web_1, "cycles:u", "count", (1 << 53) + 1),
        (0, &web_1, "wall", "nanoseconds", 5),
        (0, &db, "wall", "count", 7),
    ] {
        let mut other = slice(index, labels, &[("main", 1)]);
        let only = &mut other.slices[0];
        only.series.profile_type = ProfileType { name: name.into(), unit: unit.into() };
        (only.period, only.samples[0]) = (0, Sample::new(only.samples[0].stack, 1, value));
        store(collector, &other);
    }
}

fn lossy() -> Completeness {
    let lost = [(reasons::RING_FULL.name.into(), 10)].into();
    Completeness { samples: 10, frames: 10, lost, ..Completeness::default() }
}

/// The test stands in for the agent of `node-1`, which has two containers.
fn attach_agent(collector: &Collector) {
    let target = Target { completeness: Some(lossy().into()), ..Target::default() };
    let container = |pod: &str| Container {
        id: pod.into(),
        namespace: "shop".into(),
        pod: pod.into(),
        ..Container::default()
    };
    let containers = offering(["web-1", "web-2"].map(container).into());
    report(collector, "node-1", NodeReport { targets: vec![target], ..containers });
}

/// An encoded timeline of ten seconds, with one function in the first and another in the rest,
/// which also waits in the last.
fn two_phases(thread_id: u32) -> Vec<u8> {
    let end = Timestamp::now();
    let start = end - SignedDuration::from_secs(10);
    let threads = vec![Thread { id: thread_id, ..Thread::default() }];
    let mut timeline = Timeline { start, end, threads, ..Timeline::default() };
    for (second, function) in (0..10).zip(["parse"].into_iter().chain(["render"; 9])) {
        timeline.events.push(Event {
            start_nanos: second * 1_000_000_000,
            length_nanos: 1_000_000_000,
            value_nanos: 1_000_000_000,
            thread: 0,
            stack: timeline.stacks.named(["web", "main", function]),
            wait: None,
        });
    }
    let locked = Event { wait: Some(Wait::Lock), ..timeline.events[9] };
    timeline.events.push(locked);
    timeline.encode().unwrap()
}

/// The ID of a capture in which each target, event and original file differs from the others.
fn finished_capture(collector: &Collector) -> String {
    let start = request("POST", &format!("{}/api/v1/captures", collector.url()));
    let started = start.json(&json!({"namespace": "shop", "events": ["cpu", "offcpu"]})).send();
    let id = started.unwrap().json::<Value>().unwrap()["id"].as_str().unwrap().to_owned();
    for target in 0..2 {
        let profile = |event: &str| {
            let stacks = [("web;main;parse;parse", 1 + u64::from(target)), ("web;main;render", 5)];
            let mut block = block(&[], &stacks);
            block.slices[0].series.profile_type = ProfileType::named(event);
            block.slices[0].samples[1].labels = SampleLabels::of_pairs(vec![("wait", "idle")]);
            let block = block.encode().unwrap().into();
            DeliveredProfile { event: event.into(), block, ..DeliveredProfile::default() }
        };
        let file = |name| DeliveredFile {
            extension: "jfr".into(),
            data: format!("{name} {target}").into(),
        };
        let now = Timestamp::now().as_nanosecond() as i64;
        let delivery = Delivery {
            capture_id: id.clone(),
            target,
            node: "node-1".into(),
            started_unix_nanos: now - 1,
            ended_unix_nanos: now,
            profiles: ["cpu", "offcpu"].map(profile).into(),
            timeline: two_phases(target).into(),
            originals: ["first", "second"].map(file).into(),
            ..Delivery::default()
        };
        deliver(collector, delivery);
    }
    id
}
