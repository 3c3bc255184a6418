//! Whether the agent's stacks are true: it and another profiler watch one process over one window.

mod compare;
mod own_code;
mod perf_map;
mod programs;
mod tools;
mod witness;

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use pilotlight_rig::{Agent, Cgroup, Collector, Container, Containerd};
use xshell::Shell;

use self::compare::Agreement;
use self::programs::{PROGRAMS, Program};
use self::tools::Tools;
pub(super) use self::tools::prepare;
use super::{report, stacks};

/// Ten times the usual rate, so that a short window tells shares to a point or two.
const FREQUENCY: &str = "997";
/// Some witnesses count the time that a program waits for a CPU, so nothing shares its CPU.
const PROGRAM_CPU: &str = "1";
const CLIENT_CPU: &str = "0";
/// The process that takes the time that a program leaves on its CPU. It is in neither profile.
const FILLER: &str = "dash";

pub(super) fn run(sh: &Shell, binary: &Path, chosen: &[String], seconds: u64) -> Result<()> {
    let is_chosen = |program: &&Program| {
        chosen.is_empty() || chosen.iter().any(|part| program.name.contains(part))
    };
    let programs = Vec::from_iter(PROGRAMS.iter().filter(is_chosen));
    ensure!(!programs.is_empty(), "no program's name holds any of {chosen:?}");
    let tools = Tools::install(sh)?;
    let node = Containerd::start()?;
    let collector = Collector::start(binary)?;
    let flags = ["--frequency", FREQUENCY, "--interval", "1s"];
    let _agent = Agent::start(binary, &node.socket(), &collector.url(), &flags)?;

    report::print(&report::machine(FREQUENCY)?)?;
    report::print(Agreement::HEADER)?;
    let mut findings = String::new();
    let mut failed = Vec::new();
    for (index, program) in programs.into_iter().enumerate() {
        let Program { name, witness, .. } = program;
        let run = Run { program, tools: &tools, id: format!("program-{index}") };
        match run.measure(&node, &collector, seconds) {
            Ok((agreement, own_code)) => {
                report::print(&format!("| {name} | {} {}", witness.name(), agreement.cells()))?;
                findings += &format!("### {name}\n\n{}{own_code}\n", agreement.findings());
            }
            Err(error) => {
                eprintln!("xtask: {name}: {error:#}");
                failed.push(*name);
            }
        }
    }
    report::print(&format!("\n{findings}"))?;
    ensure!(failed.is_empty(), "these could not be measured: {}", failed.join("; "));
    Ok(())
}

struct Run<'a> {
    program: &'a Program,
    tools: &'a Tools,
    id: String,
}

impl Run<'_> {
    /// Also gives what `--own` and `advice` say of the window, for a person to judge.
    fn measure(
        &self,
        node: &Containerd,
        collector: &Collector,
        seconds: u64,
    ) -> Result<(Agreement, String)> {
        let Program { witness, warm_up_seconds, .. } = *self.program;
        let out = tempfile::tempdir()?;
        fs::set_permissions(&out, fs::Permissions::from_mode(0o777))?;
        let container = self.start(node, out.path())?;
        let clients = Cgroup::create()?;
        let mut load = self.in_network_of(&container, &clients, self.program.load, out.path())?;
        let log = fs::File::create(out.path().join("load"))?;
        let mut load = load.stdout(log.try_clone()?).stderr(log).spawn()?;
        std::thread::sleep(Duration::from_secs(warm_up_seconds));

        let seconds = seconds * witness.window_factor();
        let shell = |script: &str| self.in_network_of(&container, &clients, script, out.path());
        let watched = witness.watch(&container, seconds, out.path(), shell);
        clients.kill()?;
        load.wait()?;
        let logs = || {
            let load = fs::read_to_string(out.path().join("load")).unwrap_or_default();
            let program = container.output().unwrap_or_default();
            format!("the program said: {program}\nits load said: {load:.500}")
        };
        let (window, theirs) = watched.with_context(logs)?;
        // The agent has to end the window's last interval, and send it.
        std::thread::sleep(Duration::from_secs(2));
        let second =
            |time: SystemTime| anyhow::Ok(time.duration_since(SystemTime::UNIX_EPOCH)?.as_secs());
        let range = format!("from={}&to={}", second(window.start)?, second(window.end)?);
        let mut ours = stacks::of_container(collector, &self.id, &range)?;
        // The first frame is the process, which is no part of the comparison.
        ours.retain_mut(|(frames, _)| frames.remove(0).name != FILLER);
        let agreement = Agreement::of(&ours, witness, &theirs).with_context(logs)?;
        container.remove()?;
        Ok((agreement, own_code::describe(collector, &self.id, &range)?))
    }

    fn start<'n>(&self, node: &'n Containerd, out: &Path) -> Result<Container<'n>> {
        let mut spec = node.container(&self.id).file("/bin/true");
        spec = spec.mount(Path::new("/usr")).mount(Path::new("/etc"));
        spec = self.tools.mounts.iter().fold(spec, |spec, path| spec.mount(path));
        for (name, path) in &self.tools.variables {
            spec = spec.flag(format!("--env={name}={}", path.display()));
        }
        let script = format!("cd $OUT; {}", self.program.script);
        // async-profiler opens its perf events from inside.
        spec.flag("--cap-add=CAP_SYS_ADMIN")
            .flag("--env=PATH=/usr/sbin:/usr/bin:/bin")
            .flag("--mount=type=tmpfs,dst=/tmp")
            .flag(format!("--mount=type=bind,src={0},dst={0},options=rbind", out.display()))
            .flag(format!("--env=OUT={}", out.display()))
            .flag(format!("--env=VARIANT={}", self.program.variant))
            .run("taskset", &["-c", PROGRAM_CPU, "sh", "-ec", &script])
    }

    /// A script that runs outside the container, and has only that container's loopback to talk to.
    fn in_network_of(
        &self,
        container: &Container<'_>,
        clients: &Cgroup,
        script: &str,
        out: &Path,
    ) -> Result<Command> {
        let pids = container.cgroup().pids()?;
        let pid = pids.iter().min().with_context(|| {
            format!("the program ended: {}", container.output().unwrap_or_default())
        })?;
        let mut command = clients.command("nsenter");
        command.arg(format!("--net=/proc/{pid}/ns/net"));
        command.args(["taskset", "-c", CLIENT_CPU, "sh", "-c", script]).current_dir(out);
        command.envs(self.tools.variables.iter().map(|(name, path)| (name, path)));
        command.env("OUT", out).env("PID", pid.to_string());
        Ok(command)
    }
}
