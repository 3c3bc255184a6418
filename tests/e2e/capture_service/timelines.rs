//! Captures of the past, and the timelines that come with captures, with the test as the agent.

use std::fs;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::timeline::{Event, Thread, Timeline};
use pilotlight_profile::waits::Wait;
use pilotlight_proto::v1::control_service_client::ControlServiceClient;
use pilotlight_proto::v1::{Container, DeliveredProfile, Delivery, Order, TakeOrdersRequest};
use pilotlight_report::timeline::{Activity, Patch};
use pilotlight_rig::Collector;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::stored::with_container;
use super::{Capture, http, ok};
use crate::batches::{BINARY, call, deliver};
use crate::web::{playwright, run};

const MILLI: u64 = 1_000_000;
const SECONDS: u64 = 60;
const ODD_NAME: &str = "</script><b>odd";

/// A minute of 200 threads. Four never stop, and the first of those runs `rebuild_index` from 5 s
/// to 5.3 s of every 20 s. 40 wait for a lock from 30 s to 32 s, and 150 are idle.
fn known_timeline() -> Timeline {
    let end = Timestamp::now();
    let start = end - Duration::from_secs(SECONDS);
    let mut timeline = Timeline { start, end, ..Timeline::default() };
    let pools = [("worker", 4), ("http", 40), ("db", 5), ("spare", 150), (ODD_NAME, 1)];
    let names = pools.iter().flat_map(|&(pool, size)| (0..size).map(move |number| (pool, number)));
    let mut random = 1u64;
    for (thread, (pool, number)) in (0..).zip(names) {
        let name = format!("{pool}-{number}");
        timeline.threads.push(Thread { id: 100 + thread, process: "web".into(), name });
        let mut add = |millis: u64, length: u64, stack: &str, wait| {
            let stack = timeline.stacks.named(["web", "main"].into_iter().chain(stack.split(';')));
            let (start_nanos, length_nanos) = (millis * MILLI, length * MILLI);
            let value_nanos = length_nanos;
            let event = Event { start_nanos, length_nanos, value_nanos, thread, stack, wait };
            timeline.events.push(event);
        };
        for millis in (0..SECONDS * 1000).step_by(10) {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let dice = random >> 33;
            let is_locked = (30_000..32_000).contains(&millis);
            match pool {
                "worker" if number == 0 && (5000..5300).contains(&(millis % 20_000)) => {
                    add(millis, 10, &format!("rebuild_index;sort_{}", dice % 3), None);
                }
                "worker" => {
                    add(millis, 10, &format!("serve;step_{};f{}", dice % 7, dice % 100), None)
                }
                "http" if is_locked && millis % 1000 == 0 => {
                    add(millis, 1000, "handle;checkout", Some(Wait::Lock));
                }
                "http" if !is_locked && millis % 500 == 0 && dice.is_multiple_of(4) => {
                    add(millis + dice % 400, 80, "handle;fetch", Some(Wait::Network));
                }
                "db" if millis % 1000 == 200 * number => {
                    add(millis, 150, "flush", Some(Wait::Disk))
                }
                "spare" if millis % 10_000 == 0 => add(millis, 10_000, "take", Some(Wait::Idle)),
                ODD_NAME if millis % 2000 == 0 => add(millis, 1000, ODD_NAME, Some(Wait::Sleep)),
                _ => {}
            }
        }
    }
    timeline.events.sort_by_key(|event| event.start_nanos);
    timeline
}

/// The known timeline, with the profiles of all of it.
fn delivery(capture_id: &str) -> Delivery {
    let timeline = known_timeline();
    let profile = |event: &str| {
        let activity = Activity::of_event(event, true).unwrap();
        let block = Patch { nanos: 0..u64::MAX, activity, only_new: false }.cut(timeline.clone());
        let block = block.encode().unwrap().into();
        DeliveredProfile { event: event.into(), engine: "ebpf".into(), block, error: String::new() }
    };
    Delivery {
        capture_id: capture_id.into(),
        node: "node-1".into(),
        started_unix_nanos: timeline.start.as_nanosecond() as i64,
        ended_unix_nanos: timeline.end.as_nanosecond() as i64,
        profiles: ["cpu", "offcpu"].map(profile).into(),
        timeline: timeline.encode().unwrap().into(),
        ..Delivery::default()
    }
}

fn next_order(collector: &Collector) -> Order {
    call(collector, async |to| {
        let request = TakeOrdersRequest { node: "node-1".into() };
        let stream = ControlServiceClient::new(to).take_orders(request).await;
        let mut stream = stream.unwrap().into_inner();
        loop {
            if let Some(order) = stream.message().await.unwrap().unwrap().orders.pop() {
                return order;
            }
        }
    })
}

fn finished_capture() -> (Collector, Capture) {
    let collector = with_container(Collector::start(BINARY).unwrap());
    let capture = Capture::start(&collector, json!({"namespace": "shop", "last": "1m"}));
    deliver(&collector, delivery(&capture.0));
    (collector, capture)
}

/// Runs `capture` with these words, and gives its stderr.
fn capture_command(collector: &Collector, directory: &Path, words: &str) -> String {
    let words = Vec::from_iter(["capture"].into_iter().chain(words.split(' ')));
    let output = collector.client(&words).current_dir(directory).output().unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{notes}");
    notes
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// `--last` orders no sampling, and its files leave idle waits out unless they are asked for.
#[test]
fn command_saves_the_past() {
    let collector = with_container(Collector::start(BINARY).unwrap());
    let directory = TempDir::new().unwrap();
    let run = |words: &str| capture_command(&collector, directory.path(), words);
    let (order, notes) = std::thread::scope(|scope| {
        let command =
            scope.spawn(|| run("-n shop --last 1m --ago 20s --format json --name {event}"));
        let order = next_order(&collector);
        deliver(&collector, delivery(&order.capture_id));
        (order, command.join().unwrap())
    });
    let times = [order.duration_nanos, order.last_nanos, order.ago_nanos];
    assert_eq!(times.map(|nanos| nanos / MILLI), [0, 60_000, 20_000]);
    assert!(notes.contains("cpu, offcpu for 60s that ended 20s earlier in 1 container"), "{notes}");
    assert!(notes.contains("--idle keeps them"), "{notes}");
    let capture = Capture(order.capture_id).get(&collector);
    let time = |field: &str| capture[field].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert_eq!(time("deadline").duration_since(time("created")).as_secs(), 30);

    let id = capture["id"].as_str().unwrap();
    run(&format!("get {id} --idle --format json,trace --name {{event}} --tag all"));
    let total = |name| read_json(&directory.path().join(name))["total"].as_u64().unwrap() / MILLI;
    assert_eq!(total("offcpu_all.json") - total("offcpu.json"), 150 * 60_000);
    let trace = read_json(&directory.path().join("timeline_all.trace.json"));
    let slices = trace["traceEvents"].as_array().unwrap().iter();
    let spikes = slices.filter(|slice| slice["name"] == "rebuild_index");
    let spikes = Value::from_iter(spikes.map(|slice| json!([slice["ts"], slice["dur"]])));
    assert_eq!(spikes, json!([[5_000_000, 300_000], [25_000_000, 300_000], [45_000_000, 300_000]]));

    run(&format!("get {id} --from 25s --to 25.3s --only-new --format folded --name {{event}}"));
    let new = fs::read_to_string(directory.path().join("cpu_25s-25.3s-new.folded")).unwrap();
    assert_eq!(new.lines().count(), 3, "{new}");
    assert!(new.lines().all(|line| line.contains("rebuild_index")), "{new}");
}

/// A timeline outlasts a crash, gives the profile of any patch, and passes the store's own check.
#[test]
fn timeline_is_kept_and_cut() {
    let (mut collector, capture) = finished_capture();
    collector.kill().and_then(|()| collector.restart()).unwrap();
    let millis = |parameters| capture.total(&collector, parameters).as_millis();
    assert_eq!(millis("&patch_from=25s&patch_to=25.3s"), 1200);
    assert_eq!(millis("&wait=lock"), 80_000);
    assert_eq!(millis("&wait=lock&patch_from=31.5"), 20_000);
    assert_eq!(
        millis("&event=offcpu&patch_to=1s&idle=true") - millis("&event=offcpu&patch_to=1s"),
        150_000
    );
    let graph = format!("capture/flamegraph?id={}", capture.0);
    let waits = ok(http(&collector, &format!("{graph}&event=offcpu"), None));
    assert!(
        waits["warnings"][0].as_str().unwrap().starts_with("idle waits are left out: 9000.0 s")
    );
    for (parameters, remedy) in [
        ("patch_from=61s", "choose an earlier patch"),
        ("patch_from=2s&patch_to=1s", "swap its ends"),
        ("patch_to=0", "later than 0"),
        ("only_new=true", "choose a shorter patch"),
        ("wait=nap", "use throttled"),
        ("patch_to=1s&event=alloc", "use cpu, offcpu or wall"),
    ] {
        let (_, answer) = http(&collector, &format!("{graph}&{parameters}"), None);
        assert!(answer["error"].to_string().contains(remedy), "{parameters}: {answer}");
    }
    collector.terminate().unwrap();
    let mut verify = std::process::Command::new(BINARY);
    verify.args(["store", "verify", "--data-dir"]).arg(collector.data_dir());
    pilotlight_rig::output_of(&mut verify).unwrap();
}

/// `patch.spec.ts` finds the spike and the lock of [`known_timeline`], on the page and in a report.
#[test]
fn page_and_report_show_the_time_inside_a_capture() -> anyhow::Result<()> {
    let (collector, capture) = finished_capture();
    let directory = TempDir::new()?;
    capture_command(&collector, directory.path(), &format!("get {} --name {{event}}", capture.0));
    let kill =
        format!("{:016x}", pilotlight_proto::capture::id(Timestamp::now().as_millisecond(), 0));
    let killed = Container { namespace: "shop".into(), name: "web".into(), ..Container::default() };
    let mut last_profiles = Delivery { killed: Some(killed), ..delivery(&kill) };
    last_profiles.profiles.truncate(1);
    deliver(&collector, last_profiles);
    let labels = [("namespace", "shop"), ("container", "web")];
    crate::batches::store(&collector, &crate::batches::block(&labels, &[("web;main", 100)]));
    let mut project = playwright("patch")?;
    run(project
        .env("PILOTLIGHT_COLLECTOR", collector.url())
        .env("CAPTURE", &capture.0)
        .env("KILL", kill)
        .env("REPORT", directory.path().join("cpu.html")))
}
