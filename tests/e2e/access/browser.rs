//! The cookie and the host check, header by header. `web.rs` has them in a real browser.

use pilotlight_rig::{Collector, wait_until};
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use super::secrets::{Secrets, token};
use super::{request, status};
use crate::batches::BINARY;

/// The cookie holds no token, outlasts a restart, and goes when its token does.
#[test]
fn session_lasts_as_long_as_its_token() {
    let secrets = Secrets::for_each_role();
    let mut collector = secrets.collector(&[]);
    let url = collector.url();
    let log_in = |origin: &str| {
        let login = request("POST", &format!("{url}/api/v1/session")).header("origin", origin);
        let answer = login.json(&json!({"token": token("read") + "\n"})).send().unwrap();
        answer.headers()["set-cookie"].to_str().unwrap().to_owned()
    };
    let set = log_in(&url);
    assert!(set.ends_with("HttpOnly; SameSite=Strict") && !set.contains("s3cret"), "{set}");
    assert!(log_in(&url.replace("http:", "https:")).ends_with("; Secure"));

    let cookies = format!("theme=dark; {}", set.split(';').next().unwrap());
    let read = || request("GET", &format!("{url}/api/v1/targets")).header("cookie", &cookies);
    collector.kill().and_then(|()| collector.restart()).unwrap();
    assert_eq!(status(read()), 200);
    assert_eq!(status(read().basic_auth("for-a-proxy", Some("in-front"))), 200);
    assert_eq!(status(read().header("sec-fetch-site", "same-site")), 403);
    secrets.replace(&[("read", token("another"))]);
    wait_until("the session to end", || Ok(status(read()) == 401)).unwrap();
}

/// The page learns whether it may take captures before anyone fills in the form.
#[test]
fn session_says_whether_it_can_capture() {
    let can_capture = |request: RequestBuilder| {
        request.send().unwrap().json::<Value>().unwrap()["can_capture"].as_bool().unwrap()
    };
    let secrets = Secrets::for_each_role();
    let guarded = secrets.collector(&[]);
    let url = format!("{}/api/v1/session", guarded.url());
    assert!(!can_capture(request("GET", &url)));
    for (role, expected) in [("read", false), ("capture", true)] {
        assert_eq!(can_capture(request("GET", &url).bearer_auth(token(role))), expected);
        let login = request("POST", &url).json(&json!({"token": token(role)}));
        assert_eq!(can_capture(login), expected);
    }
    let open = Collector::start(BINARY).unwrap();
    assert!(can_capture(request("GET", &format!("{}/api/v1/session", open.url()))));
}

/// On loopback it answers to names that no other site can own, and to those that it is told.
#[test]
fn only_own_names_are_answered() {
    let collector =
        Collector::start_with(BINARY, &["--allow-host", "Profiles.example, b"]).unwrap();
    for (host, expected) in [
        ("localhost:4040", 200),
        ("app.LOCALHOST.", 200),
        ("[::1]:4040", 200),
        ("profiles.example", 200),
        ("b:80", 200),
        ("localhost.site.example", 403),
        ("127.0.0.1.site.example", 403),
        ("notlocalhost", 403),
        ("a.profiles.example", 403),
    ] {
        let read = request("GET", &format!("{}/api/v1/targets", collector.url()));
        assert_eq!(status(read.header("host", host)), expected, "{host}");
    }
}
