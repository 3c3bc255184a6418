//! The agent at its limits: memory stays bounded, and whatever is lost is counted and explained.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use pilotlight_rig::workloads::{build, compile_c};
use pilotlight_rig::{Agent, Cgroup, Collector, Container, Workload};
use pilotlight_rig::{output_of, wait_until};
use rustix::process::{Pid, Signal};

use crate::cluster::Cluster;
use crate::recorded::{BINARY, Recorded, spinner, with_record_arguments};

const FASTEST: [&str; 2] = ["--frequency", "999"];
const HOT_PATH: &str = ";step_0;step_c;step_b;step_a;step_9;step_8;step_7;step_6;";

impl Cluster {
    /// Two processes, half of whose samples are on paths never seen before.
    fn run_paths(&self) -> Container<'_> {
        let program = compile_c("paths", "paths.c", &["-O2", "-fomit-frame-pointer"]).unwrap();
        self.node.container("paths").run(program, &["2", "600"]).unwrap()
    }
}

fn metric(agent: &Agent, name: &str) -> f64 {
    agent.metric(&format!("pilotlight_agent_{name}")).unwrap_or(0.0)
}

fn wait_for_metric(agent: &Agent, name: &str, least: f64) {
    wait_until(&format!("{name} to reach {least}"), || Ok(metric(agent, name) >= least)).unwrap();
}

/// Among thousands of paths that are each seen once, the hot one has its half and nothing is lost.
#[test]
fn hot_path_stands_out_among_new_ones() {
    let cluster = Cluster::start();
    let mut agent = cluster.agent(&FASTEST);
    let _container = cluster.run_paths();
    wait_for_metric(&agent, "new_stacks_total", 10_000.0);
    assert_eq!(metric(&agent, "lost_samples_total"), 0.0);
    agent.terminate().unwrap();
    let stacks = cluster.stacks();
    let hot = stacks.with(HOT_PATH);
    assert!((hot.total() as f64 / stacks.total() as f64 - 0.5).abs() < 0.05, "{stacks:?}");
}

/// While the agent is stalled, the count map and the ring fill. It then takes fewer samples, and says
/// so. The total stays right, and the rare paths have the share that another agent finds.
#[test]
fn stalled_agent_thins_its_samples_evenly() {
    let cluster = Cluster::start();
    let mut agent = cluster.agent(&FASTEST);
    let collector = Collector::start(BINARY).unwrap();
    let mut witness =
        Agent::start(BINARY, &cluster.node.socket(), &collector.url(), &FASTEST).unwrap();
    let container = cluster.run_paths();
    wait_for_metric(&agent, "samples_total", 500.0);
    let pid = Pid::from_raw(agent.pid().cast_signed()).unwrap();
    rustix::process::kill_process(pid, Signal::STOP).unwrap();
    let cpus = std::thread::available_parallelism().unwrap().get() as u32;
    for _ in 0..4 {
        let enough = container.cpu_time().unwrap() + Duration::from_secs(5) * cpus;
        wait_until("the ring to fill", || Ok(container.cpu_time()? > enough)).unwrap();
    }
    container.cgroup().freeze(true).unwrap();
    rustix::process::kill_process(pid, Signal::CONT).unwrap();

    let (_, table) = cluster.wait_for_reason("paths", "thinned");
    assert!(table.contains("remedy: give the agent more CPU"), "{table}");
    let skipped = metric(&agent, r#"lost_samples_total{reason="thinned"}"#);
    assert!(skipped > 1000.0 && skipped == metric(&agent, "lost_samples_total"), "{skipped}");
    assert!(metric(&agent, "counts_full_total") > 0.0);
    assert!(agent.stderr().contains("sampled less often"), "{}", agent.stderr());
    agent.terminate().unwrap();
    let stacks = cluster.stacks();
    let total = stacks.total() as f64;
    let share = total / (container.cpu_time().unwrap().as_secs_f64() * 999.0);
    assert!((share - 1.0).abs() < 0.05, "{share} of the CPU time is accounted for");
    assert!(stacks.with("[truncated]").total() as f64 / total < 0.001, "{stacks:?}");
    witness.terminate().unwrap();
    let query = &mut collector.client(&["query", "cpu", "--format", "folded"]);
    let [ours, theirs] = [stacks, Recorded::parse(&output_of(query).unwrap())]
        .map(|stacks| stacks.with(HOT_PATH).total() as f64 / stacks.total() as f64);
    assert!((ours - theirs).abs() < 0.04, "{ours} on the hot path, and not {theirs}");
}

/// Samples that wait some intervals for their table are filed under their own time, and not as a spike.
#[test]
fn late_samples_keep_their_time() {
    let cluster = Cluster::start();
    // The frozen containers' waits would need names, and so hold up the intervals themselves.
    let mut agent = cluster.agent(&["--no-waits"]);
    let first = cluster.node.container("first").run(spinner("a"), &["spin", "600"]).unwrap();
    wait_for_metric(&agent, "samples_total", 100.0);
    first.cgroup().freeze(true).unwrap();
    let signal_readers = |signal| {
        for pid in crate::volumes::readers(&agent) {
            rustix::process::kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal)
                .unwrap();
        }
    };
    signal_readers(Signal::STOP);
    let late = cluster.node.container("late").run(spinner("b"), &["spin", "600"]).unwrap();
    wait_until("some work", || Ok(late.cpu_time()? > Duration::from_secs(3))).unwrap();
    late.cgroup().freeze(true).unwrap();
    let frozen_at = Timestamp::now();
    let resume_at = frozen_at + Duration::from_secs(4);
    wait_until("some intervals", || Ok(Timestamp::now() > resume_at)).unwrap();
    signal_readers(Signal::CONT);
    agent.terminate().unwrap();

    let until = (frozen_at + Duration::from_secs(2)).to_string();
    let query =
        ["query", r#"cpu{container="late"}"#, "--from", "5m", "--to", &until, "--format", "folded"];
    let stacks = Recorded::parse(&cluster.print(&query));
    let share = stacks.total() as f64 / (late.cpu_time().unwrap().as_secs_f64() * 99.0);
    assert!((share - 1.0).abs() < 0.1, "{share} of its CPU time is where it was used");
    stacks.assert_mostly(0.9, ";main;spin_b;");
}

/// `targets` and `/metrics` say how complete each container is, and what to do about the rest.
#[test]
fn completeness_names_the_main_reason() {
    let cluster = Cluster::start();
    let stripped = compile_c("stripped", "deep.c", &["-O1", "-s"]).unwrap();
    cluster.node.container("bare").run(stripped, &["600"]).unwrap();
    cluster.node.container("full").run(Workload::Go.build().unwrap(), &["600"]).unwrap();
    let agent = cluster.agent(&FASTEST);
    wait_for_metric(&agent, "samples_total", 8000.0);

    let (row, table) = cluster.wait_for_reason("bare", "no_symbols in stripped");
    let percent =
        Vec::from_iter(row.iter().filter_map(|it| it.strip_suffix('%')?.parse::<f64>().ok()));
    assert!(percent[0] > 90.0 && percent[1] > 99.0 && percent[2] < 5.0, "{table}");
    assert!(table.contains("remedy: keep its symbol table"), "{table}");
    assert_eq!(
        metric(
            &agent,
            r#"target_incomplete{namespace="default",container="bare",reason="no_symbols"}"#
        ),
        1.0
    );
    for (share, least) in [("sampled", 0.9), ("whole", 0.99), ("named", 0.99)] {
        let found = metric(
            &agent,
            &format!(r#"target_{share}_ratio{{namespace="default",container="full"}}"#),
        );
        assert!(found > least, "{share} is {found}");
    }
}

/// With no room for a program's table, its stacks are marked as cut, and the flag is named.
#[test]
fn table_budget_holds() {
    let cluster = Cluster::start();
    let program = build("large", &["gcc"], &["deep.c", "many_rows.c"], &["-O1"]).unwrap();
    cluster.node.container("tight").run(program, &["600"]).unwrap();
    let agent = cluster.agent(&["--table-budget", "1MiB"]);
    let (_, table) = cluster.wait_for_reason("tight", "no_unwind_info");
    assert!(table.contains("--table-budget") && agent.stderr().contains("--table-budget"));
    assert!(agent.metric("pilotlight_agent_table_bytes").unwrap() <= 1_048_576.0);
    assert_eq!(cluster.stacks().with(";leaf;").whole().total(), 0);
}

/// Once a hundred distinct programs have run and been deleted, their files and tables are let go.
#[test]
fn deleted_programs_leave_nothing_behind() {
    let cluster = Cluster::start();
    let program = spinner("a");
    let container = cluster.node.container("ci").file(&program).run("sleep", &["600"]).unwrap();
    let agent = cluster.agent(&FASTEST);
    let held = |what: &str| fs::read_dir(format!("/proc/{}/{what}", agent.pid())).unwrap().count();
    let before = [held("fd"), held("map_files")];
    let script = r#"for n in $(seq 100); do
        cp "$0" /tmp/app$n; echo $n >>/tmp/app$n; /tmp/app$n spin 0.02; rm /tmp/app$n; done"#;
    output_of(container.exec("sh").args(["-ec", script]).arg(&program)).unwrap();
    wait_for_metric(&agent, "tables_built_total", 90.0);
    wait_until("the files to be closed", || {
        let level = held("fd") < before[0] + 25 && held("map_files") < before[1] + 15;
        Ok(level && agent.metric("pilotlight_agent_files")? < 10.0)
    })
    .unwrap();
    cluster.stacks().filter(|it| it.starts_with(";app")).assert_mostly(0.8, ";main;spin_a;");
}

/// The binary, in a cgroup that may use `bytes` of memory.
fn with_memory_limit(cgroup: &Cgroup, bytes: u64) -> Command {
    let version_1 = Path::new("/sys/fs/cgroup/memory");
    let (directory, file) = match version_1.exists() {
        true => (version_1.join(cgroup.name()), "memory.limit_in_bytes"),
        false => (cgroup.directory(), "memory.max"),
    };
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join(file), bytes.to_string()).unwrap();
    let mut command = cgroup.command("sh");
    command.args(["-ec", r#"echo 0 >"$0/cgroup.procs"; exec "$@""#]).arg(directory).arg(BINARY);
    command
}

/// A program with a gibibyte of DWARF is walked and named within 256 MiB.
#[test]
fn huge_program_fits_in_little_memory() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"truncate -s 1G padding; objcopy --add-section .debug_info=padding "$0" app"#;
    let mut pad = Command::new("sh");
    output_of(pad.args(["-ec", script]).arg(spinner("a")).current_dir(&directory)).unwrap();
    let cgroup = Cgroup::create().unwrap();
    let mut command = with_record_arguments(with_memory_limit(&cgroup, 256 << 20));
    command.arg("--").arg(directory.path().join("app")).args(["spin", "1"]);
    Recorded::of(&mut command).assert_mostly(0.9, ";main;spin_a;");
}
