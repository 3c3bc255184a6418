//! What an OOM kill keeps of a program that holds on to large blocks, with nothing set up.

use std::fs;

use pilotlight_rig::java::{classes_of, jdk};
use pilotlight_rig::workloads::compile_c;

use super::*;

const LIMIT_MEBIBYTES: u64 = 256;
/// More blocks than fit.
const ENDLESS: &str = "100000";

/// The function that keeps the blocks has more than the one that frees its own, and most of the limit.
/// The account names it.
#[track_caller]
fn assert_culprit(start: impl FnOnce(&Cluster) -> Container<'_>, least_share: f64) {
    let cluster = Cluster::start();
    let _agent = cluster.agent(&[]);
    start(&cluster).wait().unwrap();
    let id = cluster.finished_capture();
    let out = tempfile::tempdir().unwrap();
    let directory = out.path().to_str().unwrap();
    cluster.print(&["capture", "get", &id, "--format=folded", "--out-dir", directory]);
    let mut files = fs::read_dir(directory).unwrap().flatten().map(|file| file.path());
    let is_resident = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.contains("resident") && !name.contains("last_fault")
    };
    let held = MemoryProfile(fs::read_to_string(files.find(is_resident).unwrap()).unwrap());
    let [kept, freed, all] = ["remember", "churn", ""].map(|text| held.mebibytes(text));
    eprintln!("remember {kept:.0}, churn {freed:.0}, all {all:.0} MiB");
    assert!(kept > freed && kept >= least_share * LIMIT_MEBIBYTES as f64, "{}", held.0);
    held.assert_near("", LIMIT_MEBIBYTES as f64, 0.1);
    eprintln!("{}", cluster.print(&["capture", "explain", &id]));
    let account: serde_json::Value =
        serde_json::from_str(&cluster.print(&["capture", "explain", &id, "--json"])).unwrap();
    let culprit = account["culprit"].as_str().unwrap();
    // In Go, `remember` has a function of its own that makes the block.
    assert!(culprit.ends_with("remember") || culprit == "main.filled", "{account}");
}

fn native(program: &Path) {
    assert_culprit(|cluster| run_program(cluster, LIMIT_MEBIBYTES, program, &[ENDLESS]), 0.75);
}

fn script(interpreter: &Path, source: &str, least_share: f64) {
    let (home, source) = (interpreter.ancestors().nth(2).unwrap(), sources().join(source));
    let command = [interpreter.to_str().unwrap(), source.to_str().unwrap(), ENDLESS];
    assert_culprit(
        |cluster| run_as(cluster, "app", LIMIT_MEBIBYTES, &[home], &command),
        least_share,
    );
}

#[test]
fn c() {
    native(&compile_c("hold_c", "hold.c", &["-O1"]).unwrap());
}

#[test]
fn rust() {
    native(&build("hold_rs", &["rustc"], &["hold.rs"], &["-Copt-level=2"]).unwrap());
}

/// Its garbage is up to half of its heap.
#[test]
fn go() {
    let program = go_program();
    assert_culprit(|cluster| run_program(cluster, LIMIT_MEBIBYTES, &program, &[ENDLESS]), 0.4);
}

#[test]
fn python() {
    script(Path::new("/usr/bin/python3"), "hold.py", 0.75);
}

#[test]
fn node() {
    script(&node_program(), "hold.js", 0.6);
}

/// Its heap may grow past the limit, as when -Xmx is set too high.
#[test]
fn java() {
    let (home, classes) = (jdk(21).unwrap(), classes_of("Hold").unwrap());
    let java = home.join("bin/java");
    let classes_text = classes.to_str().unwrap();
    // Left to itself, G1 may let garbage fill as much as what is kept.
    let heap = ["-XX:+UseG1GC", "-Xmx1g", "-Xmn32m"];
    let command =
        [&[java.to_str().unwrap()], &heap[..], &["-cp", classes_text, "Hold", ENDLESS]].concat();
    assert_culprit(
        |cluster| run_as(cluster, "app", LIMIT_MEBIBYTES, &[&home, &classes], &command),
        0.4,
    );
}

/// A tmpfs has no page faults, and its writers are too small to have a page that is followed.
#[test]
fn shared_memory() {
    let cluster = Cluster::start();
    let _agent = cluster.agent(&[]);
    let fill = "while :; do head -c 2000000 /dev/zero >> /dev/shm/file; sleep 0.4; done";
    let _container = run_as(&cluster, "app", 48, &[], &["/usr/bin/dash", "-c", fill]);
    let json = cluster.print(&["capture", "explain", &cluster.finished_capture(), "--json"]);
    let account: serde_json::Value = serde_json::from_str(&json).unwrap();
    let largest = &account["kinds"][0];
    assert_eq!(largest["kind"], "shared", "{account}");
    assert!(largest["bytes"].as_f64().unwrap() > 36.0 * MIB, "{account}");
}
