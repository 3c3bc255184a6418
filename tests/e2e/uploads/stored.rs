//! Frames that were stored in every form, and the ways in which their debug files come and go.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_profile::{Frame, StackId};
use pilotlight_rig::{Collector, Postgres, S3, output_of, wait_until};
use serde_json::Value;

use super::{Build, assert_stored, json, only_stack, upload};
use crate::batches::{BINARY, PERIOD, store};
use crate::recorded::Running;

fn expected(build: &Build) -> Vec<String> {
    let code = build.function("hash_rows");
    let frames = build.witness(code.start.midpoint(code.end));
    assert!(frames[0].starts_with("hash_rows ") && frames[1].starts_with("mix "), "{frames:?}");
    frames
}

fn verify(collector: &Collector) -> Value {
    let mut command = collector.client(&["store", "verify", "--format", "json"]);
    let output = command.env("PILOTLIGHT_DATA_DIR", collector.data_dir()).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

/// A debug file has no code, and its offsets are not its program's. Its addresses are.
#[test]
fn every_layout_is_named_as_addr2line_does() {
    let collector = Collector::start(BINARY).unwrap();
    let layouts = [
        "-pie",
        "-no-pie",
        "-shared -fPIC",
        "-fuse-ld=gold -no-pie -gdwarf-4",
        "-gz=zlib -Wl,-Ttext=0x123450",
    ];
    for (number, flags) in layouts.into_iter().enumerate() {
        let (build, workload) = (Build::new(flags), number.to_string());
        store(&collector, &build.block(Timestamp::now(), &workload, 1));
        assert_stored(&collector, build.path("app.debug"));
        assert_eq!(only_stack(&collector, &workload), expected(&build), "{flags}");
    }
}

/// Compacted blocks are named too, for a profile, a function's timeline and a comparison.
#[test]
fn compacted_blocks_are_named() {
    let (collector, build) = (Collector::start(BINARY).unwrap(), Build::new(""));
    let old = Timestamp::now() - Duration::from_secs(10 * 86_400);
    store(&collector, &build.block(old, "web", 7));
    wait_until("the hourly tier", || Ok(verify(&collector)["tiers"][3]["samples"] == 7)).unwrap();
    store(&collector, &build.block(Timestamp::now(), "web", 3));
    store(&collector, &Build::new("-no-pie").block(Timestamp::now(), "cart", 30));

    let missing = json(&collector, &["symbols", "missing", "--from", "30d", "-n", "shop"]);
    let file = &missing["files"][1];
    assert_eq!(missing["files"][0]["workloads"][0], "shop/cart", "{missing}");
    assert_eq!(
        (&file["build_id"], &file["workloads"][0]),
        (&build.id().into(), &"shop/web".into())
    );
    assert_eq!(file["self_value"], (10 * PERIOD) as f64);
    let table = output_of(&mut collector.client(&["symbols", "missing", "--from", "30d"])).unwrap();
    assert!(table.lines().nth(2).is_some_and(|row| row.contains("25.0%")), "{table}");

    assert_stored(&collector, build.path("app.debug"));
    assert_eq!(only_stack(&collector, "web"), expected(&build));
    let (_, body) = collector.get("/api/v1/timeline?query=cpu&from=30d&function=mix").unwrap();
    let timeline: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(timeline["lines"][0]["total"], 10 * PERIOD, "{body:.600}");
    let (_, body) = collector.get("/api/v1/overview?from=30d").unwrap();
    let rows = serde_json::from_str::<Value>(&body).unwrap()["functions"].take();
    assert!(rows[1]["name"] == "mix" && rows[1]["self"] == 10 * PERIOD, "{rows}");
    let sides = [r#"cpu{workload="cart"}"#, r#"cpu{workload="web"}"#];
    let mut compare = collector.client(&["diff", "--from", "30d", "--format", "svg"]);
    let compared = output_of(compare.args(sides)).unwrap();
    assert!(compared.contains("<title>mix"), "{compared}");
    let missing = json(&collector, &["symbols", "missing", "--from", "30d"]);
    assert_eq!(missing["files"].as_array().unwrap().len(), 1, "{missing}");
}

/// Earlier agents kept only the start of a function, or a bare offset. Neither has a line.
#[test]
fn frame_without_its_instruction_gets_no_line() {
    let (collector, build) = (Collector::start(BINARY).unwrap(), Build::new(""));
    assert_stored(&collector, build.path("full"));
    let start = build.function("hash_rows").start;
    let inside = format!("[app+{:#x}] :0", start + 9);
    for (workload, address, name) in [("a", start, "hash_rows :0"), ("b", start + 9, &inside)] {
        let mut block = build.block(Timestamp::now(), workload, 1);
        let (function, build_id) = (&format!("[app+{address:#x}]"), &build.id());
        let frame = Frame { function, build_id, address, module: "app", ..Frame::default() };
        block.slices[0].samples[0].stack = block.stacks.push_frame(StackId::ROOT, &frame);
        store(&collector, &block);
        assert_eq!(only_stack(&collector, workload), [name]);
    }
}

/// Collectors that share a store share its files. A better one replaces a poorer, and only so.
#[test]
fn better_file_replaces_a_poorer_one_on_every_collector() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let [one, other] =
        [(); 2].map(|()| Collector::start_shared(BINARY, &postgres, &s3, &[]).unwrap());
    let build = Build::new("");
    // Large enough to be stored in several parts.
    build.run(
        "objcopy --strip-debug full names; head -c 12000000 /dev/zero > filler
         objcopy --add-section .filler=filler app.debug",
    );
    store(&one, &build.block(Timestamp::now(), "web", 1));
    assert_stored(&one, build.path("names"));
    assert_eq!(only_stack(&other, "web"), ["hash_rows :0"]);
    assert_stored(&one, build.path("app.debug"));
    assert_eq!(only_stack(&other, "web"), expected(&build));

    let (succeeded, said) = upload(&other, &[build.path("names"), build.path("full")]);
    assert!(succeeded && said.lines().all(|line| line.starts_with("known")), "{said}");
    let report = verify(&one);
    let bytes = std::fs::metadata(build.path("app.debug")).unwrap().len();
    assert_eq!(report["tiers"][7]["bytes"], bytes, "{report}");
    assert_eq!((&report["problems"][0], &report["orphans"]["objects"]), (&Value::Null, &0.into()));
}

/// A stored file that has rotted is named by `verify` and by queries, and can be uploaded again.
#[test]
fn rotten_file_is_reported_and_replaced() {
    let (collector, build) = (Collector::start(BINARY).unwrap(), Build::new(""));
    store(&collector, &build.block(Timestamp::now(), "web", 1));
    assert_stored(&collector, build.path("app.debug"));
    let folder = collector.data_dir().join("objects/symbols");
    build.run(&format!("echo rot | dd of=$(ls -d {folder:?}/*) seek=4 conv=notrunc"));
    let problem = verify(&collector)["problems"][0].to_string();
    assert!(problem.contains(&build.id()) && problem.contains("checksum"), "{problem}");
    let said = String::from_utf8(collector.client(&["query"]).output().unwrap().stderr).unwrap();
    assert!(said.contains("app lacks names"), "{said}");
    assert_stored(&collector, build.path("app.debug"));
    assert_eq!(only_stack(&collector, "web"), expected(&build));
    wait_until("the old object to go", || Ok(std::fs::read_dir(&folder)?.count() == 1)).unwrap();
}

/// A sound file with the right build ID may still be the wrong one.
#[test]
fn wrong_file_can_be_replaced() {
    let (collector, build) = (Collector::start(BINARY).unwrap(), Build::new(""));
    store(&collector, &build.block(Timestamp::now(), "web", 1));
    build.run("sed s/hash_rows/hash_ROWS/g app.debug > wrong");
    assert_stored(&collector, build.path("wrong"));
    assert!(only_stack(&collector, "web")[0].starts_with("hash_ROWS"));
    let (succeeded, said) =
        upload(&collector, &["--replace".into(), build.path("app.debug"), build.path("app")]);
    assert!(succeeded && said.starts_with("stored"), "{said}");
    assert_eq!(only_stack(&collector, "web"), expected(&build));
}

/// Debug files keep to their quarter of the store, and the one that is unused for longest goes.
#[test]
fn files_keep_to_their_share() {
    let collector = Collector::start_with(BINARY, &["--max-size", "16MiB"]).unwrap();
    let builds = [Build::new("-pie"), Build::new("-no-pie")];
    for (build, workload) in builds.iter().zip(["old", "new"]) {
        build.run("head -c 3000000 /dev/zero > filler; objcopy --add-section .filler=filler full");
        store(&collector, &build.block(Timestamp::now(), workload, 1));
        assert_stored(&collector, build.path("full"));
    }
    let deleted = format!("deleted the debug file of {}", builds[0].id());
    wait_until("a deletion", || Ok(collector.stderr().contains(&deleted))).unwrap();
    assert!(only_stack(&collector, "old")[0].starts_with("[app+0x"));
    assert_eq!(only_stack(&collector, "new"), expected(&builds[1]));

    builds[0].run("objcopy --add-section .more=filler full");
    let (succeeded, said) = upload(&collector, &[builds[0].path("full")]);
    assert!(!succeeded && said.contains("full: it is over the limit of 4.0 MiB"), "{said}");
}

/// The collector asks the servers that it is given, and does not believe a file of another build.
#[test]
fn debuginfod_names_what_was_stored() {
    let (build, other) = (Build::new("-pie"), Build::new("-no-pie"));
    for id in [build.id(), other.id()] {
        build.run(&format!("mkdir -p buildid/{id}; cp app.debug buildid/{id}/debuginfo"));
    }
    let address = pilotlight_rig::free_address().unwrap().to_string();
    let mut server = Command::new("busybox");
    server.args(["httpd", "-f", "-p", &address, "-h"]).arg(build.path(""));
    let _server = Running(server.stdout(Stdio::null()).spawn().unwrap());
    wait_until("the server", || Ok(TcpStream::connect(&address).is_ok())).unwrap();

    let servers = format!("http://{address}/empty, http://{address}/");
    let collector = Collector::start_with(BINARY, &["--symbol-servers", &servers]).unwrap();
    store(&collector, &build.block(Timestamp::now(), "web", 1));
    store(&collector, &other.block(Timestamp::now(), "cart", 1));
    let said = String::from_utf8(collector.client(&["query"]).output().unwrap().stderr).unwrap();
    assert!(said.contains("debuginfod is being asked"), "{said}");
    let names = expected(&build);
    wait_until("names", || Ok(only_stack(&collector, "web") == names)).unwrap();
    wait_until("a refusal", || Ok(collector.stderr().contains("it is of another build"))).unwrap();
    assert!(only_stack(&collector, "cart")[0].starts_with("[app+0x"));
}
