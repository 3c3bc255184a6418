//! The functions of language runtimes in eBPF profiles, from runtimes with their default flags.

mod dotnet;
mod java;
mod node;
mod php;
mod python;
mod ruby;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;
use pilotlight_profile::{Frame, read};
use pilotlight_rig::workloads::{compile_c, sources};
use pilotlight_rig::{Container, arm64, conda, wait_for, wait_until};

use crate::cluster::Cluster;
use crate::recorded::{BINARY, Recorded, frequency, is_emulated};

/// A frame of the kernel that every system call has.
const SYSTEM_CALL: &str =
    if cfg!(target_arch = "aarch64") { ";el0_svc;" } else { ";do_syscall_64;" };
/// The versions that the emulated arm64 machine has.
const ON_ARM64: [&str; 5] = ["python=3.9", "python=3.14", "17", "25", "nodejs=20"];

/// Builds and installs what these tests run, so that `arm64` can run them with no compiler.
pub fn build_workloads() {
    java::build_workloads();
    node::build_workloads();
    python::build_workloads();
    perf_map();
}

/// The oldest and the newest or, with `PILOTLIGHT_TEST_ALL_VERSIONS`, all.
fn versions<T: Copy + ToString>(all: &[T]) -> Vec<T> {
    if is_emulated() || arm64::tests().is_some() {
        return all.iter().copied().filter(|it| ON_ARM64.contains(&&*it.to_string())).collect();
    }
    let every = std::env::var_os("PILOTLIGHT_TEST_ALL_VERSIONS").is_some();
    if every { all.to_vec() } else { vec![all[0], all[all.len() - 1]] }
}

/// The builds of an interpreter to test, each with a name and a prefix to mount: conda-forge's
/// [`versions`] and then Debian's, which is stripped. Unless all are tested, it replaces the oldest.
fn builds(packages: &[&str]) -> Vec<(String, PathBuf)> {
    let mut chosen = versions(packages);
    if chosen.len() < packages.len() {
        chosen = Vec::from_iter(chosen.last().copied());
    }
    let of_conda = |package: &&str| (package.replace('=', "-"), conda::prefix(package).unwrap());
    chosen.iter().map(of_conda).chain([("debian".into(), "/usr".into())]).collect()
}

/// The number of the first line of a workload's source that has `text`.
fn line_of(file: &str, text: &str) -> usize {
    let source = std::fs::read_to_string(sources().join(file)).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

struct Site {
    cluster: Cluster,
    _agent: pilotlight_rig::Agent,
}

impl Site {
    fn start() -> Self {
        let cluster = Cluster::start();
        let frequency = frequency().to_string();
        Self { _agent: cluster.agent(&["--frequency", &frequency, "--interval", "1s"]), cluster }
    }

    /// Runs a program of the host in a container, which sees `mounts` and the host's libraries.
    fn run(&self, id: &str, mounts: &[&Path], program: &Path, arguments: &[&str]) -> Container<'_> {
        let spec = self.cluster.node.container(id).with_host_libraries().mount(&sources());
        let others = mounts.iter().filter(|path| !path.starts_with("/usr"));
        let spec = others.fold(spec, |spec, path| spec.mount(path));
        spec.run("env", &[&[program.to_str().unwrap()], arguments].concat()).unwrap()
    }

    fn stacks(&self, container: &Container<'_>, from: &str) -> Recorded {
        let selector = format!("cpu{{container={:?}}}", container.id());
        Recorded::parse(&self.cluster.print(&[
            "query",
            &selector,
            "--from",
            from,
            "--format=folded",
        ]))
    }

    /// Once the runtime has been found, `least` of the workload's stacks are whole and named, and `heavy`
    /// has 75% of them to within 5 points. `of` spells a function's name.
    #[track_caller]
    fn assert_split(&self, container: Container<'_>, least: f64, of: impl Fn(&str) -> String) {
        let [outer, heavy] = [["main", "outer"], ["outer", "heavy"]]
            .map(|it| format!(";{};", it.map(&of).join(";")));
        let is_named = || {
            assert!(!container.cgroup().is_empty()?, "{}", container.output()?);
            Ok(self.stacks(&container, "1h").with(&heavy).total() > 0)
        };
        wait_until(&format!("{heavy} in {}", container.id()), is_named).unwrap();
        let from = (Timestamp::now().as_second() + 1).to_string();
        wait_until("that time", || Ok(Timestamp::now().as_second().to_string() > from)).unwrap();
        let enough = || Ok(Some(self.stacks(&container, &from)).filter(|it| it.total() >= 1200));
        let all = wait_for("samples", enough).unwrap();
        // The runtime's own threads have whole native stacks.
        let own = all.filter(|it| {
            [&*of("main"), "[truncated]", "[unknown]"].iter().any(|name| it.contains(name))
        });
        let named = own.whole().with(&outer).filter(|it| !it.contains("[unknown]"));
        let shares = [(&named, &own), (&named.with(&heavy), &named)]
            .map(|(a, b)| a.total() as f64 / b.total() as f64);
        eprintln!(
            "{}: {:.1}% whole and named, heavy {:.1}%",
            container.id(),
            shares[0] * 100.0,
            shares[1] * 100.0
        );
        assert!(
            own.total() * 2 > all.total()
                && shares[0] >= least
                && (0.70..=0.80).contains(&shares[1]),
            "{all:?}"
        );
        container.remove().unwrap();
    }
}

/// Records a program, and writes each frame as `spell` does.
fn record(program: &Command, spell: impl Fn(&Frame<'_>) -> String) -> Recorded {
    let mut recorder = Command::new(BINARY);
    recorder
        .args(["record", "--format=pprof", "--frequency", &frequency().to_string(), "--"])
        .env_remove("DEBUGINFOD_URLS");
    recorder.arg(program.get_program()).args(program.get_args()).stdin(Stdio::null());
    let output = recorder
        .envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let block = read::pprof(&output.stdout).unwrap();
    let counts = block.slices.iter().find(|it| it.series.profile_type.name == "samples").unwrap();
    let line = |sample: &pilotlight_profile::Sample| {
        let mut frames: Vec<_> =
            block.stacks.walk(sample.stack).map(|it| spell(&block.stacks.get(it))).collect();
        frames.reverse();
        format!("{} {}\n", frames.join(";"), sample.value)
    };
    Recorded::parse(&counts.samples.iter().map(line).collect::<String>())
}

/// Of the stacks that hold the first of `parts`, most are whole and hold them all in this order.
#[track_caller]
fn assert_in_order(recorded: &Recorded, parts: &[&str]) {
    let holds = |stack: &str| {
        parts
            .iter()
            .try_fold(stack, |rest, part| Some(&rest[rest.find(part)? + part.len() - 1..]))
            .is_some()
    };
    let (all, right) = (recorded.with(parts[0]), recorded.whole().filter(holds));
    let others = all.filter(|it| !holds(it) || it.contains("[truncated]"));
    assert!(
        all.total() >= 20 && right.total() * 10 >= all.total() * 8,
        "{} of {} have {parts:?}\n{others:?}",
        right.total(),
        all.total()
    );
}

/// Starts `program` many times under one agent. Once that has the program's tables, it looks at
/// each run while it is still being loaded, and must name `function` in every one.
#[track_caller]
fn assert_each_start_is_named(program: &Path, arguments: &[&str], function: &str) {
    const RUNS: usize = 12;
    // A process is called after the link that it was started by.
    let links = tempfile::tempdir().unwrap();
    for run in 0..RUNS {
        std::os::unix::fs::symlink(program, links.path().join(format!("run-{run:02}"))).unwrap();
    }
    let mut all = Command::new("sh");
    all.args(["-c", r#"for link in "$0"/*; do "$link" "$@"; done"#]);
    let recorded = record(all.arg(links.path()).args(arguments), |it| it.function.to_owned());
    let named = |run| recorded.with(&format!("run-{run:02};")).with(function).total();
    let named: Vec<_> = (0..RUNS).map(named).collect();
    // The first runs may be over before the tables are built.
    let first = named.iter().position(|&it| it > 0).unwrap_or(RUNS);
    assert!(first <= 5 && !named[first..].contains(&0), "{program:?}: {named:?}");
}

/// A JIT's map is found in its container under its own PID there, and is read again as it grows.
#[test]
fn perf_map_names_any_jit() {
    assert_named_by_perf_map(&[]);
}

#[test]
fn perf_map_names_code_in_a_memfd() {
    assert_named_by_perf_map(&["memfd"]);
}

fn perf_map() -> PathBuf {
    compile_c("perf_map", "perf_map.c", &["-O2"]).unwrap()
}

fn assert_named_by_perf_map(arguments: &[&str]) {
    let site = Site::start();
    let spec = site.cluster.node.container("jit").flag("--mount=type=tmpfs,dst=/tmp");
    let container = spec.run(perf_map(), arguments).unwrap();
    let rounds = |stacks: &Recorded| {
        (0..50)
            .filter(|it| stacks.with(&format!(";main;compiled in round {it};")).total() > 0)
            .count()
    };
    let stacks = wait_for("two names", || {
        Ok(Some(site.stacks(&container, "1h")).filter(|it| rounds(it) > 1))
    })
    .unwrap();
    stacks.assert_mostly(0.9, ";main;compiled in round ");
}

/// An interpreter that has no unwinder is not passed off as named.
#[test]
fn other_interpreters_are_reported() {
    let recorded = crate::recorded::record("perl", &["-e", "1 while times < 0.5"]);
    assert!(recorded.stderr.contains("this language"), "{recorded:?}");
}
