//! The web page, in Chromium, on a real collector.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use pilotlight_client::connection;
use pilotlight_profile::{
    Block, Completeness, ContainerCounters, Frame, FrameKind, ProfileType, Sample, Series, Slice,
    StackId, reasons,
};
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::agent_service_client::AgentServiceClient;
use pilotlight_proto::v1::ingest_service_client::IngestServiceClient;
use pilotlight_proto::v1::{AgentMessage, Hello, NodeReport, Target, ack};
use pilotlight_rig::Collector;

use crate::access::secrets::{Secrets, token};
use crate::access::ui::Ui;
use crate::batches::{batch, store};
use crate::known_waits::held_back;
use crate::regressions::{SLOWER, USUAL, rollout};

const SECOND: u64 = 1_000_000_000;
const SAMPLES_PER_SECOND: u64 = 100;
const ODD_CONTAINER: &str = r#"</script>"it's"\{}"#;
const ODD_IMAGE: &str = "<module>\u{202e}שלום";

/// The tests in collector/ui/e2e read the values of [`known_stacks`] off the page.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn page_shows_what_the_collector_was_sent() -> Result<()> {
    let collector = Collector::start(env!("CARGO_BIN_EXE_pilotlight"))?;
    let secrets = Secrets::for_each_role();
    let guarded = secrets.collector(&[]);
    for collector in [&collector, &guarded] {
        let address = collector.url().parse::<connection::Collector>()?;
        let connection = address.with_token_file(secrets.path("push").into()).connect().await?;
        // Before every range that the tests look at, and in the period before the last hour.
        let earlier = Timestamp::now() - SignedDuration::from_mins(100);
        for block in [known_stacks(), rollout("pay", earlier, "cpu", [USUAL, SLOWER])] {
            let ack = IngestServiceClient::new(connection.clone())
                .push(batch(&block))
                .await?
                .into_inner();
            assert_eq!(ack.outcome(), ack::Outcome::Stored, "{}", ack.message);
        }
    }
    let address = guarded.url().parse::<connection::Collector>()?;
    let connection = address.with_token_file(secrets.path("agent").into()).connect().await?;
    let hello = Hello { node: "node-1".into(), version: "0.1.0".into() };
    let heartbeats = stream::repeat(Kind::Report(known_targets())).then(|kind| async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        kind
    });
    let kinds = stream::iter([Kind::Hello(hello), Kind::Report(known_targets())]).chain(heartbeats);
    let messages = kinds.map(|kind| AgentMessage { kind: Some(kind) });
    let _attached = AgentServiceClient::new(connection).attach(messages).await?;
    let relay = Ui::start(&mut guarded.client(&["ui", "--token-file", &secrets.path("read")]));

    run(playwright("page")?
        .env("PILOTLIGHT_COLLECTOR", collector.url())
        .env("COLLECTOR_BINARY", env!("CARGO_BIN_EXE_pilotlight"))
        .env("GUARDED_COLLECTOR", guarded.url())
        .env("READ_TOKEN", token("read"))
        .env("AGENT_TOKEN", token("agent"))
        .env("UI_LINK", &relay.url))
}

/// `waits.spec.ts` reads the values of [`held_back`] off the page.
#[test]
fn page_shows_waits_and_throttling() -> Result<()> {
    let collector = Collector::start(env!("CARGO_BIN_EXE_pilotlight"))?;
    let end = Timestamp::now().as_second() / 10 * 10 - 60;
    store(&collector, &held_back(end - 600..end));
    run(playwright("waits")?.env("PILOTLIGHT_COLLECTOR", collector.url()))
}

/// The command that runs one project of collector/ui/playwright.config.ts.
pub(crate) fn playwright(project: &str) -> Result<Command> {
    let ui = Path::new(env!("CARGO_MANIFEST_DIR")).join("../collector/ui");
    if !ui.join("node_modules/@playwright/test").exists() {
        run(Command::new("npm").args(["ci", "--include=dev"]).current_dir(&ui))?;
    }
    let mut npm = Command::new("npm");
    npm.args(["run", "e2e", "--", "--project", project]).current_dir(ui);
    Ok(npm)
}

/// A container that loses samples, one with a hostile name, and a component that cannot be scraped.
fn known_targets() -> NodeReport {
    let target = |labels: &[(&str, &str)], id: &str, completeness: Completeness| Target {
        files_at_fault: Vec::new(),
        labels: labels.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        container_id: id.into(),
        completeness: Some(completeness.into()),
    };
    let web = [("namespace", "shop"), ("workload", "web"), ("pod", "web-2"), ("container", "app")];
    let etcd = [("namespace", "kube-system"), ("component", "etcd"), ("source", "scrape")];
    let lost = [(reasons::UNREACHABLE.name.into(), 1)].into();
    let targets = vec![
        target(&web, "c1", quarter_lost()),
        target(&[("container", ODD_CONTAINER)], "c2", Completeness::default()),
        target(&etcd, "", Completeness { lost, ..Completeness::default() }),
    ];
    NodeReport { targets, ..NodeReport::default() }
}

fn quarter_lost() -> Completeness {
    Completeness {
        accounted_nanos: 40 * SECOND,
        sampled_nanos: 30 * SECOND,
        samples: 30 * SAMPLES_PER_SECOND,
        lost: [(reasons::RING_FULL.name.into(), 10 * SAMPLES_PER_SECOND)].into(),
        ..Completeness::default()
    }
}

/// 90 s of CPU time a minute ago, 15 s more of an older image 25 minutes ago, 1 s that is 90 minutes
/// old, a `wall` profile with more nodes than a graph is sent with, and two of `offcpu` with cut stacks.
/// Each was recorded for 10 s.
fn known_stacks() -> Block {
    let pod = |name, image| {
        [
            ("namespace", "shop"),
            ("workload", "web"),
            ("pod", name),
            ("container", "app"),
            ("image", image),
        ]
    };
    let deep = format!("deep;{}bottom", "descend;".repeat(9_998));
    let now = Timestamp::now();
    let ago = |minutes| now - SignedDuration::from_mins(minutes);
    let mut block = Block::default();
    add(&mut block, ago(25), &pod("web-1", "web:1"), &[("web;main;migrate", 15)]);
    let parsing = [("web;main;parse", 9), ("web;main;parse;parse", 27), ("web;main;render", 9)];
    add(&mut block, ago(1), &pod("web-1", "web:2"), &parsing);
    add(&mut block, ago(1), &[("unit", "deep.service")], &[(&deep, 4)]);
    add(&mut block, ago(1), &[], &[("sshd;main", 2)]);
    add(&mut block, ago(90), &[], &[("sshd;main", 1)]);
    let odd = "odd;</script><img src=x onerror=alert(1)>;\"double\" 'single' &lt;<module>;\u{202e}שלום עולם";
    add(&mut block, ago(1), &[("container", ODD_CONTAINER), ("image", ODD_IMAGE)], &[(odd, 9)]);

    let leaves = |group, count, seconds| {
        (0..count).map(move |n| (format!("wide;{group};{group}{n}"), seconds))
    };
    let wide: Vec<_> = leaves("big", 17_000, 2).chain(leaves("small", 2000, 1)).collect();
    let wide: Vec<_> = wide.iter().map(|(stack, seconds)| (&**stack, *seconds)).collect();
    add(&mut block, ago(1), &[], &wide).series.profile_type = ProfileType::named("wall");

    let cut = [("web;main;render", 27), ("web;[truncated];[libz.so+0x1a2b]", 3)];
    add(&mut block, ago(1), &pod("web-2", "web:2"), &cut).completeness = quarter_lost();

    for (unit, cut_seconds) in [("slight", 1), ("grave", 20)] {
        let stacks = [("app;main", 100 - cut_seconds), ("app;[truncated];parse", cut_seconds)];
        let slice = add(&mut block, ago(1), &[("unit", unit)], &stacks);
        slice.series.profile_type = ProfileType::named("offcpu");
        slice.completeness.samples = 100 * SAMPLES_PER_SECOND;
        slice.completeness.cut =
            [(reasons::NO_UNWIND_INFO.name.into(), cut_seconds * SAMPLES_PER_SECOND)].into();
    }
    block
}

/// Adds one series' folded stacks, each with its seconds of CPU time.
fn add<'a>(
    block: &'a mut Block,
    end: Timestamp,
    labels: &[(&str, &str)],
    stacks: &[(&str, u64)],
) -> &'a mut Slice {
    let samples = stacks.iter().map(|&(folded, seconds)| {
        let stack = folded.split(';').fold(StackId::ROOT, |callers, function| {
            let kind =
                if callers == StackId::ROOT { FrameKind::Process } else { FrameKind::Native };
            let (module, file, line) = match function {
                "parse" => ("libparse.so", "src/parse.c", 42),
                "[libz.so+0x1a2b]" => ("libz.so", "", 0),
                _ => ("", "", 0),
            };
            let build_id = if module == "libz.so" { "5eed" } else { "" };
            let frame = block.stacks.frame(&Frame {
                build_id,
                function,
                kind,
                module,
                file,
                line,
                ..Frame::default()
            });
            block.stacks.push(callers, frame)
        });
        Sample::new(stack, seconds * SAMPLES_PER_SECOND, (seconds * SECOND).into())
    });
    let labels = labels.iter().chain(&[("node", "node-1"), ("source", "ebpf")]);
    let labels = labels.map(|&(name, value)| (name.into(), value.into())).collect();
    let slice = Slice {
        series: Series { profile_type: ProfileType::cpu(), labels },
        start: end - SignedDuration::from_secs(10),
        end,
        period: SECOND / SAMPLES_PER_SECOND,
        completeness: Completeness::default(),
        counters: ContainerCounters::new(),
        samples: samples.collect(),
    };
    let index = block.slices.len();
    block.slices.push(slice);
    &mut block.slices[index]
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
