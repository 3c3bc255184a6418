//! A stripped program under a real agent, whose debug file comes afterwards.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use pilotlight_profile::Block;
use pilotlight_rig::{Agent, Collector, wait_for, wait_until};

use super::{Build, assert_stored, download, frames, json, spelled};
use crate::access::request;
use crate::batches::BINARY;
use crate::cluster::Cluster;

/// The value of each sequence of the program's own frames. With a witness, it names the unnamed.
fn own_stacks(block: &Block, witness: Option<&Build>) -> BTreeMap<Vec<String>, u128> {
    let mut known = HashMap::new();
    let mut stacks = BTreeMap::new();
    for sample in &block.slices[0].samples {
        let mut stack = Vec::new();
        for frame in frames(block, sample.stack).iter().filter(|frame| frame.module == "app") {
            match witness.filter(|_| frame.function.starts_with('[')) {
                Some(build) => stack.extend_from_slice(
                    known.entry(frame.address).or_insert_with(|| build.witness(frame.address)),
                ),
                None => stack.push(spelled(frame)),
            }
        }
        // `_start` and the PLT have no DWARF.
        stack.retain(|frame| frame.contains("mostly_asleep.c"));
        *stacks.entry(stack).or_default() += sample.value;
    }
    stacks
}

/// The number of rows that the table of functions has for a name, and the profile's completeness.
fn table(collector: &Collector, name: &str) -> (usize, serde_json::Value) {
    let (_, body) = collector.get("/api/v1/functions?query=cpu").unwrap();
    let table: serde_json::Value = serde_json::from_str(&body).unwrap();
    let rows = table["functions"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["name"].as_str().unwrap().starts_with(name));
    (rows.count(), table["completeness"].clone())
}

/// The same query then has the names and lines that `addr2line` gives, with the same total. One copy
/// of the program is not stripped, and shares its rows. `PILOTLIGHT_TEST_SECONDS` makes it run longer.
#[test]
fn upload_names_what_an_agent_stored() {
    let build = Build::new("-static");
    build.run("mkdir whole; cp full whole/app");
    let mut cluster = Cluster::start();
    let agent = cluster.agent(&[]);
    let containers = [("stripped", "app"), ("whole", "whole/app")]
        .map(|(name, path)| cluster.node.container(name).run(build.path(path), &[]).unwrap());
    let started = Instant::now();
    let seconds = std::env::var("PILOTLIGHT_TEST_SECONDS").map_or(0, |text| text.parse().unwrap());
    std::thread::sleep(Duration::from_secs(seconds));
    wait_until("samples of both", || {
        let stacks = cluster.stacks();
        Ok(stacks.with("[app+0x").total() >= 40 && stacks.with(";hash_rows;mix").total() > 0)
    })
    .unwrap();
    drop(agent);
    drop(containers);
    let collector = &mut cluster.collector;
    // A restart ends the agent's stream, so nothing more can come.
    collector.terminate().unwrap();
    collector.restart().unwrap();

    let before = download(collector, "cpu");
    let total = collector.total("cpu").unwrap();
    let (unnamed_rows, completeness) = table(collector, "[app+0x");
    assert!(unnamed_rows >= 2 && completeness["named"].as_f64() < Some(0.9), "{completeness}");
    let missing = json(collector, &["symbols", "missing"]);
    assert_eq!(missing["files"][0]["build_id"], build.id(), "{missing}");

    assert_stored(collector, build.path("app.debug"));
    let expected = own_stacks(&before, Some(&build));
    assert!(expected.keys().flatten().any(|frame| frame.starts_with("mix ")), "{expected:?}");
    for _ in ["as it runs", "after a restart"] {
        assert_eq!(own_stacks(&download(collector, "cpu"), None), expected);
        assert_eq!(collector.total("cpu").unwrap(), total);
        for function in ["main", "work", "hash_rows", "mix", "add_rows"] {
            let (rows, completeness) = table(collector, function);
            assert_eq!(rows, 1, "{function}");
            assert!(completeness["named"].as_f64() > Some(0.97), "{completeness}");
        }
        let missing = json(collector, &["symbols", "missing"]);
        let mut files = missing["files"].as_array().unwrap().iter();
        // The entries of the PLT have no symbols in any file.
        let is_named = |file: &serde_json::Value| {
            file["name"] != "app" || file["total_value"].as_f64() < Some(total as f64 / 20.0)
        };
        assert!(files.all(is_named), "{missing}");
        collector.kill().unwrap();
        collector.restart().unwrap();
    }
    eprintln!("{total} ns in {} stacks, after {:?}", expected.len(), started.elapsed());
}

/// A capture is stored apart, and its profile, its timeline and a patch of that get the names too.
#[test]
fn upload_names_a_capture() {
    let build = Build::new("-static");
    let Cluster { node, collector } = &Cluster::start();
    let _agent = Agent::start(BINARY, &node.socket(), &collector.url(), &[]).unwrap();
    let pod = node.container("web").in_pod("shop", "web", "main");
    let _container = pod.run(build.path("app"), &[]).unwrap();
    let asked = serde_json::json!({"namespace": "shop", "duration": "2s", "frequency": 499});
    let id = wait_for("the collector to know the pod", || {
        let answer =
            request("POST", &(collector.url() + "/api/v1/captures")).json(&asked).send()?;
        Ok(answer.json::<serde_json::Value>()?["id"].as_str().map(str::to_owned))
    })
    .unwrap();
    let get = |route: &str| collector.get(&format!("/api/v1/capture{route}id={id}")).unwrap().1;
    wait_until("its end", || Ok(get("?").contains(r#""state":"finished""#))).unwrap();

    let routes = ["/flamegraph?", "/profile?format=folded&patch_to=1s&", "/timeline?", "/trace?"];
    for answer in routes.map(get) {
        assert!(answer.contains("[app+0x") && !answer.contains("hash_rows"), "{answer:.600}");
    }
    assert_stored(collector, build.path("app.debug"));
    for answer in routes.map(get) {
        assert!(answer.contains("hash_rows"), "{answer:.600}");
    }
}
