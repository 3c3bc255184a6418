//! `record`, `doctor` and `up` as their users meet them.

use std::io::{BufRead as _, BufReader};
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Output, Stdio};

use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Containerd, output_of, signal, wait_until};
use rustix::process::Signal;

use crate::collector_errors::assert_fails_with;
use crate::recorded::{BINARY, Recorded, Running, cases, record_script, recorder, spinner};

fn run(arguments: &[&str]) -> Output {
    Command::new(BINARY).args(arguments).output().unwrap()
}

/// The binary, run with `directory` hidden.
fn without(directory: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-ec", r#"mount -t tmpfs none "$0"; exec "$@""#, directory, BINARY]);
    command
}

/// The command's exit code is the recorder's, as a shell would report it.
#[test]
fn exit_code_is_the_commands() {
    for (script, code) in [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)] {
        assert_eq!(run(&["record", "--", "sh", "-c", script]).status.code(), Some(code));
    }
    let missing = run(&["record", "--", "no-such-program"]);
    assert_eq!((missing.status.code(), missing.stdout.len()), (Some(127), 0));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("cannot run no-such-program"));
}

/// What the command prints goes to stderr if the profile has stdout, and to stdout if not.
#[test]
fn commands_output_stays_out_of_the_profile() {
    let output = run(&["record", "--format", "json", "--", "echo", "hello"]);
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["type"], "cpu");
    assert!(String::from_utf8_lossy(&output.stderr).contains("hello\n"));
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    assert_eq!(
        run(&["record", "-o", file.path().to_str().unwrap(), "--", "echo", "hello"]).stdout,
        b"hello\n"
    );
}

/// A daemon that the command starts is followed after its own parent has exited.
#[test]
fn orphans_are_followed() {
    let script = r#"("$1" spin 1 &) | cat"#;
    record_script(&[], script, &[&spinner("a")]).assert_mostly(0.9, ";main;spin_a;");
}

/// A command is ended when the duration is over, and that is no failure.
#[test]
fn duration_ends_a_command() {
    Recorded::of(recorder().args(["-d", "1s", "--"]).arg(cases()).args(["spin", "600"]))
        .assert_mostly(0.9, ";main;spin;");
}

/// A container is recorded by its pod's name, and an unknown name lists those that run.
#[test]
fn container_is_recorded_by_name() {
    let node = Containerd::start().unwrap();
    let _container = node
        .container("c1")
        .in_pod("shop", "web-0", "app")
        .run(spinner("a"), &["spin", "600"])
        .unwrap();
    let by_name = |name: &str| {
        let mut command = recorder();
        command.args(["-d", "1", "--container", name, "--containerd-socket"]).arg(node.socket());
        command
    };
    Recorded::of(&mut by_name("web-0")).assert_mostly(0.9, ";main;spin_a;");
    assert_fails_with(&mut by_name("wbe"), &["no container is called \"wbe\"", "shop/web-0/app"]);
}

/// Each way of not being able to start gives one message, with its cause and remedy.
#[test]
fn failure_to_start_is_one_message() {
    assert_fails_with(
        recorder().args(["--pid", "2147483647"]),
        &["there is no process 2147483647"],
    );
    assert_fails_with(
        without("/sys/kernel/btf").args(["record", "--", "true"]),
        &["cannot read /sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF"],
    );

    // The checkout may be out of another user's reach.
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join("pilotlight");
    output_of(
        Command::new("sh").args(["-ec", r#"cp "$0" "$1"; chmod 755 "${1%/*}""#, BINARY]).arg(&copy),
    )
    .unwrap();
    for arguments in [&["up"][..], &["agent"], &["record", "--", "true"]] {
        assert_fails_with(
            Command::new(&copy).args(arguments).uid(65534).gid(65534),
            &["CAP_BPF", "run as root"],
        );
    }
}

/// Nothing needs tracefs or debugfs, which pods do not have.
#[test]
fn tracefs_is_not_needed() {
    let mut command = crate::recorded::with_record_arguments(without("/sys/kernel/tracing"));
    Recorded::of(command.arg("--").arg(cases()).args(["spin", "0.5"]))
        .assert_mostly(0.9, ";main;spin;");
}

/// `doctor` passes on a node that works, and names what is missing on one that does not.
#[test]
fn doctor_tells_good_from_bad() {
    let node = Containerd::start().unwrap();
    let good =
        output_of(Command::new(BINARY).args(["doctor", "--containerd-socket"]).arg(node.socket()))
            .unwrap();
    assert!(
        good.lines().all(|line| line.starts_with("ok ")) && good.contains("a trial took"),
        "{good}"
    );

    let bad = without("/sys/kernel/btf")
        .args(["doctor", "--containerd-socket", "/no/socket"])
        .output()
        .unwrap();
    let text = String::from_utf8(bad.stdout).unwrap();
    let failed: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix("FAIL")?.split_whitespace().next())
        .collect();
    assert_eq!((bad.status.code(), failed), (Some(1), vec!["kernel", "runtime"]), "{text}");
}

/// With no containerd, `up` says so once and profiles the host, and SIGTERM ends it cleanly.
#[test]
fn up_profiles_the_host_without_containerd() {
    // A cgroup of the test's stands in for the host, so that nothing else is sampled.
    let (host, directory) =
        (pilotlight_rig::Cgroup::create().unwrap(), tempfile::tempdir().unwrap());
    let mut up = host.command("unshare");
    let script =
        r#"mount -t tmpfs none /run; mount -t cgroup2 none /sys/fs/cgroup; exec "$0" "$@""#;
    up.args([
        "-mC",
        "sh",
        "-ec",
        script,
        BINARY,
        "up",
        "--listen",
        "127.0.0.1:0",
        "--interval",
        "1s",
    ]);
    up.arg("--data-dir")
        .arg(directory.path().join("data"))
        .arg("--state-dir")
        .arg(directory.path());
    let mut up = Running(up.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(up.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut said = Vec::new();
    let url = log.find_map(|line| {
        said.push(line.clone());
        Some(line.split_once("open ")?.1.split(' ').next()?.to_owned())
    });
    let url = url.unwrap_or_else(|| panic!("{said:?}"));

    let _busy = Running::start(host.command(spinner("a")).args(["spin", "600"]));
    wait_until("the host's process to appear", || {
        let folded = output_of(Command::new(BINARY).args([
            "query",
            "cpu",
            "--format",
            "folded",
            "--collector",
            &url,
        ]))?;
        Ok(Recorded::parse(&folded).whole().with(";main;spin_a;").total() > 50)
    })
    .unwrap();
    signal(&up.0, Signal::TERM).unwrap();
    said.extend(log);
    assert!(up.0.wait().unwrap().success(), "{said:?}");
    assert_eq!(
        said.iter().filter(|line| line.contains("found no container runtime")).count(),
        1,
        "{said:?}"
    );
}

/// Ten equal jobs on a timer of one second, which is 99 periods. Ticks with a fixed phase would all
/// fall in one job. By chance, one has over 60% of them less than once in a million runs.
#[test]
fn ticks_do_not_lock_on_to_a_timer() {
    let ticker = compile_c("ticker", "ticker.c", &["-O2"]).unwrap();
    let mut command = Command::new(BINARY);
    command.args(["record", "--format", "folded", "--"]).arg(ticker).args(["1000", "30"]);
    let recorded = Recorded::of(&mut command).with(";job_");
    assert!(recorded.total() >= 20, "{recorded:?}");
    for job in 0..10 {
        let samples = recorded.with(&format!(";job_{job};")).total();
        assert!(samples * 10 <= recorded.total() * 6, "{recorded:?}");
    }
}
