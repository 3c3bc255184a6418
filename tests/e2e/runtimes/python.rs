//! CPython: conda-forge's builds, which are static, and the distribution's, which is stripped too.

use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_rig::workloads::{compile_c, sources};
use pilotlight_rig::{conda, wait_until};

use super::{SYSTEM_CALL, Site, assert_each_start_is_named, assert_in_order, record, versions};
use crate::recorded::{Recorded, Running, recorder};

const PACKAGES: [&str; 8] = [
    "python=3.9",
    "python=3.10",
    "python=3.11",
    "python=3.12",
    "python=3.13",
    "python-freethreading=3.14",
    "python=3.15",
    "python=3.14",
];

fn python(package: &str) -> PathBuf {
    conda::prefix(package).unwrap().join("bin/python3")
}

/// `cases.py`, with the extension built for that Python.
fn cases(python: &Path) -> Command {
    let include = std::fs::read_dir(python.ancestors().nth(2).unwrap().join("include")).unwrap();
    let headers =
        include.map(|entry| entry.unwrap().path()).find(|it| it.join("Python.h").exists());
    let headers = format!("-I{}", headers.unwrap().display());
    let extension =
        compile_c("extension.so", "extension.c", &["-O2", "-shared", "-fPIC", &headers]).unwrap();
    let mut command = Command::new(python);
    command.arg(sources().join("cases.py")).env("PYTHONPATH", extension.parent().unwrap());
    command
}

/// A program that embeds the shared library, as the official images' `python` does.
fn embedder() -> PathBuf {
    let prefix = conda::prefix(PACKAGES[0]).unwrap();
    let library = prefix.join("lib/libpython3.9.so");
    let flags = [library.to_str().unwrap(), &format!("-Wl,-rpath,{}/lib", prefix.display())];
    compile_c("embedder", "embedder.c", &flags).unwrap()
}

pub fn build_workloads() {
    for package in versions(&PACKAGES) {
        cases(&python(package));
    }
    embedder();
}

/// The workload's own functions are named in a container, in each version and kind of build.
#[test]
fn split_is_named() {
    let (site, script) = (Site::start(), sources().join("split.py"));
    let arguments = [script.to_str().unwrap(), "600"];
    for package in versions(&PACKAGES) {
        let (id, prefix) = (package.replace('=', "-"), conda::prefix(package).unwrap());
        site.assert_split(
            site.run(&id, &[&prefix], &python(package), &arguments),
            0.95,
            str::to_owned,
        );
    }
    site.assert_split(
        site.run("system", &[], Path::new("/usr/bin/python3"), &arguments),
        0.95,
        str::to_owned,
    );

    let prefix = conda::prefix(PACKAGES[0]).unwrap();
    let embedder = embedder();
    // The container runs `env`, so a variable can take the place of the program.
    let home = PathBuf::from(format!("PYTHONHOME={}", prefix.display()));
    let arguments = [&[embedder.to_str().unwrap()], &arguments[..]].concat();
    let mounts = [&prefix, embedder.parent().unwrap()];
    site.assert_split(site.run("shared", &mounts, &home, &arguments), 0.95, str::to_owned);
}

/// Generators, coroutines, threads, children, C and new code all have their place, file and line.
#[test]
fn every_kind_of_frame_is_in_order() {
    let source = std::fs::read_to_string(sources().join("cases.py")).unwrap();
    let line_of = |text: &str| source.lines().position(|line| line.trim() == text).unwrap() + 1;
    for package in versions(&PACKAGES) {
        eprintln!("{package}");
        let recorded = record(&cases(&python(package)), |frame| match frame.function {
            "main" | "generator"
                if frame.file.ends_with("/cases.py") && !package.contains("free") =>
            {
                format!("{}:{};{0}", frame.function, frame.line)
            }
            name => name.to_owned(),
        });
        for parts in [
            &[";generator;", ";spin;"][..],
            &[";coroutine;", ";awaited;spin;"],
            &[";in_thread;", ";spin;"],
            &[";main;in_child;", ";spin;"],
            &[";main;résumé;", ";名前;spin;"],
            &[";call_back;", ";called_back;spin;"],
            &[";main;in_kernel;", ";read_zeros;", "read;", SYSTEM_CALL],
            &[";main;first;", ";replaced;made_first;spin;"],
            &[";main;other;", ";replaced;made_other;spin;"],
        ] {
            assert_in_order(&recorded, parts);
        }
        assert_eq!(recorded.with(";other;replaced;made_first;").total(), 0);
        recorded.with(";called_back;").assert_mostly(0.9, ";call_back;");
        // On its way down, a stack of that depth is still whole.
        let deep = recorded.with(&";deep".repeat(500)).with(";deep;spin;");
        assert!(deep.total() >= 20 && deep.whole().total() == 0, "{deep:?}");
        if !package.contains("free") {
            assert_in_order(&recorded, &[&format!(";main:{};", line_of("résumé()")), ";résumé;"]);
            assert_in_order(
                &recorded,
                &[&format!(";generator:{};", line_of("yield spin()")), ";spin;"],
            );
        }
    }
}

/// Python, C, libc and the kernel are one stack off the CPU, in a thread that never wakes too.
#[test]
fn waits_are_one_stack() {
    for (package, mode) in
        versions(&PACKAGES).into_iter().zip(["asleep", "naps"].into_iter().cycle())
    {
        let running = Running(cases(&python(package)).arg(mode).spawn().unwrap());
        let pid = running.0.id().to_string();
        let waits_in = || std::fs::read_to_string(format!("/proc/{pid}/stack"));
        wait_until("Python to sleep", || Ok(waits_in()?.contains("nanosleep"))).unwrap();
        let recorded = Recorded::of(recorder().args(["-e", "wall", "-d", "3", "--pid", &pid]));
        assert_in_order(
            &recorded,
            &[";<module>;waits;", ";nap;", "nanosleep;", SYSTEM_CALL, ";hrtimer_nanosleep;"],
        );
        recorded.assert_mostly(0.7, ";<module>;waits;");
    }
}

/// An older version keeps its native frames, and `targets` says why it has no others.
#[test]
fn unsupported_version_is_reported() {
    let (site, prefix) = (Site::start(), conda::prefix("python=3.8").unwrap());
    let script = sources().join("split.py");
    let container =
        site.run("old", &[&prefix], &python("python=3.8"), &[script.to_str().unwrap(), "600"]);
    let (_, table) = site.cluster.wait_for_reason("old", "unsupported_runtime");
    assert!(table.contains("only its native frames"), "{table}");
    site.stacks(&container, "1h").assert_mostly(0.8, ";_PyEval_EvalFrameDefault;");
}

/// The newest Python says where its fields are in its own memory, which is read while it starts.
#[test]
fn starting_python_is_named() {
    let script = sources().join("split.py");
    let arguments = [script.to_str().unwrap(), "0.3"];
    assert_each_start_is_named(&python("python=3.14"), &arguments, ";outer;");
}

/// Code that the JIT or `-X perf` has made is not a frame, and does not cut the stack.
#[test]
fn generated_code_is_stepped_over() {
    for (package, mode, variable) in [
        ("python=3.14", "jit", "PYTHON_JIT"),
        ("python=3.15", "jit", "PYTHON_JIT"),
        ("python=3.14", "perf", "PYTHONPERFSUPPORT"),
    ] {
        let mut command = Command::new(python(package));
        command.arg(sources().join("python_jit.py")).arg(mode).env(variable, "1");
        let recorded = record(&command, |frame| frame.function.to_owned()).with("crunch;");
        let is_in_order = |stack: &str| {
            stack.find(";_start;").is_some_and(|at| stack[at..].contains(";<module>;"))
        };
        assert_eq!(recorded.whole().filter(|stack| !is_in_order(stack)).total(), 0, "{recorded:?}");
        recorded.assert_mostly(0.95, ";<module>;serve;crunch;");
        assert!(recorded.with(";[unknown];").total() * 20 < recorded.total(), "{recorded:?}");
    }
}

/// 150 calls that each go through C take some 900 native frames, none of which is shown.
#[test]
fn calls_through_c_do_not_use_up_the_depth() {
    let mut command = Command::new(python("python=3.14"));
    command.arg(sources().join("deep_calls.py")).arg("150");
    let path = format!(";serve;{}view;", "Layer.__call__;".repeat(150));
    record(&command, |frame| frame.function.to_owned()).with(";view;").assert_mostly(0.95, &path);
}

/// A greenlet's stack begins with its own function, whatever stack it was started from.
#[test]
fn greenlets_are_whole() {
    let mut command = Command::new("/usr/bin/python3");
    command.arg(sources().join("greenlets.py"));
    let recorded = record(&command, |frame| frame.function.to_owned()).with(";render;");
    recorded.assert_mostly(0.95, ";handle;render;");
    assert_eq!(recorded.with(";_start;").total(), 0, "{recorded:?}");
}
