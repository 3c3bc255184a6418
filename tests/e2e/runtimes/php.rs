//! PHP.

use std::path::Path;
use std::process::Command;

use pilotlight_rig::wait_until;
use pilotlight_rig::workloads::sources;

use super::{SYSTEM_CALL, Site, assert_in_order, builds, line_of, record};
use crate::recorded::{Recorded, Running, recorder};

const PACKAGES: [&str; 4] = ["php=7.4", "php=8.0", "php=8.1", "php=8.5"];
const JIT: [&str; 3] =
    ["-dopcache.enable_cli=1", "-dopcache.jit=tracing", "-dopcache.jit_buffer_size=16M"];

/// The workload's own functions are named in a container, and with the JIT.
#[test]
fn split_is_named() {
    let (site, script) = (Site::start(), sources().join("split.php"));
    let run = |id: &str, prefix: &Path, flags: &[&str]| {
        let program = prefix.join("bin/php").canonicalize().unwrap();
        let arguments = [flags, &[script.to_str().unwrap(), "600"]].concat();
        site.assert_split(site.run(id, &[prefix], &program, &arguments), 0.99, str::to_owned);
    };
    for (id, prefix) in builds(&PACKAGES) {
        run(&id, &prefix, &[]);
        // From 8.5 opcache is built in.
        match &*id {
            "php-7.4" => {}
            "php-8.5" => run("php-8.5-jit", &prefix, &JIT),
            _ => run(
                &format!("{id}-jit"),
                &prefix,
                &[&["-dzend_extension=opcache"][..], &JIT].concat(),
            ),
        }
    }
}

/// Methods, closures, generators, fibers, C and the kernel all have their place, file and line.
#[test]
fn every_kind_of_frame_is_in_order() {
    for (id, prefix) in builds(&PACKAGES) {
        eprintln!("{id}");
        let mut php = Command::new(prefix.join("bin/php"));
        let recorded = record(php.arg(sources().join("cases.php")), |frame| match frame.function {
            name if frame.file.ends_with("/cases.php") => format!("{name}:{};{name}", frame.line),
            name => name.to_owned(),
        });
        let line = |text| line_of("cases.php", text);
        let closure = format!(";array_map;{{closure:cases.php:{}}}:", line("array_map(function"));
        let hot_line = format!(";Shop\\spin:{};", line("$i < 10000"));
        for parts in [
            &[";Shop\\Cart::price;", &hot_line][..],
            &[";Shop\\Cart::each;", &closure, ";Shop\\spin;"],
            &[&format!(";{{main:cases.php}}:{};", line("Cart::résumé();")), ";Shop\\Cart::résumé;"],
            &[";Shop\\generator;", ";Shop\\spin;"],
            &[";Shop\\delegates;", ";Shop\\delegates_again;", ";Shop\\steps;"],
            &[";Shop\\hashes;", ";hash;"],
            &[";Shop\\reads;", ";fread;", SYSTEM_CALL],
        ] {
            assert_in_order(&recorded, parts);
        }
        if !["php-7.4", "php-8.0"].contains(&&*id) {
            assert_in_order(&recorded, &[";Fiber::start;", ";Shop\\in_fiber;", ";Shop\\spin;"]);
        }
        let deep = recorded.with(";Shop\\deep;").with(";Shop\\spin;");
        assert!(deep.total() >= 20 && deep.whole().total() == 0, "{deep:?}");
    }
}

/// PHP, libc and the kernel are one stack in a process that never wakes.
#[test]
fn waits_are_one_stack() {
    let running =
        Running(Command::new("php").arg(sources().join("cases.php")).arg("nap").spawn().unwrap());
    let pid = running.0.id().to_string();
    let waits_in = || std::fs::read_to_string(format!("/proc/{pid}/stack"));
    wait_until("PHP to sleep", || Ok(waits_in()?.contains("nanosleep"))).unwrap();
    let recorded = Recorded::of(recorder().args(["-e", "wall", "-d", "2", "--pid", &pid]));
    assert_in_order(&recorded, &[";{main:cases.php};Shop\\nap;sleep;", "nanosleep;", SYSTEM_CALL]);
}
