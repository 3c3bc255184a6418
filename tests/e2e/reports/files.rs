//! The files, the link and the exit code.

use std::fs;
use std::process::Command;

use jiff::Timestamp;

use super::{BINARY, Running, Shop, read, samples};
use crate::access::ui::Ui;

/// Each container gets a file in each format, the merged one adds them up, and `get` repeats it.
#[test]
fn every_container_gets_its_files_and_one_is_merged() {
    let shop = Shop::start();
    let flags = ["-n", "shop", "-l", "app in (web)", "-d", "2", "--format", "perf,HTML"];
    let mut command = shop.command(&flags);
    command.args(["--reason", "slow\u{1b}[2J checkout", "--requested-by", "on-call"]);
    let ran = Running::start(command.env("TZ", "Asia/Kolkata")).finish();
    let ran = ran.expect(0, &["shop/web-1/app: sampling", "shop/web-2/sidecar: done", "3 done"]);
    assert!(!ran.stderr.contains(['\u{1b}', '\r']), "{:?}", ran.stderr);

    let time = ran.files()[0].replace("merged_cpu_", "").replace(".html", "");
    let utc = format!("{}T{}Z", &time[..10], time[11..].replace('-', ":")).parse::<Timestamp>();
    assert!(Timestamp::now().duration_since(utc.unwrap()).abs().as_secs() < 300);
    let name = |stem: &str, extension: &str| format!("{stem}_cpu_{time}.{extension}");
    let stems = ["merged", "web-1", "web-2_app", "web-2_sidecar"];
    let names = stems.map(|stem| [name(stem, "html"), name(stem, "perf")]).concat();
    assert_eq!(ran.files(), names);
    assert!(names.iter().all(|name| ran.stdout.lines().any(|line| line == name)));
    assert_eq!(ran.link(), format!("{}/?capture={}", shop.collector.url(), ran.id()));

    let folded = stems.map(|stem| read(ran.path(&name(stem, "perf"))));
    let [merged, first, second, idle] = folded.each_ref().map(|it| samples(it, "outer;heavy"));
    assert!(first > 10 && second > 10, "{folded:?}");
    assert_eq!((merged, idle), (first + second, 0));
    let title = format!("<title>(2) seconds [cpu] web-1 localhost/web:1 {time}</title>");
    assert!(read(ran.path(&name("web-1", "html"))).contains(&title));

    let flags = ["get", ran.id(), "--format", "perf", "--name", "{container}", "--out-dir", "a/b"];
    let again =
        Running::start(shop.command(&flags).args(["--web-url", "https://ingress/profiles"]));
    let again = again.finish().expect(0, &["the same name"]);
    assert_eq!(again.link(), format!("https://ingress/profiles/?capture={}", ran.id()));
    let names = ["app_web-1", "app_web-2", "merged", "sidecar"].map(|it| format!("a/b/{it}.perf"));
    assert_eq!(again.files(), names);
    assert_eq!(read(again.path(&names[0])), folded[1]);

    let list = shop.capture(&["list", "--limit", "1"]).finish().expect(0, &["--before"]);
    let row = list.stdout.lines().nth(1).unwrap();
    for cell in [ran.id(), "finished", "-n shop -l app in (web)", "on-call", r"slow\u{1b}[2J"] {
        assert!(row.contains(cell), "no {cell:?} in {row:?}");
    }
}

/// One pod's profile gets the name that was asked for, with no merged copy to contest it.
#[test]
fn only_profile_gets_the_name_asked_for() {
    let shop = Shop::start();
    let ran = shop.capture(&["--pod", "web-1", "-d", "1", "--name", "inc_{event}"]).finish();
    let ran = ran.expect(0, &[]);
    assert_eq!(ran.files(), ["inc_cpu.html"]);
    assert!(read(ran.path("inc_cpu.html")).contains("[cpu] web-1 "));
    assert!(!ran.stderr.contains("the same name"), "{}", ran.stderr);
}

/// The exit code counts the targets that failed, each says why, and no match shows what is near.
#[test]
fn failures_are_counted_and_explained() {
    let shop = Shop::start();
    let ran = shop.capture(&["-n", "shop", "-e", "alloc", "-d", "1"]).finish();
    let ran = ran.expect(3, &["shop/web-1/app: failed: ", "JVM", "0 done, 0 partial, 3 failed"]);
    assert_eq!(ran.files(), [""; 0]);
    shop.capture(&["get", ran.id()]).finish().expect(3, &["shop/web-2/sidecar: failed: "]);

    let ran =
        shop.capture(&["--pod", "web-1", "-e", "cpu,lock", "-d", "1", "--name", "{event}-{pod}"]);
    let ran = ran.finish().expect(0, &["shop/web-1/app: partial", "lock"]);
    assert_eq!(ran.files(), ["cpu-merged.html", "cpu-web-1.html"]);

    shop.capture(&["-n", "shop", "--pod", "web-3"]).finish().expect(1, &["web-1"]);
    shop.capture(&["get", "0123456789abcdef"]).finish().expect(1, &["0123456789abcdef"]);
}

/// Chromium reads a report from the disk, and opens the link: see collector/ui/e2e/capture.spec.ts.
#[test]
fn report_and_link_open_in_a_browser() {
    let shop = Shop::start();
    let flags =
        ["-l", "app=web", "-e", "cpu,wall,lock", "-d", "3", "--name", "{pod}-{container}-{event}"];
    let mut command = shop.command(&flags);
    let ran = Running::start(command.args(["--reason", "<img src=x> \"slow\""])).finish();
    let ran = ran.expect(0, &[]);
    let failed = shop.capture(&["--pod", "web-1", "-e", "alloc"]).finish().expect(1, &[]);
    let mut running = shop.capture(&["--pod", "web-2", "-d", "200"]);
    running.wait_to_say(": sampling");
    let mut browser = crate::web::playwright("capture").unwrap();
    browser.env("PILOTLIGHT_COLLECTOR", shop.collector.url());
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, "any-token-makes-ui-ask-for-a-login").unwrap();
    let ui = Ui::start(
        shop.collector.client(&["ui", "--capture", failed.id(), "--token-file"]).arg(token.path()),
    );
    browser.env("REPORT", ran.path("web-1-app-cpu.html")).env("CAPTURE_LINK", ran.link());
    browser.env("FAILED_UI_LINK", &ui.url).env("RUNNING_ID", running.id());
    assert!(browser.status().unwrap().success());
}

/// What would spoil a capture is found before one is started.
#[test]
fn bad_flags_are_refused_before_anything_starts() {
    let collector = pilotlight_rig::Collector::start(BINARY).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let file = scratch.path().join("file").display().to_string();
    fs::write(&file, "hunter2\n").unwrap();
    let [http, https] = ["http", "https"].map(|it| format!("{it}://{}", collector.address()));
    let with_login = format!("https://ci:hunter2@{}/", collector.address());
    let cases: [(&[&str], _, _); 12] = [
        (&[], 1, "nothing is chosen"),
        (&["-n", "shop", "-l", " "], 2, "it is empty"),
        (&["-n", "shop", "--format", "svg,png"], 2, "\"png\" is not a format"),
        (&["-n", "shop", "--name", "../{pod}"], 2, "--out-dir"),
        (&["-n", "shop", "--out-dir", &file], 1, "cannot write in"),
        (&["-n", "shop", "--upload", &with_login], 1, "PILOTLIGHT_UPLOAD_PASSWORD"),
        (&["-n", "shop", "--upload", "nexus/raw"], 1, "write it like https://"),
        (&["-n", "shop", "--upload", &https, "--upload-auth-file", &file], 1, "USER:PASSWORD"),
        (&["-n", "shop", "--upload", &https, "--upload-auth-file", "ci:hunter2"], 1, "of a file"),
        (&["-n", "shop", "--upload", &https, "--upload-ca", &file], 1, "PEM"),
        (&["-n", "shop", "--upload", &http, "--upload-ca", &file], 1, "without TLS"),
        (&["cancel", "../x"], 2, "16 hexadecimal digits"),
    ];
    let run = |command: &mut Command| Running::start(command).finish();
    for (flags, code, said) in cases {
        let ran = run(collector.client(&["capture"]).args(flags)).expect(code, &[said]);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
    run(&mut collector.client(&["capture", "list"])).expect(0, &["there are no captures"]);
}
