//! What the agent costs on real programs of each runtime and, for Python, Java and Node, whether it finds
//! the same hot functions as the runtime's own profiler. That profiler watches one of two equal containers.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pilotlight_rig::workloads::sources;
use pilotlight_rig::{Collector, Container, Containerd, conda, dotnet, java};
use xshell::{Shell, cmd};

use super::agent::{stacks, start_agent};
use super::hottest::Hottest;
use super::load::Application;
use super::meter::{BpfStats, Cost, Meter, watch, watch_for};
use super::peers::{Kind, Peer};
use super::report::{Target, mib, verdicts};
use super::servers;
use super::stacks::java_method;
use crate::install;

/// For the agent's tables, and for the JITs to do most of their compiling.
pub(super) const WARM_UP: Duration = Duration::from_secs(20);

/// A shell script and its arguments, whose containers see `mounts`. It writes in `/out`.
pub(super) struct Program {
    pub(super) script: &'static str,
    pub(super) arguments: Vec<PathBuf>,
    pub(super) mounts: Vec<PathBuf>,
    /// The script's `$PEER` in the container that the other profiler watches.
    pub(super) peer_flags: String,
}

pub(super) fn program(sh: &Shell, application: Application) -> Result<Program> {
    let cache = sh.create_dir(install::directory("applications")?)?;
    Ok(match application {
        Application::Python => {
            let (prefix, packages) = (conda::prefix("python=3.12")?, cache.join("python"));
            if !packages.exists() {
                cmd!(sh, "{prefix}/bin/python -m pip install --quiet --target {packages} flask gunicorn py-spy").run()?;
            }
            let script = r#"export PYTHONPATH="$2:$3"
                for client in 1 2; do timeout "$0" "$1" "$3/shop.py" /tmp/shop & done
                exec "$1" -m gunicorn --workers 2 --bind unix:/tmp/shop shop:app"#;
            let arguments = vec![prefix.join("bin/python"), packages, sources()];
            Program { script, arguments, mounts: vec![prefix, cache], peer_flags: String::new() }
        }
        Application::Java => {
            let home = java::jdk(21)?;
            let tree = cache.join("java");
            let library = java::async_profiler()?;
            cmd!(sh, "unzip -qn {home}/lib/src.zip jdk.compiler/* -d {tree}").quiet().run()?;
            let script = r#"cd /tmp; exec "$1" $PEER "$3/Compile.java" "$0" -nowarn -Xlint:none \
                --patch-module jdk.compiler="$2" $(find "$2/com" -name '*.java')"#;
            let peer_flags = format!(
                "-agentpath:{}=start,event=itimer,interval=10ms,collapsed,file=/out/profile",
                library.display()
            );
            let arguments = vec![home.join("bin/java"), tree.join("jdk.compiler"), sources()];
            let mounts = vec![home, cache, library.with_file_name("")];
            Program { script, arguments, mounts, peer_flags }
        }
        Application::Node => {
            install::ui_dependencies(sh)?;
            let prefix = conda::prefix("nodejs=24")?;
            let project = sh.current_dir().join("collector/ui");
            let script = r#"exec "$1" $PEER "$3/tsc.js" "$0" "$2""#;
            let peer_flags =
                "--cpu-prof --cpu-prof-interval=10000 --cpu-prof-dir=/out --cpu-prof-name=profile"
                    .into();
            let arguments = vec![prefix.join("bin/node"), project.clone(), sources()];
            Program { script, arguments, mounts: vec![prefix, project], peer_flags }
        }
        Application::Php => {
            let [wiki, plug_ins] = servers::wiki_files(sh)?;
            let script = r#"sh "$1/wiki_readers.sh" /tmp "$0" & exec sh "$1/wiki.sh" "$2" /tmp"#;
            let mounts = vec![wiki.clone(), plug_ins, "/etc".into()];
            Program { script, arguments: vec![sources(), wiki], mounts, peer_flags: String::new() }
        }
        Application::Ruby => {
            let script = r#"until wrk -t1 -c8 -d"$0" http://127.0.0.1:8080/items/100; do sleep 0.2; done &
                exec /usr/bin/puma -e production -b tcp://127.0.0.1:8080 "$1/shop.ru""#;
            let mounts = vec!["/etc".into()];
            Program { script, arguments: vec![sources()], mounts, peer_flags: String::new() }
        }
        Application::Dotnet => {
            let (sdk, compile) = (dotnet::root(dotnet::SDK)?, dotnet::assembly("Compile")?);
            let script = r#"exec "$1/dotnet" "$2" "$0" "$3" "$4/Cases.cs""#;
            let mounts = vec![sdk.clone(), compile.with_file_name("")];
            let arguments = vec![sdk, compile, dotnet::compiler()?, sources()];
            Program { script, arguments, mounts, peer_flags: String::new() }
        }
    })
}

impl Program {
    pub(super) fn start<'a>(
        &self,
        node: &'a Containerd,
        id: &str,
        out: &Path,
        seconds: u64,
    ) -> Result<Container<'a>> {
        let spec = node.container(id).file("/bin/true").mount(Path::new("/usr")).mount(&sources());
        let spec = self.mounts.iter().fold(spec, |spec, path| spec.mount(path));
        let spec = spec
            .flag("--mount=type=tmpfs,dst=/tmp")
            .flag(format!("--mount=type=bind,src={},dst=/out,options=rbind", out.display()))
            .flag(format!("--env=PEER={}", if id == "watched" { &self.peer_flags } else { "" }));
        let mut words = vec!["-c".to_owned(), self.script.into(), seconds.to_string()];
        words.extend(self.arguments.iter().map(|path| path.display().to_string()));
        spec.run("sh", &words.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

pub(super) fn measure(
    sh: &Shell,
    binary: &Path,
    application: Application,
    window: Duration,
) -> Result<String> {
    let (program, out) = (program(sh, application)?, sh.create_temp_dir()?);
    let node = Containerd::start()?;
    let collector = Collector::start(binary)?;
    let _stats = BpfStats::enable()?;
    let (mut meter, mut peer) = (Meter::new()?, Meter::new()?);
    let mut agent = start_agent(binary, &mut meter, &node, &collector, &[])?;
    let seconds = (WARM_UP + window).as_secs() + 2;
    let start = |id| program.start(&node, id, out.path(), seconds);
    let containers = [start("watched")?, start("plain")?];
    let [watched, plain] = &containers;
    let began = Instant::now();
    let mut bcc = Peer::start(Kind::Bcc, &node.containers_cgroup()?, &containers)?;
    watch_for(&mut [&mut meter], WARM_UP.saturating_sub(began.elapsed()))?;

    let profile = out.path().join("profile");
    let mut spy = None;
    if application == Application::Python {
        let pids = watched.cgroup().pids()?;
        let master = pids.first().with_context(|| watched.output().unwrap_or_default())?;
        let mut command = peer.cgroup.command(program.arguments[1].join("bin/py-spy"));
        command.args(["record", "--rate=99", "--subprocesses", "--format=raw"]);
        command.args(["--pid", &master.to_string()]);
        // Stopping a process to read it wakes its idle threads, which would then count as running.
        command.args(["--nonblocking", "--gil"]);
        command.arg(format!("--duration={}", window.as_secs())).arg("--output").arg(&profile);
        spy = Some(command.stdout(std::process::Stdio::null()).spawn()?);
    }
    meter.lap()?;
    bcc.meter.lap()?;
    let profiled = node.containers_cgroup()?;
    let (before, watched_before) = (profiled.cpu_time()?, watched.cpu_time()?);
    watch_for(&mut [&mut meter, &mut peer], window)?;
    let [cost, spy_cost, bcc_cost] = [meter.lap()?, peer.lap()?, bcc.meter.lap()?];
    let profiled = profiled.cpu_time()? - before;
    let watched_time = watched.cpu_time()? - watched_before;
    ensure!(!plain.cgroup().is_empty()?, "the program ended early: {}", plain.output()?);
    match &mut spy {
        Some(spy) => ensure!(spy.wait()?.success(), "py-spy failed"),
        None if program.peer_flags.is_empty() => {}
        None => watch(&mut [], |_| watched.cgroup().is_empty())?,
    }
    ensure!(agent.terminate()?.success(), "the agent failed: {}", agent.stderr());

    let read =
        || fs::read_to_string(&profile).with_context(|| watched.output().unwrap_or_default());
    let (theirs, most_percent) = match application {
        Application::Python => (Some(("py-spy", Hottest::of_py_spy(&read()?))), 0.35),
        Application::Java => {
            (Some(("async-profiler", Hottest::of_folded(&read()?, java_method))), 0.40)
        }
        Application::Node => (Some(("`--cpu-prof`", Hottest::of_cpu_profile(&read()?)?)), 0.55),
        Application::Php | Application::Ruby | Application::Dotnet => (None, 0.5),
    };
    let ours = [
        Hottest::of_container(&collector, "watched")?,
        Hottest::of_container(&collector, "plain")?,
    ];
    let percent = |cost: Cost, of: Duration| 100.0 * cost.cpu().div_duration_f64(of);
    let targets = [
        Target::new("CPU, % of that profiled", most_percent, percent(cost, profiled)),
        Target::new("working set, MiB", 48.0, mib(cost.working_set_bytes)),
    ];
    let mut text = format!(
        "### {application:?}\n\nThe containers used {:.1} CPU seconds in a window of {} s. The agent took {:.3} s in its \
         processes, and {:.1} µs a sample in eBPF. Its hooks for waits and memory took {:.3} s. bcc, which sees no frame of the language, took {:.1} µs. {}\n\n{}\n",
        profiled.as_secs_f64(),
        window.as_secs(),
        cost.process.as_secs_f64(),
        cost.micros_a_sample(),
        (cost.ebpf - cost.sampling).as_secs_f64(),
        bcc_cost.micros_a_sample(),
        stacks(&collector)?.sentence(),
        verdicts(&targets),
    );
    if spy.is_some() {
        text += &format!(
            "py-spy took {:.2}% of the CPU of the one container that it watched, and {:.1} MiB.\n\n",
            percent(spy_cost, watched_time),
            mib(spy_cost.peak.total()),
        );
    }
    Ok(text + &theirs.map(|(name, theirs)| theirs.beside(name, &ours)).unwrap_or_default())
}
