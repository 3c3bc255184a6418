//! `--upload`, to a real nginx.

use std::fs;
use std::process::Command;

use super::nginx::{Nginx, PASSWORD, USER};
use super::{Running, Shop, files_below, read};

fn as_user(mut command: Command, password: &str) -> Running {
    command.env("PILOTLIGHT_UPLOAD_USER", USER).env("PILOTLIGHT_UPLOAD_PASSWORD", password);
    Running::start(&mut command)
}

/// Reports arrive whole under their container's name, with the login from either source, and over
/// TLS only to a server that the CA vouches for.
#[test]
fn reports_are_put_below_their_container() {
    let (shop, nginx) = (Shop::start(), Nginx::start());
    let base = "repository/raw-storage/async-profiler";
    let url = format!("http://{}/{base}", nginx.http);
    let flags = ["-n", "shop", "-l", "app=web", "-c", "app", "-d", "1", "--upload", &url];
    let ran = as_user(shop.command(&flags), PASSWORD).finish();
    let ran = ran.expect(0, &[&format!("uploaded {url}/app/web-1_cpu_")]);
    let stored = nginx.path(&format!("store/{base}/app"));
    assert_eq!((files_below(&stored), ran.files().len()), (ran.files(), 3));
    for name in ran.files() {
        assert!(read(stored.join(&name)) == read(ran.path(&name)), "{name} differs");
    }
    assert!(nginx.requests(base)[0].starts_with("PUT 201 text/html"));

    let login = nginx.path("login").display().to_string();
    fs::write(&login, format!("\u{feff}{USER}:{PASSWORD}\r\n")).unwrap();
    let get = |host: &str, ca: Option<String>| {
        let url = format!("https://{host}:{}/tls/", nginx.https.port());
        let mut command = shop.command(&["get", ran.id(), "--name", "{pod}", "--upload", &url]);
        command.args(["--upload-auth-file", &login]).args(ca.map(|it| format!("--upload-ca={it}")));
        Running::start(&mut command).finish()
    };
    let (ca, other) = (nginx.certificate.path("ca.crt"), Nginx::start());
    for (host, ca, said) in [
        ("127.0.0.1", None, "--upload-ca"),
        ("127.0.0.1", Some(other.certificate.path("ca.crt")), "unknown CA"),
        ("localhost", Some(ca.clone()), "not valid for name"),
    ] {
        assert!(!get(host, ca).expect(2, &[said]).stderr.contains("trying again"));
    }
    assert_eq!(nginx.requests("/tls/"), [""; 0]);
    get("127.0.0.1", Some(ca)).expect(0, &[]);
    let names = ["app/merged.html", "app/web-1.html", "app/web-2.html"];
    assert_eq!(files_below(&nginx.path("store/tls")), names);
}

/// A fault that may pass is tried again, and one that will not is not. Either way the file is kept,
/// and only its own target fails.
#[test]
fn failed_upload_keeps_the_file_and_fails_its_target() {
    let (shop, nginx) = (Shop::start(), Nginx::start());
    let taken = shop.capture(&["-n", "shop", "-d", "1"]).finish().expect(0, &[]);
    let upload = |place: &str, password| {
        let url = format!("http://{}/{place}", nginx.http);
        as_user(shop.command(&["get", taken.id(), "--upload", &url]), password)
    };

    let ran = upload("wrong", "hunter2").finish().expect(3, &["401", "which is kept", "3 failed"]);
    assert!(!ran.stderr.contains("hunter2"));
    assert_eq!(ran.files(), taken.files());
    nginx.assert_requests("/wrong/", 4);

    upload("moved", PASSWORD).finish().expect(3, &["307", "/elsewhere/"]);
    assert_eq!(nginx.requests("/elsewhere/"), [""; 0]);

    upload("partly", PASSWORD).finish().expect(1, &["403", "2 done, 0 partial, 1 failed"]);
    let stored = files_below(&nginx.path("store/partly"));
    let directories: Vec<_> = stored.iter().map(|it| it.split_once('/').unwrap().0).collect();
    assert_eq!(directories, ["app", "app", "merged"]);

    fs::write(nginx.path("down"), "").unwrap();
    let ran = upload("down", PASSWORD).finish().expect(3, &["503", "trying again in 4 s"]);
    assert_eq!(ran.files(), taken.files());
    nginx.assert_requests("/down/", 4 + 3);

    let mut running = upload("back", PASSWORD);
    running.wait_to_say("trying again");
    fs::remove_file(nginx.path("down")).unwrap();
    running.finish().expect(0, &["3 done"]);
    assert_eq!(files_below(&nginx.path("store/back")).len(), 4);
}
