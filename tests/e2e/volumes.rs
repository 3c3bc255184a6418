//! The agent never outlasts a container's mounts, and still names the container's last samples.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Agent, Container, LoopVolume, output_of, wait_until};
use rustix::process::{Pid, Signal};

use crate::cluster::Cluster;
use crate::recorded::{Recorded, spinner};

/// How soon after a container's end the agent must have let go of its mounts.
pub const RELEASE_DEADLINE: Duration = Duration::from_secs(2);
/// No interval ends during a test, so all names are looked up after the container's end.
const FLAGS: [&str; 4] = ["--interval", "5m", "--frequency", "499"];

impl Cluster {
    /// Runs `script` with `volume` at /data and /tmp. Only the container's own namespace has it mounted.
    fn run_from(
        &self,
        id: &str,
        volume: &LoopVolume,
        program: &Path,
        script: &str,
    ) -> Container<'_> {
        let device = volume.device().display();
        let mount = |at: &str| format!("--mount=type=ext4,src={device},dst={at},options=rw");
        // The image has the program only for the sake of its libraries.
        let spec = self.node.container(id).file(program).flag(mount("/data")).flag(mount("/tmp"));
        spec.run("sh", &["-ec", script]).unwrap()
    }
}

fn wait_for_cpu_time(container: &Container<'_>) {
    wait_until("CPU time", || Ok(container.cpu_time()? > Duration::from_secs(2))).unwrap();
}

/// Kills a container, and checks that `is_free` comes true in time.
fn assert_freed(container: &Container<'_>, is_free: impl Fn() -> bool) {
    assert!(!is_free());
    container.cgroup().kill().unwrap();
    container.wait().unwrap();
    let ended = Instant::now();
    wait_until("the container's mounts to be free", || Ok(is_free())).unwrap();
    eprintln!("free {:.2?} after the container's end", ended.elapsed());
    assert!(ended.elapsed() < RELEASE_DEADLINE);
}

/// The PIDs of the agent's reader processes, which parse files for it.
pub fn readers(agent: &Agent) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().flatten();
    let children = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    children.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// A volume goes with its container, and has its last write, while another container runs the same
/// program from another volume. That one's is free in its turn, and both have their names.
#[test]
fn volume_goes_with_its_container() {
    let cluster = Cluster::start();
    let program = spinner("a");
    let volumes = [(); 2].map(|()| LoopVolume::with_program(&program).unwrap());
    let mut agent = cluster.agent(&FLAGS);
    let script = "echo saved >/data/last; exec /data/app spin 600";
    let containers = [("first", &volumes[0]), ("second", &volumes[1])].map(|(id, volume)| {
        let container = cluster.run_from(id, volume, &program, script);
        wait_for_cpu_time(&container);
        container
    });
    for (container, volume) in containers.iter().zip(&volumes) {
        assert_freed(container, || !volume.is_live().unwrap());
        assert_eq!(volume.read_from_disk("/last").unwrap(), "saved\n");
    }
    agent.terminate().unwrap();
    for id in ["first", "second"] {
        let selector = format!(r#"cpu{{container="{id}"}}"#);
        let folded = cluster.print(&["query", &selector, "--format", "folded"]);
        Recorded::parse(&folded).assert_mostly(0.9, ";main;spin_a;");
    }
}

/// A JIT's perf map on the volume is closed too.
#[test]
fn perf_map_goes_with_its_container() {
    let cluster = Cluster::start();
    let program = compile_c("perf_map", "perf_map.c", &["-O2"]).unwrap();
    let volume = LoopVolume::with_program(&program).unwrap();
    let mut agent = cluster.agent(&FLAGS);
    let container = cluster.run_from("jit", &volume, &program, "exec /data/app");
    wait_for_cpu_time(&container);
    assert_freed(&container, || !volume.is_live().unwrap());
    agent.terminate().unwrap();
    cluster.stacks().assert_mostly(0.9, ";compiled in round ");
}

/// Readers that have the program and never answer again keep neither the volume nor its names.
#[test]
fn stuck_reader_does_not_keep_a_volume() {
    let cluster = Cluster::start();
    let program = spinner("a");
    let volume = LoopVolume::with_program(&program).unwrap();
    let mut agent = cluster.agent(&["--frequency", "499"]);
    let container = cluster.run_from("job", &volume, &program, "exec /data/app spin 600");
    wait_until("names", || Ok(cluster.stacks().with(";spin_a;").total() > 0)).unwrap();
    for reader in readers(&agent) {
        let pid = Pid::from_raw(reader.cast_signed()).unwrap();
        rustix::process::kill_process(pid, Signal::STOP).unwrap();
    }
    // New code in the same file, which only a reader can name.
    output_of(container.exec("/data/app").args(["inlining", "0.5"])).unwrap();
    assert_freed(&container, || !volume.is_live().unwrap());
    agent.terminate().unwrap();
    assert!(cluster.stacks().with(";main;inlining;").total() > 100);
}
