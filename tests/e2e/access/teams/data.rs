//! Something of each kind that a collector keeps, for each team.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::timeline::{Event, Thread, Timeline};
use pilotlight_profile::waits::counters;
use pilotlight_profile::{Block, Frame, FrameKind, Sample};
use pilotlight_proto::capture;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::{
    AgentMessage, Container, DeliveredFile, DeliveredProfile, Delivery, Endpoint, Hello, Inventory,
    NodeReport, Target,
};
use pilotlight_rig::wait_until;
use serde_json::json;

use super::client::{Client, Request};
use super::{Callers, HOST};
use crate::batches::{PERIOD, batch, block};
use crate::known_waits::{MILLI, Row, add_slices};

/// Their namespaces.
pub(crate) const TEAMS: [&str; 2] = ["crimson", "cobalt"];
/// Both teams have a pod here, so their samples come in one block.
const NODE: &str = "shared-node";

/// What a team has in the store.
pub(crate) struct TeamData {
    pub(super) team: &'static str,
    /// Where the range that is asked about begins.
    pub(super) from: Timestamp,
    pub(crate) capture: String,
    pub(super) kill: String,
    /// A capture that the operator took of both teams.
    pub(super) of_both: String,
}

pub(crate) fn store(callers: &Callers, end: Timestamp) -> [TeamData; 2] {
    send_profiles(&callers.agent, end);
    report(&callers.agent);
    let start = |client: &Client, namespace: &str| {
        let asked = json!({"namespace": namespace, "nodes": [NODE], "last": "1m", "reason": format!("{namespace}-is-slow")});
        client.must("POST", "/api/v1/captures", &Request::json(asked))["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let deliver = |delivery: Delivery| {
        callers.agent.must(
            "POST",
            "/pilotlight.v1.ControlService/Deliver",
            &Request::rpc(&[delivery]),
        );
    };
    let of_both = start(&callers.operator, "*");
    // Targets are in the order of their names.
    (0..)
        .zip(TEAMS.iter().rev())
        .for_each(|(target, team)| deliver(Delivery { target, ..delivery(&of_both, team, end) }));

    let held = [0, 1].map(|index| {
        let (team, client) = (TEAMS[index], &callers.teams[index]);
        wait_until("the team's namespace to be found", || {
            Ok(client.ask("GET", "/api/v1/identity", &Request::default()).status == 200)
        })
        .unwrap();
        let capture = start(client, team);
        deliver(delivery(&capture, team, end));
        let kill = format!("{:016x}", capture::id(end.as_millisecond() + index as i64, 0));
        deliver(Delivery { killed: Some(container(team)), ..delivery(&kill, team, end) });
        TeamData {
            team,
            from: end - SignedDuration::from_mins(15),
            capture,
            kill,
            of_both: of_both.clone(),
        }
    });
    wait_until("both regressions", || {
        let metrics = callers.operator.json("/metrics").to_string();
        callers.operator.json("/api/v1/regressions");
        Ok(TEAMS.iter().all(|team| metrics.contains(&format!("{team}_price"))))
    })
    .unwrap();
    held
}

fn attach(agent: &Client, node: &str, kind: Kind) {
    let hello = Kind::Hello(Hello { node: node.into(), version: "0.1.0".into() });
    let messages = [hello, kind].map(|kind| AgentMessage { kind: Some(kind) });
    agent.must("POST", "/pilotlight.v1.AgentService/Attach", &Request::rpc(&messages));
}

fn container(team: &str) -> Container {
    Container {
        id: format!("{team}-id"),
        namespace: team.into(),
        workload: format!("{team}-web"),
        pod: format!("{team}-web-20"),
        name: format!("{team}-app"),
        image: format!("{team}-image:2"),
        pod_labels: [(format!("{team}_key"), format!("{team}-value"))].into(),
        refusal: None,
    }
}

/// Each team also has a node to itself, which is named after it.
pub(super) fn report(agent: &Client) {
    let target = |team: &&str| Target {
        labels: [("namespace".into(), (*team).into()), ("pod".into(), container(team).pod)].into(),
        container_id: container(team).id,
        ..Target::default()
    };
    let endpoint = |team: &&str| Endpoint {
        id: format!("{team}-endpoint"),
        container_id: container(team).id,
        port: 6060,
        port_name: format!("{team}-debug"),
        ..Endpoint::default()
    };
    let unit =
        Target { labels: [("unit".into(), format!("{HOST}.service"))].into(), ..Target::default() };
    let shared = NodeReport {
        targets: TEAMS.iter().map(target).chain([unit]).collect(),
        inventory: Some(Inventory {
            containers: TEAMS.map(container).into(),
            endpoints: TEAMS.iter().map(endpoint).collect(),
        }),
        ..NodeReport::default()
    };
    attach(agent, NODE, Kind::Report(shared));
    for team in TEAMS {
        let own = NodeReport {
            targets: vec![target(&team)],
            inventory: Some(Inventory::default()),
            ..NodeReport::default()
        };
        attach(agent, &format!("{team}-node"), Kind::Report(own));
    }
}

/// Four minutes, with a rollout in the middle that is slower. Each team waits for the other, and for the node.
pub(super) fn send_profiles(agent: &Client, end: Timestamp) {
    let end = end.as_second() / 10 * 10;
    let mut block = Block::default();
    for (team, other) in [TEAMS, [TEAMS[1], TEAMS[0]]].map(|[team, other]| (team, other)) {
        for (version, seconds, price) in [(1, end - 240..end - 120, 100), (2, end - 120..end, 300)]
        {
            for replica in 0..3 {
                let Container { workload, name, .. } = container(team);
                let (pod, image) =
                    (format!("{workload}-{version}{replica}"), format!("{team}-image:{version}"));
                let [label, tag, value, own_type] =
                    ["label", "tag", "value", "type"].map(|it| format!("{team}_{it}"));
                let labels = [
                    ("namespace", team),
                    ("workload", &workload),
                    ("pod", &pod),
                    ("container", &name),
                    ("image", &image),
                    ("node", NODE),
                    (&label, &value),
                ];
                let [work, pricing, regex] =
                    ["work", "price", "work;regcomp"].map(|it| format!("{team}-app;{team}_{it}"));
                let tags = [(&*tag, &*value), ("span_id", "00000000000000aa")];
                let running: [Row<'_>; 3] = [
                    (&work, 500, 5000, &tags),
                    (&pricing, price, 10 * price, &[]),
                    (&regex, 200, 2000, &[]),
                ];
                let unnamed = unnamed_sample(&mut block, team);
                for slice in add_slices(&mut block, ("cpu", &labels), seconds.clone(), &running) {
                    slice.samples.push(unnamed.clone());
                    let pressure =
                        [(counters::PRESSURE_NANOS, 3000), (counters::PRESSURE_SPAN_NANOS, 10_000)];
                    slice
                        .counters
                        .extend(pressure.map(|(name, millis)| (name.into(), millis * MILLI)));
                }
                let neighbours = [
                    format!("{other}/{other}-web-20"),
                    format!("{HOST}.service"),
                    format!("{team}/{team}-web-21"),
                ];
                let behind = neighbours
                    .each_ref()
                    .map(|name| [("wait", "runqueue"), ("neighbour", name.as_str())]);
                let waiting = behind.each_ref().map(|labels| (&*work, 10, 1000, &labels[..]));
                add_slices(&mut block, ("offcpu", &labels), seconds.clone(), &waiting);
                for type_name in ["resident", &own_type] {
                    add_slices(
                        &mut block,
                        (type_name, &labels),
                        seconds.clone(),
                        &[(&work, 1, 50, &[("memory", "anonymous")])],
                    );
                }
            }
        }
    }
    let unit = format!("{HOST}.service");
    for slice in add_slices(
        &mut block,
        ("cpu", &[]),
        end - 240..end,
        &[(&format!("{HOST};main"), 9, 90, &[])],
    ) {
        slice.series.labels = [("unit", &*unit), ("node", NODE), ("source", "ebpf")]
            .map(|(name, value)| (name.into(), value.into()))
            .into();
    }
    attach(agent, NODE, Kind::Batch(batch(&block)));
}

fn unnamed_sample(block: &mut Block, team: &str) -> Sample {
    let module = format!("lib{team}.so");
    let function = format!("[{module}+0x1a2b]");
    let build_id = format!("{:02x}5eed", team.len());
    let frame = Frame {
        function: &function,
        module: &module,
        build_id: &build_id,
        kind: FrameKind::Native,
        ..Frame::default()
    };
    let callers = block.stacks.named([format!("{team}-app").as_str()]);
    Sample::new(block.stacks.push_frame(callers, &frame), 50, (50 * PERIOD).into())
}

fn delivery(capture_id: &str, team: &str, end: Timestamp) -> Delivery {
    let start = end - Duration::from_secs(60);
    let stack = format!("{team}-app;{team}_captured");
    let mut timeline = Timeline { start, end, ..Timeline::default() };
    timeline.threads.push(Thread {
        id: 1,
        process: format!("{team}-app"),
        name: format!("{team}-thread"),
    });
    let event = Event {
        start_nanos: 0,
        length_nanos: PERIOD,
        value_nanos: PERIOD,
        thread: 0,
        stack: timeline.stacks.named(stack.split(';')),
        wait: None,
    };
    timeline.events.push(event);

    let other = TEAMS[usize::from(team == TEAMS[0])];
    let mut waits = Block::default();
    let neighbour = format!("{other}/{other}-web-20");
    let seconds = end.as_second() - 10..end.as_second();
    add_slices(
        &mut waits,
        ("offcpu", &[]),
        seconds,
        &[(&stack, 1, 10, &[("wait", "runqueue"), ("neighbour", &neighbour)])],
    );
    let profile = |(event, block): (&str, Block)| DeliveredProfile {
        event: event.into(),
        engine: "ebpf".into(),
        block: block.encode().unwrap().into(),
        error: String::new(),
    };
    Delivery {
        capture_id: capture_id.into(),
        node: NODE.into(),
        started_unix_nanos: start.as_nanosecond() as i64,
        ended_unix_nanos: end.as_nanosecond() as i64,
        profiles: [("cpu", block(&[], &[(&stack, 1)])), ("offcpu", waits)].map(profile).into(),
        originals: vec![DeliveredFile {
            extension: "txt".into(),
            data: format!("{team}_original").into(),
        }],
        timeline: timeline.encode().unwrap().into(),
        ..Delivery::default()
    }
}
