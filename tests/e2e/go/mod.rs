//! Go's own profiles, from stand-ins for the components. The Kubernetes test has the real ones.

mod rounds;
mod trust;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use pilotlight_rig::{Agent, Collector, Containerd, output_of, wait_for, wait_until, workloads};
use tempfile::TempDir;

use crate::batches::BINARY;
use crate::recorded::Running;

const TOKEN: &str = "the-agents-token";

/// `tests/workloads/pprof.go`.
pub(crate) fn workload() -> PathBuf {
    let compiler = ["env", "CGO_ENABLED=0", "go", "build", "-ldflags=-s -w"];
    workloads::build("pprof", &compiler, &["pprof.go"], &[]).unwrap()
}

/// A node, a collector, and a directory with a service account's files and two certificates.
struct Site {
    node: Containerd,
    collector: Collector,
    directory: TempDir,
}

/// A process of the host, which ends with its node.
struct Server {
    _process: Running,
    log: PathBuf,
    port: u16,
}

impl Site {
    fn start() -> Self {
        Self::with(Collector::start(BINARY).unwrap())
    }

    fn with(collector: Collector) -> Self {
        let directory = TempDir::new().unwrap();
        let script = r#"new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                                -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" "${@:2}"; }
            leaf=(-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:kubernetes.default.svc)
            new ca && new own "${leaf[@]}" && new certified "${leaf[@]}" -CA ca.crt -CAkey ca.key"#;
        output_of(Command::new("bash").args(["-c", script]).current_dir(&directory)).unwrap();
        fs::write(directory.path().join("token"), TOKEN).unwrap();
        Self { node: Containerd::start().unwrap(), collector, directory }
    }

    /// The command line of the workload under a component's name, with one of the certificates.
    fn command_line(&self, name: &str, certificate: &str) -> [String; 4] {
        let path = |name: &str| self.directory.path().join(name).display().to_string();
        fs::copy(workload(), path(name)).unwrap();
        let [certificate, key] = ["crt", "key"].map(|end| path(&format!("{certificate}.{end}")));
        [path(name), "127.0.0.1:0".into(), certificate, key]
    }

    /// With a self-signed certificate.
    fn on_host(&self, name: &str) -> Server {
        let [program, arguments @ ..] = self.command_line(name, "own");
        let log = self.directory.path().join(format!("{name}.log"));
        let mut command = self.node.command(program);
        let process = command.args(arguments).stdout(File::create(&log).unwrap()).spawn().unwrap();
        Server { _process: Running(process), port: port_in(|| Ok(fs::read_to_string(&log)?)), log }
    }

    /// Starts an agent for these components and ports, and waits until a capture would find them.
    fn agent(&self, components: &[(&str, u16)], flags: &[&str]) -> Agent {
        let mut all = vec![format!("--service-account-dir={}", self.directory.path().display())];
        for (name, port) in components {
            all.extend([format!("--components={name}"), format!("--component-port={name}={port}")]);
        }
        let all: Vec<_> = all.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        // Where the tests run in a pod, its cluster is none of theirs.
        let mut command = Command::new(BINARY);
        command.env_remove("KUBERNETES_SERVICE_HOST");
        let agent = Agent::start_with(command, &self.node.socket(), &self.collector.url(), &all);
        let probe = format!("--component {} -e goroutine --format top", components[0].0);
        wait_until("the components", || Ok(!self.capture(&probe).stderr.contains("no agent has")))
            .unwrap();
        agent.unwrap()
    }

    fn command(&self, words: &str, out: &Path) -> Command {
        let words: Vec<_> = ["capture"].into_iter().chain(words.split(' ')).collect();
        let mut command = self.collector.client(&words);
        command.current_dir(out);
        command
    }

    fn capture(&self, words: &str) -> Outcome {
        let out = TempDir::new().unwrap();
        let output = self.command(words, out.path()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Outcome { code: output.status.code().unwrap(), stdout, stderr, files: names_in(out.path()) }
    }
}

#[derive(Debug)]
struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
    files: Vec<String>,
}

/// In order, and with `TIME` for each timestamp.
pub(crate) fn names_in(directory: &Path) -> Vec<String> {
    let name = |file: fs::DirEntry| {
        let name = file.file_name().into_string().unwrap();
        let (before, after) = name.split_once("Profile_").unwrap();
        format!("{before}Profile_TIME{}", &after["2026-01-31_09-00-00".len()..])
    };
    let mut names: Vec<_> = fs::read_dir(directory).unwrap().flatten().map(name).collect();
    names.sort();
    names
}

fn port_in(output: impl Fn() -> Result<String>) -> u16 {
    let port = |text: String| text.split_once('\n')?.0.rsplit(':').next()?.parse().ok();
    wait_for("the server to listen", || Ok(output().ok().and_then(port))).unwrap()
}

impl Server {
    fn requests(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["-fsk", "-o", "/dev/null", "--noproxy", "*"]);
        curl.arg(format!("https://127.0.0.1:{}{path}", self.port));
        curl
    }

    /// Has it answer requests for profiles with this status or, for 0, with the real profiles.
    fn answer(&self, status: u16) {
        output_of(&mut self.curl(&format!("/answer/{status}"))).unwrap();
    }
}
