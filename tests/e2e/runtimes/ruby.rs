//! Ruby.

use std::path::Path;
use std::process::Command;

use pilotlight_rig::wait_until;
use pilotlight_rig::workloads::sources;

use super::{SYSTEM_CALL, Site, assert_in_order, builds, line_of, record};
use crate::recorded::{Recorded, Running, recorder};

const PACKAGES: [&str; 6] =
    ["ruby=3.1", "ruby=3.2", "ruby=3.3", "ruby=3.4", "ruby=4.0.5", "ruby=4.0.6"];

/// The workload's own methods are named in a container, with and without YJIT.
#[test]
fn split_is_named() {
    let (site, script) = (Site::start(), sources().join("split.rb"));
    let run = |id: &str, prefix: &Path, flags: &[&str]| {
        let program = prefix.join("bin/ruby").canonicalize().unwrap();
        let arguments = [flags, &[script.to_str().unwrap(), "600"]].concat();
        site.assert_split(site.run(id, &[prefix], &program, &arguments), 0.99, |name| {
            format!("Object#{name}")
        });
    };
    for (id, prefix) in builds(&PACKAGES) {
        run(&id, &prefix, &[]);
        // That build has none.
        if id != "ruby-3.2" {
            run(&format!("{id}-yjit"), &prefix, &["--yjit"]);
        }
    }
}

/// Methods, blocks, C, the collector, threads, fibers and children all have their place, file and line.
#[test]
fn every_kind_of_frame_is_in_order() {
    for (id, prefix) in builds(&PACKAGES) {
        eprintln!("{id}");
        // A stripped copy of the library shows that no symbol is needed.
        let stripped = tempfile::tempdir().unwrap();
        let mut ruby = Command::new(prefix.join("bin/ruby"));
        if id != "debian" {
            let library = stripped.path().join("libruby.so");
            let mut strip = Command::new("strip");
            pilotlight_rig::output_of(
                strip.arg("-o").arg(&library).arg(prefix.join("lib/libruby.so")),
            )
            .unwrap();
            ruby = Command::new("env");
            ruby.arg(format!("LD_PRELOAD={}", library.display())).arg(prefix.join("bin/ruby"));
        }
        let recorded = record(ruby.arg(sources().join("cases.rb")), |frame| match frame.function {
            name @ ("<main>" | "Object#batch") if frame.file.ends_with("/cases.rb") => {
                format!("{name}:{}", frame.line)
            }
            name => name.to_owned(),
        });
        let line = |text| line_of("cases.rb", text);
        let hot_line = format!(";Object#batch:{};", line("x * 31"));
        for parts in [
            &[
                ";Shop::Priced#price;",
                ";Object#spin;Object#for_a_moment;block in Object#spin;",
                &hot_line,
            ][..],
            &[&format!(";<main>:{};", line("Shop::Cart.résumé")), ";Shop::Cart.résumé;"],
            &[";Shop::Cart#sorted;", ";Enumerable#sort_by;Array#each;block in Shop::Cart#sorted;"],
            &[";Object#in_c;", ";String#tr;"],
            &[";Object#reads;", ";IO#read;", SYSTEM_CALL],
            &[";Object#collects;", ";GC.start;", ";(garbage collection);"],
            &[";block in <main>;Object#in_thread;", ";Object#spin;"],
            &[";block in <main>;Object#in_fiber;", ";Object#spin;"],
            &[";Object#evaluates;Kernel#eval;", ";Object#evaluates;Object#spin;"],
            &[";Object#in_child;", ";Object#spin;"],
        ] {
            assert_in_order(&recorded, parts);
        }
        assert_eq!(recorded.with(";Object#batch").with("(garbage collection)").total(), 0);
        let deep = recorded.with(";Object#deep;Object#spin;");
        assert!(deep.total() >= 20 && deep.whole().total() == 0, "{deep:?}");
    }
}

/// A thread that sleeps has its methods, and one that waits for work is idle.
#[test]
fn waits_are_one_stack_and_a_pool_is_idle() {
    let running =
        Running(Command::new("ruby").arg(sources().join("cases.rb")).arg("nap").spawn().unwrap());
    let pid = running.0.id().to_string();
    wait_until("its second thread", || {
        Ok(std::fs::read_dir(format!("/proc/{pid}/task"))?.count() > 1)
    })
    .unwrap();
    let waits = |flags: &[&str]| {
        Recorded::of(recorder().args(["-e", "offcpu", "-d", "2", "--pid", &pid]).args(flags))
    };
    waits(&[]).assert_mostly(0.95, ";<main>;Object#nap;");
    waits(&["--idle"]).assert_mostly(0.3, ";Object#takes_work;");
}

/// YJIT does not note where the running method is, so that has no line and not a wrong one.
#[test]
fn compiled_method_has_no_wrong_line() {
    let mut ruby = Command::new("ruby");
    ruby.arg("--yjit").arg(sources().join("split.rb")).arg("2");
    let recorded =
        record(&ruby, |frame| format!("{}:{}", frame.function, frame.line)).with(";Object#heavy:");
    let [unknown, right] = [0, line_of("split.rb", "x * 31")]
        .map(|line| recorded.with(&format!(";Object#heavy:{line};")).total());
    assert!(unknown > 0 && (unknown + right) * 100 >= recorded.total() * 99, "{recorded:?}");
}
