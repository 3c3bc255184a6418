//! Takes a profile with `pilotlight record`, and asks questions of it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use pilotlight_rig::wait_until;
use pilotlight_rig::workloads::compile_c;

pub const BINARY: &str = env!("CARGO_BIN_EXE_pilotlight");
/// Set in a virtual machine, where a tick costs ten times as much.
pub const EMULATED: &str = "PILOTLIGHT_TEST_EMULATED";

pub fn is_emulated() -> bool {
    std::env::var_os(EMULATED).is_some()
}

/// Above the usual rate, so that a test needs few seconds.
pub fn frequency() -> u32 {
    if is_emulated() { 199 } else { 499 }
}

/// `cases.c`, whose spinning function is called `spin`.
pub fn cases() -> PathBuf {
    compile_c("cases", "cases.c", &["-O2", "-fomit-frame-pointer", "-fno-builtin", "-pthread"])
        .unwrap()
}

/// `cases.c` at a fixed address, whose spinning function is called `spin_NAME`.
pub fn spinner(name: &str) -> PathBuf {
    let define = format!("-DSPIN=spin_{name}");
    compile_c(&format!("spinner_{name}"), "cases.c", &["-O2", "-no-pie", "-pthread", &define])
        .unwrap()
}

/// `library.c`, whose hot function is called `name`.
pub fn library(name: &str, strip: bool) -> PathBuf {
    let (define, strip) = (format!("-DHOT={name}"), if strip { "-s" } else { "-g0" });
    let flags = ["-O2", "-shared", "-fPIC", "-fno-toplevel-reorder", &define, strip];
    compile_c(&format!("lib{name}.so"), "library.c", &flags).unwrap()
}

/// `pilotlight record` with folded output, still without its subject.
pub fn recorder() -> Command {
    with_record_arguments(Command::new(BINARY))
}

/// The same, from a command whose last argument so far is the binary.
pub fn with_record_arguments(mut command: Command) -> Command {
    command.args(["record", "--format", "folded", "--frequency", &frequency().to_string()]);
    command.env_remove("DEBUGINFOD_URLS");
    command
}

/// Records a program, from when it has been loaded.
pub fn record(program: impl AsRef<OsStr>, arguments: &[&str]) -> Recorded {
    Recorded::of(recorder().arg("--").arg(program).args(arguments)).once_loaded()
}

/// Records a shell script, which gets `paths` as `$1` and on.
pub fn record_script(wrapper: &[&str], script: &str, paths: &[&Path]) -> Recorded {
    Recorded::of(recorder().arg("--").args(wrapper).args(["sh", "-ec", script, "sh"]).args(paths))
}

/// A process that is ended when dropped.
pub struct Running(pub Child);

impl Running {
    /// Returns once it has used some CPU time.
    pub fn start(command: &mut Command) -> Self {
        let running = Self(command.stdin(Stdio::null()).spawn().unwrap());
        let has_run = || {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", running.0.id()))?;
            Ok(stat.split(' ').nth(13).is_some_and(|user_ticks| user_ticks.len() > 1))
        };
        wait_until("the process to be busy", has_run).unwrap();
        running
    }

    pub fn record(&self) -> Recorded {
        Recorded::of(recorder().args(["--pid", &self.0.id().to_string(), "-d", "1"]))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Folded stacks: each from its root, with `;` after every frame and before the first.
#[derive(Clone)]
pub struct Recorded {
    stacks: Vec<(String, u64)>,
    pub stderr: String,
}

impl Recorded {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{command:?}: {}\n{stderr}", output.status);
        Self { stderr, ..Self::parse(&String::from_utf8(output.stdout).unwrap()) }
    }

    pub fn parse(folded: &str) -> Self {
        let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        let stacks = lines.map(|(stack, count)| (format!(";{stack};"), count.parse().unwrap()));
        Self { stacks: stacks.collect(), stderr: String::new() }
    }

    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|(_, count)| count).sum()
    }

    pub fn filter(&self, keep: impl Fn(&str) -> bool) -> Self {
        let stacks = self.stacks.iter().filter(|(stack, _)| keep(stack)).cloned().collect();
        Self { stacks, stderr: self.stderr.clone() }
    }

    /// The stacks that hold `text`.
    pub fn with(&self, text: &str) -> Self {
        self.filter(|stack| stack.contains(text))
    }

    /// The function with the most time of its own.
    pub fn first_row(&self) -> String {
        let mut sums = std::collections::BTreeMap::<&str, u64>::new();
        for (stack, count) in &self.stacks {
            *sums.entry(stack.rsplit(';').nth(1).unwrap()).or_default() += count;
        }
        sums.into_iter().max_by_key(|row| row.1).map(|row| row.0.to_owned()).unwrap_or_default()
    }

    pub fn of_process(&self, name: &str) -> Self {
        self.filter(|stack| stack.starts_with(&format!(";{name};")))
    }

    /// Without the recorder's own parent process, and the whole stacks of exec and the dynamic
    /// loader. Under emulation, these take a good part of a second.
    pub fn once_loaded(&self) -> Self {
        let is_loading = |stack: &str| {
            let outermost = stack.split(';').nth(2).unwrap_or_default();
            outermost.starts_with("[ld-linux") || stack.contains(";bprm_execve;")
        };
        self.filter(|stack| !stack.starts_with(";pilotlight;") && !is_loading(stack))
    }

    pub fn whole(&self) -> Self {
        self.filter(|stack| !stack.contains(";[truncated];"))
    }

    /// Fails unless at least `share` of the samples are whole and hold `text`.
    #[track_caller]
    pub fn assert_mostly(&self, share: f64, text: &str) {
        let (found, total) = (self.whole().with(text).total(), self.total());
        let others = self.filter(|stack| !stack.contains(text) || stack.contains(";[truncated];"));
        assert!(
            total >= 20 && found as f64 >= share * total as f64,
            "{found} of {total} have {text}\n{others:?}"
        );
    }
}

impl std::fmt::Debug for Recorded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut stacks = self.stacks.clone();
        stacks.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        stacks
            .iter()
            .take(15)
            .try_for_each(|(stack, count)| writeln!(f, "{count} {stack:.600}"))?;
        f.write_str(&self.stderr)
    }
}
