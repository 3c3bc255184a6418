//! Captures of `leaks`, against the bytes that each program says it has kept.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Instant;

use pilotlight_rig::java::{async_profiler, classes_of, jdk};
use pilotlight_rig::wait_until;
use pilotlight_rig::workloads::compile_c;

use super::*;
use crate::recorded::BINARY;

const SECONDS: u64 = 8;

fn capture(cluster: &Cluster, pod: &str, out: &Path) -> Child {
    let duration = format!("{SECONDS}s");
    let mut command =
        cluster.collector.client(&["capture", "--pod", pod, "-e", "leaks", "-d", &duration]);
    command.args(["--format=folded", "--out-dir"]).arg(out);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The first number in the last whole line that a container has printed.
fn printed(container: &Container<'_>) -> f64 {
    let read = || {
        let output = container.output()?;
        let line = output.rsplit('\n').nth(1).unwrap_or_default();
        Ok(line.split(' ').next().and_then(|word| word.parse().ok()))
    };
    wait_for("its figure", read).unwrap()
}

/// Waits for a capture, and gives what it found, with its notes.
fn results(client: Child, out: &Path) -> (MemoryProfile, String) {
    let output = client.wait_with_output().unwrap();
    let notes = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    eprintln!("{notes}");
    assert!(output.status.success());
    let files = fs::read_dir(out).unwrap().flatten().map(|file| file.path());
    let folded = files.filter(|path| path.to_str().unwrap().contains("/merged_leaks"));
    (MemoryProfile(folded.map(|path| fs::read_to_string(path).unwrap()).collect()), notes)
}

/// The MiB that a container keeps in the time of a capture, at its pace since it had `before`.
fn kept_since(container: &Container<'_>, before: f64, began: Instant) -> f64 {
    (printed(container) - before) / MIB * SECONDS as f64 / began.elapsed().as_secs_f64()
}

fn start<'a>(cluster: &'a Cluster, pod: &str, mounts: &[&Path], command: &[&str]) -> Container<'a> {
    let container = run_as(cluster, pod, 1024, mounts, command);
    printed(&container);
    wait_until("its target", || Ok(cluster.print(&["targets"]).contains(pod))).unwrap();
    container
}

/// Runs `command` with `1` and with `0` in place of `KEEPS`. Only the first has anything, and nearly
/// all of that is under `remember`.
#[track_caller]
fn assert_leak(mounts: &[&Path], command: &[&str]) {
    let cluster = Cluster::start();
    let _agent = cluster.agent(&["--async-profiler", async_profiler().unwrap().to_str().unwrap()]);
    let pods = [("leaking", "1"), ("sound", "0")];
    let [leaking, _sound] = &pods.map(|(pod, keeps)| {
        let command =
            Vec::from_iter(command.iter().map(|&it| if it == "KEEPS" { keeps } else { it }));
        start(&cluster, pod, mounts, &command)
    });
    let (before, began) = (printed(leaking), Instant::now());
    let clients = pods.map(|(pod, _)| {
        let out = tempfile::tempdir().unwrap();
        (capture(&cluster, pod, out.path()), out)
    });
    let [(held, _), (none, notes)] = clients.map(|(client, out)| results(client, out.path()));
    held.assert_near("remember", kept_since(leaking, before, began), 0.25);
    assert!(held.mebibytes("remember") > 0.9 * held.mebibytes(""), "{}", held.0);
    assert!(none.0.is_empty() && notes.contains("nothing was found"), "{}", none.0);
}

fn assert_native(program: &Path, library: &str) {
    let preload = format!("LD_PRELOAD={library}");
    assert_leak(
        &[program.parent().unwrap()],
        &[&preload, program.to_str().unwrap(), "KEEPS", "5000"],
    );
}

fn c_program() -> PathBuf {
    compile_c("drip_c", "drip.c", &["-O1"]).unwrap()
}

fn cpp_program() -> PathBuf {
    build("drip_cc", &["g++"], &["drip.cc"], &["-O1"]).unwrap()
}

#[test]
fn c_under_glibc() {
    assert_native(&c_program(), "");
}

#[test]
fn c_under_musl() {
    assert_native(
        &build("drip_musl", &["musl-gcc"], &["drip.c"], &["-O1", "-static"]).unwrap(),
        "",
    );
}

#[test]
fn rust_under_jemalloc() {
    assert_native(
        &build("drip_rs", &["rustc"], &["drip.rs"], &["-Copt-level=2"]).unwrap(),
        "libjemalloc.so.2",
    );
}

#[test]
fn cpp_under_tcmalloc() {
    assert_native(&cpp_program(), "libtcmalloc_minimal.so.4");
}

#[test]
fn cpp_under_mimalloc() {
    assert_native(&cpp_program(), "libmimalloc.so.2");
}

/// Debian's build has its allocator inlined all over.
#[test]
fn python() {
    assert_leak(&[], &["/usr/bin/python3", sources().join("drip.py").to_str().unwrap(), "KEEPS"]);
}

#[test]
fn node() {
    let (node, source) = (node_program(), sources().join("drip.js"));
    assert_leak(
        &[node.ancestors().nth(2).unwrap()],
        &[node.to_str().unwrap(), source.to_str().unwrap(), "KEEPS"],
    );
}

#[test]
fn java() {
    let (home, classes) = (jdk(21).unwrap(), classes_of("Drip").unwrap());
    let java = home.join("bin/java");
    assert_leak(
        &[&home, &classes],
        &[java.to_str().unwrap(), "-cp", classes.to_str().unwrap(), "Drip", "KEEPS"],
    );
}

/// A buffer from before the capture counts for what it has grown by.
#[test]
fn resized_buffer_is_held() {
    let cluster = Cluster::start();
    let _agent = cluster.agent(&[]);
    let (program, out) =
        (compile_c("append", "append.c", &["-O1"]).unwrap(), tempfile::tempdir().unwrap());
    let container =
        start(&cluster, "app", &[program.parent().unwrap()], &[program.to_str().unwrap()]);
    let (before, began) = (printed(&container), Instant::now());
    let (held, _) = results(capture(&cluster, "app", out.path()), out.path());
    held.assert_near("remember", kept_since(&container, before, began), 0.25);
}

/// Whether a process's copy of the code of some files differs from them, as it does at a breakpoint.
fn is_probed(pid: u32, name: &str) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let has_code =
        |line: &&str| line.contains("r-xp") && line.rsplit('/').next().unwrap().contains(name);
    maps.lines().filter(has_code).any(|code| differs(pid, code))
}

fn differs(pid: u32, code: &str) -> bool {
    let words = Vec::from_iter(code.split([' ', '-']).filter(|word| !word.is_empty()));
    let [start, end, offset] = [0, 1, 4].map(|at| u64::from_str_radix(words[at], 16).unwrap());
    let read = |path: String, at: u64| {
        let mut bytes = vec![0; (end - start) as usize];
        std::os::unix::fs::FileExt::read_exact_at(&fs::File::open(path).unwrap(), &mut bytes, at)
            .unwrap();
        bytes
    };
    read(format!("/proc/{pid}/mem"), start)
        != read(format!("/proc/{pid}/map_files/{start:x}-{end:x}"), offset)
}

/// An agent that is killed in mid-capture leaves no probe in a program, and no open inspector in Node.
#[test]
fn killed_agent_leaves_nothing() {
    let cluster = Cluster::start();
    let mut agent = cluster.agent(&[]);
    let (node, source, out) =
        (node_program(), sources().join("drip.js"), tempfile::tempdir().unwrap());
    let command = [node.to_str().unwrap(), source.to_str().unwrap(), "0"];
    let container = start(&cluster, "app", &[node.ancestors().nth(2).unwrap()], &command);
    let pid = container.cgroup().pids().unwrap()[0];
    // Port 9229, in the state of listening.
    let is_open = || {
        fs::read_to_string(format!("/proc/{pid}/net/tcp"))
            .unwrap()
            .contains(":240D 00000000:0000 0A")
    };
    let mut client = capture(&cluster, "app", out.path());
    wait_until("the inspector", || Ok(is_open())).unwrap();
    // V8's sampler is probed once the inspector has been told to close by itself.
    wait_until("the probe on the sampler", || Ok(is_probed(pid, "node"))).unwrap();
    agent.kill().unwrap();
    client.kill().and_then(|()| client.wait()).unwrap();
    wait_until("both to go", || {
        Ok(!is_open() && !is_probed(pid, "node") && !is_probed(pid, "libc.so"))
    })
    .unwrap();
    let lines = container.output().unwrap().len();
    wait_until("it to go on", || Ok(container.output()?.len() > lines)).unwrap();
}

/// A command's leaks are those that it held when the time was up, although it is then ended.
#[test]
fn recording_ends_before_its_command() {
    let out = tempfile::tempdir().unwrap();
    let mut record = Command::new(BINARY);
    record
        .args(["record", "-e", "leaks", "-d", "8s", "--format=folded", "-o"])
        .arg(out.path().join("out"));
    let output = output_of(record.arg("--").arg(c_program()).args(["1", "5000"])).unwrap();
    let kept: f64 = output.rsplit('\n').nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    let held = MemoryProfile(fs::read_to_string(out.path().join("out")).unwrap());
    held.assert_near(";main;remember", kept / MIB, 0.25);
    // The first window opens before the kernel has any of its unwind tables.
    assert!(held.mebibytes("[truncated]") < 0.01 * held.mebibytes(""), "{}", held.0);
}
