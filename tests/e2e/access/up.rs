//! `pilotlight up` behind tokens and TLS.

use std::fs::{self, File};
use std::process::Command;

use pilotlight_rig::{Cgroup, Containerd, Workload, signal, wait_for, wait_until};
use rustix::process::Signal;

use super::secrets::{Secrets, token};
use crate::batches::BINARY;
use crate::collector_errors::assert_fails_with;
use crate::delivery::counts;

/// Its own agent needs no token file and no CA, while everyone else needs both.
#[test]
fn own_agent_gets_in() {
    let (node, host) = (Containerd::start().unwrap(), Cgroup::create().unwrap());
    let (secrets, tls) =
        (Secrets::new(&[("read", token("read"))]), Secrets::certificate("IP:127.0.0.1"));
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("log");
    let mut command = host.command(BINARY);
    command.args(["up", "--listen", "127.0.0.1:0", "--interval", "1s"]);
    command.args(["--token-dir", &secrets.path("")]);
    command.args(["--tls-cert", &tls.path("tls.crt"), "--tls-key", &tls.path("tls.key")]);
    command
        .arg("--containerd-socket")
        .arg(node.socket())
        .arg("--cgroup-root")
        .arg(host.directory());
    command.arg("--data-dir").arg(directory.path().join("data"));
    command.arg("--state-dir").arg(directory.path().join("state"));
    let mut up = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
    let url = wait_for("the URL", || {
        let log = fs::read_to_string(&log)?;
        assert!(up.try_wait()?.is_none(), "{log}");
        Ok(log.split(' ').find(|word| word.starts_with("https://")).map(str::to_owned))
    });
    let query = || {
        let mut command = Command::new(BINARY);
        command.args(["query", "--tls-ca", &tls.path("ca.crt"), "--collector"]);
        command.arg(url.as_ref().unwrap());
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
