//! JVMs on a containerd, with an agent and a collector.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;
use std::process::Command;

use pilotlight_rig::{
    Agent, Collector, Container, ContainerSpec, Containerd, java, output_of, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::access::request;
use crate::batches::BINARY;

/// In every JVM's arguments.
pub(super) const SECRET: &str = "correct-horse";
pub(super) const TMPFS: &str = "--mount=type=tmpfs,src=tmpfs,dst=/tmp,options=rw";

/// A container that can run `Hot` on that JDK, alone in a pod called `name`.
pub(super) fn pod<'a>(node: &'a Containerd, name: &str, jdk: u32) -> ContainerSpec<'a> {
    let home = java::jdk(jdk).unwrap();
    let spec = node.container(name).in_pod("shop", name, "app").mount(&home);
    let spec = spec.image(&format!("localhost/java:{jdk}"));
    java::image_files(&home).unwrap().into_iter().fold(spec, ContainerSpec::file)
}

/// Runs `Hot` as that user.
pub(super) fn run_hot<'a>(
    spec: ContainerSpec<'a>,
    jdk: u32,
    user: u32,
    options: &[&str],
) -> Jvm<'a> {
    let (java, classes) = (java::jdk(jdk).unwrap().join("bin/java"), java::classes().unwrap());
    let ids = [format!("--reuid={user}"), format!("--regid={}", user * 2)];
    let password = format!("-Dpassword={SECRET}");
    let start = [&ids[0], &ids[1], "--clear-groups", java.to_str().unwrap(), "-Xmx64m", &password];
    let arguments = [&start, options, &["-cp", classes.to_str().unwrap(), "Hot"]].concat();
    Jvm(spec.run("/usr/bin/setpriv", &arguments).unwrap())
}

/// A container whose first process is a JVM, or stands in for one.
pub(super) struct Jvm<'a>(pub(super) Container<'a>);

impl Jvm<'_> {
    pub(super) fn wait_until_ready(&self) {
        wait_until("the JVM to start", || {
            assert!(!self.0.cgroup().is_empty()?, "{}", self.0.output()?);
            Ok(self.0.output()?.contains("ready"))
        })
        .unwrap();
        // The image's /tmp is root's alone, and runc gives a tmpfs the same mode. It may be read-only.
        _ = fs::set_permissions(self.proc("root/tmp"), fs::Permissions::from_mode(0o1777));
    }

    pub(super) fn pid(&self) -> String {
        self.0.cgroup().pids().unwrap().first().expect("the process has ended").to_string()
    }

    /// A path below its `/proc/PID`.
    pub(super) fn proc(&self, path: &str) -> String {
        format!("/proc/{}/{path}", self.pid())
    }

    /// The files in its `/tmp`, and our directories, without what every attached JVM has.
    pub(super) fn leftovers(&self) -> String {
        let mut find = Command::new("find");
        find.current_dir(self.proc("root/tmp")).args([
            ".",
            "-ignore_readdir_race",
            "-name",
            "hsperfdata_*",
            "-prune",
            "-o",
        ]);
        let wanted = ["(", "-type", "f", "-o", "-name", ".pilotlight*", ")", "-print"];
        output_of(find.args(wanted)).unwrap()
    }

    /// How many copies of async-profiler it has loaded.
    pub(super) fn copies(&self) -> usize {
        let maps = fs::read_to_string(self.proc("maps")).unwrap();
        maps.lines().filter(|it| it.contains("asyncProfiler") && it.contains(" r-xp ")).count()
    }

    /// A path to the recording that it has open.
    pub(super) fn recording(&self) -> Option<PathBuf> {
        let is_recording =
            |to: PathBuf| [".jfr", "/output"].iter().any(|it| to.to_string_lossy().contains(it));
        let mut files = fs::read_dir(self.proc("fd")).unwrap().flatten().map(|it| it.path());
        files.find(|it| fs::read_link(it).is_ok_and(is_recording))
    }

    pub(super) fn is_recording(&self) -> bool {
        self.recording().is_some()
    }

    /// It lives, and has not taken a signal for a request to print its threads.
    pub(super) fn assert_unharmed(&self) {
        let output = self.0.output().unwrap();
        assert!(
            !self.0.cgroup().is_empty().unwrap() && !output.contains("thread dump"),
            "{output}"
        );
    }
}

/// A collector, and an agent that has async-profiler.
pub(super) struct Site {
    pub(super) agent: Agent,
    pub(super) collector: Collector,
}

impl Site {
    pub(super) fn start(node: &Containerd, targets: usize) -> Self {
        Self::start_with(Command::new(BINARY), node, targets)
    }

    pub(super) fn start_with(agent: Command, node: &Containerd, targets: usize) -> Self {
        let (collector, library) =
            (Collector::start(BINARY).unwrap(), java::async_profiler().unwrap());
        let flags = ["--async-profiler", library.to_str().unwrap()];
        let agent = Agent::start_with(agent, &node.socket(), &collector.url(), &flags).unwrap();
        let listed = || Ok(collector.targets()?["targets"].as_array().unwrap().len() == targets);
        wait_until("the targets", listed).unwrap();
        Self { agent, collector }
    }

    /// Starts a capture of these pods, or of all.
    pub(super) fn ask(
        &self,
        pods: &[&str],
        engine: &str,
        events: &[&str],
        seconds: u32,
    ) -> Capture<'_> {
        let duration = format!("{seconds}s");
        let body = json!({
            "namespace": "shop", "pods": pods, "engine": engine, "events": events, "duration": duration,
        });
        let start = request("POST", &format!("{}/api/v1/captures", self.collector.url()));
        let reply = start.json(&body).send().unwrap().text().unwrap();
        let id =
            serde_json::from_str::<Value>(&reply).unwrap()["id"].as_str().expect(&reply).into();
        Capture { collector: &self.collector, id }
    }
}

pub(super) struct Capture<'a> {
    collector: &'a Collector,
    pub(super) id: String,
}

impl Capture<'_> {
    pub(super) fn get(&self, path: &str) -> Value {
        let (status, body) = self.collector.get(&format!("/api/v1/{path}id={}", self.id)).unwrap();
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    fn target_once(&self, pod: &str, reached: impl Fn(&str) -> bool) -> Value {
        wait_for(&format!("the capture of {pod}"), || {
            let capture = self.get("capture?");
            let mut targets = capture["targets"].as_array().unwrap().iter();
            let target = targets.find(|it| it["pod"] == pod).unwrap();
            Ok(reached(target["state"].as_str().unwrap()).then(|| target.clone()))
        })
        .unwrap()
    }

    pub(super) fn wait_for_sampling(&self, pod: &str) {
        let target = self.target_once(pod, |state| state != "pending");
        assert_eq!(target["state"], "sampling", "{target:#}");
    }

    /// Waits for a target to end in that state, with these words in its message or notes.
    pub(super) fn expect(&self, pod: &str, state: &str, words: &str) -> Value {
        let target = self.target_once(pod, |state| ["done", "partial", "failed"].contains(&state));
        let said = format!("{} {}", target["message"], target["notes"]);
        eprintln!("{pod}: {state}: {said} {}", target["results"]);
        assert!(target["state"] == state && said.contains(words), "{target:#}");
        target
    }

    /// Checks that a target's profile came from that engine and has the hot method on top.
    pub(super) fn assert_hot(&self, target: &Value, engine: &str, event: &str) {
        let mut results = target["results"].as_array().unwrap().iter();
        assert_eq!(
            results.find(|it| it["event"] == event).unwrap()["engine"],
            engine,
            "{target:#}"
        );
        let index = &target["index"];
        assert_hot(
            &self.get(&format!("capture/profile?target={index}&event={event}&format=json&")),
            event,
        );
    }
}

/// Checks that the leaf with the greatest value is the one that `Hot` has for the event. Most wall
/// time is spent asleep, so there the leaves are `Hot`'s own methods that lead to it.
pub(crate) fn assert_hot(profile: &Value, event: &str) {
    let mut sums = BTreeMap::<&str, u64>::new();
    for stack in profile["stacks"].as_array().unwrap() {
        let mut frames =
            stack["frames"].as_array().unwrap().iter().rev().map(|it| it.as_str().unwrap());
        let leaf =
            frames.find(|it| event != "wall" || it.starts_with("Hot.") && *it != "Hot.pause");
        if let Some(leaf) = leaf {
            *sums.entry(leaf).or_default() += stack["value"].as_u64().unwrap();
        }
    }
    let expected = match event {
        "alloc" => "Hot.allocateMuch",
        "lock" => "Hot.contendLong",
        "wall" => "Hot.doze",
        _ => "Hot.burn",
    };
    let (top, value) = sums.iter().max_by_key(|&(_, sum)| sum).expect("the profile is empty");
    eprintln!("{event}: {top} has {value} of {}", sums.values().sum::<u64>());
    assert_eq!(*top, expected, "{sums:#?}");
}
