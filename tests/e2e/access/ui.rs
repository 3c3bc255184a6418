//! `pilotlight ui`, which serves a distant collector's page on this machine.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use pilotlight_rig::wait_until;
use serde_json::json;

use super::secrets::{Secrets, token};
use super::{request, status};
use crate::recorded::Running;

/// Killed when dropped.
pub(crate) struct Ui {
    _process: Running,
    /// As printed.
    pub(crate) url: String,
}

impl Ui {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next();
        Self { _process: process, url: line.expect("`ui` printed no URL").unwrap() }
    }

    fn api(&self, route: &str) -> String {
        format!("{}api/v1/{route}", self.url.split('#').next().unwrap())
    }

    fn log_in(&self, token: &str) -> Option<String> {
        let answer = request("POST", &self.api("session")).json(&json!({"token": token})).send();
        let set = answer.unwrap().headers().get("set-cookie")?.clone();
        set.to_str().unwrap().split(';').next().map(str::to_owned)
    }
}

/// The printed link logs in without showing the token, and it works through a collector's restart.
#[test]
fn link_stands_in_for_the_token() {
    let (secrets, tls) = (Secrets::for_each_role(), Secrets::certificate("IP:127.0.0.1"));
    let mut collector =
        secrets.collector(&["--tls-cert", &tls.path("tls.crt"), "--tls-key", &tls.path("tls.key")]);
    let flags = ["ui", "--token-file", &secrets.path("read"), "--tls-ca", &tls.path("ca.crt")];
    let ui = Ui::start(&mut collector.client(&flags));
    assert!(!ui.url.contains("s3cret"), "{}", ui.url);
    assert_eq!(status(request("GET", &ui.url)), 200);
    assert_eq!(status(request("GET", &ui.api("targets"))), 401);

    let cookie = ui.log_in(ui.url.split_once("#token=").unwrap().1).unwrap();
    let read = || request("GET", &ui.api("targets")).header("cookie", &cookie);
    assert_eq!(read().send().unwrap().text().unwrap(), r#"{"agents":[],"targets":[]}"#);
    assert_eq!(status(read().header("host", "site.example")), 403);
    assert_eq!(status(read().header("origin", "http://127.0.0.1:1")), 403);

    collector.kill().unwrap();
    assert_eq!(status(read()), 502);
    collector.restart().unwrap();
    wait_until("the relay to reconnect", || Ok(status(read()) == 200)).unwrap();
}

/// With no token of its own, it passes the browser's login on to the collector.
#[test]
fn login_goes_through_without_a_token() {
    let secrets = Secrets::for_each_role();
    let collector = secrets.collector(&[]);
    let ui = Ui::start(&mut collector.client(&["ui"]));
    assert_eq!(status(request("GET", &ui.api("targets"))), 401);
    assert_eq!(ui.log_in(&token("agent")), None);
    let cookie = ui.log_in(&token("read")).unwrap();
    assert_eq!(status(request("GET", &ui.api("targets")).header("cookie", cookie)), 200);
}
