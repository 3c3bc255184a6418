//! What can happen while a capture runs.

use std::process::Command;

use pilotlight_rig::signal;
use rustix::process::Signal;

use super::{BINARY, Running, Shop, read, samples};

const WEB_1: [&str; 6] = ["--pod", "web-1", "--name", "{pod}", "--format", "perf,html"];

/// Ctrl-C, or `capture cancel` from elsewhere, ends the sampling and keeps what there is.
#[test]
fn cancelling_keeps_what_was_sampled() {
    let shop = Shop::start();
    let start = || {
        let mut running = Running::start(shop.command(&WEB_1).args(["-d", "200"]));
        running.wait_to_say(": sampling");
        // So that there is something to keep.
        shop.capture(&["--pod", "web-1", "-d", "1"]).finish().expect(0, &[]);
        running
    };
    let running = start();
    signal(&running.process, Signal::INT).unwrap();
    let ran = running.finish().expect(130, &["cancelling", "shop/web-1/app: partial"]);
    assert!(samples(&read(ran.path("web-1.perf")), "heavy") > 5);
    assert!(!read(ran.path("web-1.html")).contains("(200) seconds"));
    let list = shop.capture(&["list"]).finish().stdout;
    assert!(list.lines().any(|row| row.contains(ran.id()) && row.contains("cancelled")), "{list}");

    let running = start();
    let id = running.id();
    let waiting = shop.capture(&["get", &id, "--name", "{pod}"]);
    shop.capture(&["cancel", &id]).finish().expect(0, &["is cancelled"]);
    running.finish().expect(0, &["0 done, 1 partial, 0 failed"]);
    assert_eq!(waiting.finish().expect(0, &[]).files(), ["merged.html", "web-1.html"]);
}

/// The command waits for a collector that is killed, or stopped, in mid-capture.
#[test]
fn command_rides_out_a_collector_restart() {
    let mut shop = Shop::start();
    for kill in [true, false] {
        let mut running = Running::start(shop.command(&WEB_1).args(["-d", "3"]));
        running.wait_to_say(": sampling");
        if kill { shop.collector.kill() } else { shop.collector.terminate().map(drop) }.unwrap();
        running.wait_to_say("lost the collector");
        shop.collector.restart().unwrap();
        let ran = running.finish().expect(0, &["the collector is back", "1 done"]);
        assert!(samples(&read(ran.path("web-1.perf")), "heavy") > 10);
    }
}

/// On a terminal each container has a bar that fills, as far as they fit, and a line that stays.
#[test]
fn terminal_shows_a_bar_for_each_container() {
    let shop = Shop::start();
    for pod in (10..25).map(|number| format!("worker-{number}")) {
        shop.node.container(&pod).in_pod("shop", &pod, "app").run("sleep", &["600"]).unwrap();
    }
    shop.wait_for_containers(18);
    let mut script = Command::new("script");
    script.args([
        "--quiet",
        "--return",
        "--command",
        r#""$BINARY" capture -n shop -d 2"#,
        "/dev/null",
    ]);
    script.env("BINARY", BINARY).env("TERM", "xterm").env_remove("NO_COLOR");
    let ran = Running::start(script.env("PILOTLIGHT_COLLECTOR", shop.collector.url())).finish();
    let screen = ran.expect(0, &[]).stdout;
    for name in ["shop/web-1/app", "shop/web-2/app", "shop/web-2/sidecar"] {
        assert!(screen.contains(&format!("{name:18}  [==========")), "{screen}");
        assert!(screen.contains(&format!("{name}: done")), "{screen}");
    }
    assert!(
        screen.contains("and 2 more") && screen.contains("shop/worker-24/app: done"),
        "{screen}"
    );
    assert!(!screen.contains(": sampling"), "{screen}");
}
