//! Who gets into `pilotlight up`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use pilotlight_rig::{Cgroup, Containerd, Workload, output_of, signal, wait_for, wait_until};
use rustix::process::Signal;

use super::secrets::{Secrets, token};
use crate::batches::BINARY;
use crate::collector_errors::assert_fails_with;
use crate::delivery::counts;

/// Starts `up` on a free port, with `host` as the whole machine. Gives it and its URL.
fn start(
    node: &Containerd,
    host: &Cgroup,
    directory: &Path,
    configure: impl FnOnce(&mut Command),
) -> (Child, String) {
    let log = directory.join("log");
    let mut command = host.command(BINARY);
    command.args(["up", "--listen", "127.0.0.1:0", "--interval", "1s"]);
    command.arg("--containerd-socket").arg(node.socket());
    command.arg("--cgroup-root").arg(host.directory());
    command.arg("--data-dir").arg(directory.join("data"));
    command.arg("--state-dir").arg(directory.join("state"));
    configure(&mut command);
    let mut up = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
    let url = wait_for("the URL", || {
        let log = fs::read_to_string(&log)?;
        assert!(up.try_wait()?.is_none(), "{log}");
        Ok(log.split(' ').find(|word| word.contains("://127.0.0.1:")).map(str::to_owned))
    });
    (up, url.unwrap())
}

/// With no tokens, root and the user who ran sudo get in as they are, and no other user does.
#[test]
fn only_root_and_its_starter_get_in() {
    const STARTER: u32 = 4242;
    const STRANGER: u32 = 4243;
    let node = Containerd::start().unwrap();
    let host = Cgroup::create().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let (mut up, url) = start(&node, &host, directory.path(), |command| {
        command.env("SUDO_UID", STARTER.to_string());
    });
    let status = |user: u32, path: &str, flags: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}"]);
        output_of(curl.args(flags).arg(format!("{url}{path}")).uid(user).gid(user)).unwrap()
    };
    for path in ["/", "/api/v1/targets", "/metrics"] {
        let statuses = [0, STARTER, STRANGER].map(|user| status(user, path, &[]));
        assert_eq!(statuses, ["200", "200", "403"], "{path}");
    }
    let capture = ["-H", "Content-Type: application/json", "-d", r#"{"namespace": "none"}"#];
    let statuses = [STARTER, STRANGER].map(|user| status(user, "/api/v1/captures", &capture));
    assert_eq!(statuses, ["404", "403"]);

    // The checkout may be out of another user's reach, but a descriptor of the binary is not.
    let query = |user: u32| {
        let mut command = Command::new("/proc/self/fd/0");
        command.stdin(File::open(BINARY).unwrap()).uid(user).gid(user);
        command.args(["query", "--collector", &url]);
        command
    };
    let mut workload = host.command(Workload::C.build().unwrap()).arg("600").spawn().unwrap();
    let found = || counts(&mut query(STARTER));
    wait_until("its stacks", || Ok(found().keys().any(|stack| stack.contains(";main;")))).unwrap();
    workload.kill().unwrap();
    workload.wait().unwrap();
    assert_fails_with(&mut query(STRANGER), &["only root and the user who started"]);
    signal(&up, Signal::TERM).unwrap();
    assert!(up.wait().unwrap().success());
}

/// Its own agent needs no token file and no CA, while everyone else needs both.
#[test]
fn own_agent_gets_in() {
    let (node, host) = (Containerd::start().unwrap(), Cgroup::create().unwrap());
    let (secrets, tls) =
        (Secrets::new(&[("read", token("read"))]), Secrets::certificate("IP:127.0.0.1"));
    let directory = tempfile::tempdir().unwrap();
    let (mut up, url) = start(&node, &host, directory.path(), |command| {
        command.args(["--token-dir", &secrets.path("")]);
        command.args(["--tls-cert", &tls.path("tls.crt"), "--tls-key", &tls.path("tls.key")]);
    });
    let query = || {
        let mut command = Command::new(BINARY);
        command.args(["query", "--tls-ca", &tls.path("ca.crt"), "--collector"]);
        command.arg(&url);
        command
    };

    let mut workload = host.command(Workload::C.build().unwrap()).arg("600").spawn().unwrap();
    let found = || counts(query().args(["--token-file", &secrets.path("read")]));
    wait_until("its stacks", || Ok(found().keys().any(|stack| stack.contains(";main;")))).unwrap();
    workload.kill().unwrap();
    workload.wait().unwrap();
    assert_fails_with(&mut query(), &["needs a token"]);
    signal(&up, Signal::TERM).unwrap();
    assert!(up.wait().unwrap().success());
}
