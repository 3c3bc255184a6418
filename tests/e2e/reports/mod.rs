//! `pilotlight capture` as its user sees it, with a real agent, collector and containerd.

mod bcc;
mod files;
mod nginx;
mod running;
mod upload;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use pilotlight_rig::{Agent, Collector, Containerd, Workload, wait_for, wait_until};
use tempfile::TempDir;

use crate::batches::BINARY;

/// The namespace `shop`, whose pods have the label `app=web`.
struct Shop {
    _agent: Agent,
    collector: Collector,
    node: Containerd,
}

impl Shop {
    /// `web-1` and `web-2` each have a busy `app`, and `web-2` an idle `sidecar` too.
    fn start() -> Self {
        let (node, busy) = (Containerd::start().unwrap(), Workload::C.build().unwrap());
        for pod in ["web-1", "web-2"] {
            let sandbox = node.container(pod).sandbox_of("shop", pod).label("app", "web");
            sandbox.run("sleep", &["600"]).unwrap();
            let app = node.container(&format!("{pod}-app")).in_pod("shop", pod, "app");
            app.image("localhost/web:1").run(&busy, &["600"]).unwrap();
        }
        let sidecar = node.container("web-2-sidecar").in_pod("shop", "web-2", "sidecar");
        sidecar.run("sleep", &["600"]).unwrap();
        let shop = Self::on(node);
        shop.wait_for_containers(3);
        shop
    }

    fn on(node: Containerd) -> Self {
        let collector = Collector::start(BINARY).unwrap();
        let agent = Agent::start(BINARY, &node.socket(), &collector.url(), &[]).unwrap();
        Self { _agent: agent, collector, node }
    }

    fn wait_for_containers(&self, count: usize) {
        wait_until("a capture of every container", || {
            let probe = self.capture(&["-n", "shop", "-d", "1"]).finish();
            Ok(probe.stderr.contains(&format!("{count} done")))
        })
        .unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.collector.client(&["capture"]);
        command.args(arguments).env("NO_PROXY", "*");
        command
    }

    fn capture(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }
}

/// A command in a directory of its own, killed when dropped.
struct Running {
    process: Child,
    directory: Option<TempDir>,
}

/// What a command printed, and the directory that it ran in.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
    directory: TempDir,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        fs::create_dir(path("work")).unwrap();
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(path(name)).unwrap());
        command.current_dir(path("work")).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        Self { process: command.spawn().unwrap(), directory: Some(directory) }
    }

    fn printed(&self, stream: &str) -> String {
        read(self.directory.as_ref().unwrap().path().join(stream))
    }

    /// The ID of the capture that it has started.
    fn id(&self) -> String {
        self.printed("stderr").split_once("capture ").unwrap().1[..16].to_owned()
    }

    /// Waits until stderr has this text.
    fn wait_to_say(&mut self, text: &str) {
        let said = wait_until(text, || {
            let ended = self.process.try_wait()?.is_some();
            Ok(ended || self.printed("stderr").contains(text))
        });
        let stderr = self.printed("stderr");
        assert!(said.is_ok() && stderr.contains(text), "no {text:?} in:\n{stderr}");
    }

    fn finish(mut self) -> Ran {
        let status = wait_for("the command to end", || Ok(self.process.try_wait()?));
        let [stdout, stderr] = ["stdout", "stderr"].map(|stream| self.printed(stream));
        let code = status.unwrap_or_else(|error| panic!("{error}:\n{stderr}")).code();
        Ran { code, stdout, stderr, directory: self.directory.take().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Ran {
    #[track_caller]
    fn expect(self, code: i32, said: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for text in said {
            assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        }
        self
    }

    fn link(&self) -> &str {
        self.stdout.lines().last().unwrap()
    }

    fn id(&self) -> &str {
        self.link().split_once("/?capture=").unwrap().1
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join("work").join(name)
    }

    fn files(&self) -> Vec<String> {
        files_below(&self.path(""))
    }
}

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

/// Their paths from `directory`, in order.
fn files_below(directory: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(files_below(&entry.path()).iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    files.sort();
    files
}

/// The samples in those folded stacks that hold `part`.
fn samples(folded: &str, part: &str) -> u64 {
    let lines = folded.lines().filter(|line| line.contains(part));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}
