//! Beside the tool whose files `--format perf,svg` replaces.

use std::fs;
use std::process::Command;
use std::time::Duration;

use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Containerd, kernel, signal, wait_until};
use rustix::process::Signal;

use super::{Running, Shop, read, samples};

/// Both watch the same five seconds of CPU time, and find the same stacks in the same shares.
#[test]
fn perf_and_svg_agree_with_bcc() {
    let program = compile_c("faults", "faults.c", &["-O0", "-fno-omit-frame-pointer"]).unwrap();
    let shop = Shop::on(Containerd::start().unwrap());
    let container = shop.node.container("app").in_pod("shop", "web-1", "app");
    let container = container.run(program, &[]).unwrap();
    let freeze = |frozen| container.cgroup().freeze(frozen).unwrap();
    shop.wait_for_containers(1);
    freeze(true);

    let bcc = start_bcc(container.cgroup().pids().unwrap()[0]);
    let flags = ["-c", "app", "-d", "200", "--format", "perf,svg", "--name", "{container}"];
    let mut ours = shop.capture(&flags);
    ours.wait_to_say(": sampling");
    let enough = container.cpu_time().unwrap() + Duration::from_secs(5);
    freeze(false);
    wait_until("the program to run", || Ok(container.cpu_time()? >= enough)).unwrap();
    freeze(true);
    [&bcc, &ours].iter().for_each(|it| signal(&it.process, Signal::INT).unwrap());
    let (theirs, ours) = (bcc.finish().expect(0, &[]).stdout, ours.finish().expect(130, &[]));
    let (perf, svg) = (read(ours.path("app.perf")), read(ours.path("app.svg")));

    let totals = [&perf, &theirs].map(|folded| samples(folded, "faults;") as f64);
    eprintln!("samples: {} here, {} by bcc", totals[0], totals[1]);
    assert!((totals[0] / totals[1] - 1.0).abs() < 0.1, "{totals:?}");
    let share =
        |folded, part: &str| 100.0 * samples(folded, part) as f64 / samples(folded, "") as f64;
    for part in [";main;outer;heavy ", ";main;outer;light ", ";main;outer;touch;-;", ";-;"] {
        let [found, expected] = [&perf, &theirs].map(|folded| share(folded, part));
        eprintln!("{part}: {found:.1}% here, {expected:.1}% by bcc");
        assert!(expected > 5.0 && (found - expected).abs() < 6.0, "{part}\n{perf}\n{theirs}");
    }
    for name in ["heavy", "light"] {
        let tooltip = svg.split_once(&format!("<title>{name} (")).unwrap().1;
        let drawn = tooltip.split_once("%)").unwrap().0.rsplit_once(' ').unwrap().1;
        let expected = share(&theirs, &format!(";{name}"));
        eprintln!("{name}: {drawn}% in the SVG, {expected:.1}% by bcc");
        assert!((drawn.parse::<f64>().unwrap() - expected).abs() < 6.0);
    }
}

/// Returns once it samples.
fn start_bcc(pid: u32) -> Running {
    let mut command = Command::new("profile-bpfcc");
    command.args(["-dF", "99", "-f", "-p", &pid.to_string()]).env_remove("DEBUGINFOD_URLS");
    kernel::give_headers_to(&mut command).unwrap();
    let mut bcc = Running::start(&mut command);
    wait_until("bcc to open its perf events", || {
        anyhow::ensure!(bcc.process.try_wait()?.is_none(), bcc.printed("stderr"));
        let files = fs::read_dir(format!("/proc/{}/fd", bcc.process.id()))?.flatten();
        let mut files = files.flat_map(|file| fs::read_link(file.path()));
        Ok(files.any(|file| file.ends_with("anon_inode:[perf_event]")))
    })
    .unwrap();
    bcc
}
