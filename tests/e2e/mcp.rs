//! The official MCP client against a real collector, over HTTP and through `pilotlight mcp`.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::{Frame, FrameKind, StackId};
use pilotlight_rig::workloads::sources;
use pilotlight_rig::{Collector, GitServer, mcp, output_of};
use serde_json::{Value, json};

use crate::access::secrets::{Secrets, token};
use crate::batches::{BINARY, store};
use crate::kills::{lately, store_known_kill};
use crate::regressions::{SLOWER, USUAL, judged, rollout};

const PRICE: &str = "def price(item):\n    base = item.base\n    return sum(rates(base))\n";

/// Stores a rollout of `till/pay` in which the third line of `price` has got slower.
fn store_rollout(collector: &Collector, server: &GitServer) {
    let repository = server.create("pay").unwrap();
    let hash = repository.commit([("pay.py", PRICE)]).unwrap();
    let time = Timestamp::now() - SignedDuration::from_mins(3);
    let mut block = rollout("pay", time, "cpu", [USUAL, SLOWER]);
    let frame = |(function, line)| {
        let (kind, file) = (FrameKind::Python, "/app/pay.py");
        Frame { function, file, line, start_line: 1, kind, ..Frame::default() }
    };
    let stacks = ["parse", "price", "collect"].map(|leaf| {
        let frames = [("handle", 2), (leaf, 3)].map(frame);
        frames.iter().fold(StackId::ROOT, |parent, frame| block.stacks.push_frame(parent, frame))
    });
    for slice in &mut block.slices {
        slice.samples.iter_mut().zip(stacks).for_each(|(sample, stack)| sample.stack = stack);
        slice.series.labels.insert("git_repository".into(), repository.url.clone());
        slice.series.labels.insert("git_revision".into(), hash.clone());
    }
    store(collector, &block);
    judged(collector, 1);
}

/// What `ask_mcp.py` prints.
fn ask(server: &[&str], calls: &Value) -> Value {
    let mut client = Command::new(mcp::PYTHON);
    client.arg(sources().join("ask_mcp.py")).args(server);
    client.env("PYTHONPATH", mcp::client().unwrap()).env("CALLS", calls.to_string());
    serde_json::from_str(&output_of(&mut client).unwrap()).unwrap()
}

/// From "what got slower?" to the function and its line, and one short answer of every other tool.
#[test]
fn official_client_finds_the_line_that_got_slower() {
    let (server, secrets) = (GitServer::start().unwrap(), Secrets::for_each_role());
    let hosts = ["--source-hosts", &server.url()];
    let mut collector = Collector::start_with(BINARY, &hosts).unwrap();
    store_rollout(&collector, &server);
    store_known_kill(&collector, lately());
    collector.terminate().unwrap();
    collector.restart_with(&[hosts[0], hosts[1], "--token-dir", &secrets.path("")]).unwrap();

    let [old, new] = [1, 2].map(|tag| format!(r#"cpu{{image="pay:{tag}"}}"#));
    let expected = [
        ("overview", json!({}), "till/pay"),
        ("top", json!({"query": new, "own": true, "limit": 1}), "parse"),
        ("compare", json!({"query": new, "base_query": old}), "regression: price +10.0 points"),
        ("oom_kills", json!({"namespace": "shop"}), "remember"),
        ("oom_kills", json!({"namespace": "till"}), "No OOM kill"),
        ("advice", json!({}), "No findings in 3 workloads"),
        ("costs", json!({"by": ["namespace"]}), "till"),
        ("function", json!({"name": "prise"}), r#"did you mean "price"?"#),
        ("top", json!({"selector": "cpu"}), "has no argument selector"),
    ];
    let calls =
        Value::from_iter(expected.iter().map(|(name, arguments, _)| json!([name, arguments])));
    let (url, file) = (collector.url(), secrets.path("read"));
    let over_stdio = ["--", BINARY, "mcp", "--collector", &url, "--token-file", &file];
    for server in [&[&*format!("{url}/mcp"), &token("read")][..], &over_stdio] {
        let told = ask(server, &calls);
        let tools = told["tools"].as_array().unwrap();
        assert!(
            tools.len() == 8
                && tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true)
        );
        let text = |answer: &Value| answer["text"].as_str().unwrap().to_owned();
        let texts = Vec::from_iter(told["answers"].as_array().unwrap().iter().map(text));
        eprintln!("{}", texts.join("\n----\n"));
        assert!(texts[0].contains("regression: price +10.0 points") && texts[0].contains("$7.79"));
        let first_line = texts[1].lines().skip_while(|line| !line.ends_with("SOURCE")).nth(1);
        assert!(first_line.unwrap().ends_with(" 3  return sum(rates(base))"), "{}", texts[1]);
        for (number, (name, _, wanted)) in (2..).zip(&expected) {
            let text = &texts[number];
            assert!(text.contains(wanted) && text.len() < 2000, "{name}: {text}");
            assert_eq!(told["answers"][number]["failed"], number >= 9, "{name}");
        }
    }

    let file = secrets.path("push");
    let refused =
        ask(&["--", BINARY, "mcp", "--collector", &url, "--token-file", &file], &json!([]));
    let answer = &refused["answers"][0];
    assert!(
        answer["failed"] == true && answer["text"].as_str().unwrap().contains("refused the token")
    );
}
