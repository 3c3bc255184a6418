//! .NET.

use std::io::{BufRead as _, BufReader};
use std::process::{Command, Stdio};

use pilotlight_rig::dotnet::{RELEASES, assembly, root, single_file};

use super::{SYSTEM_CALL, Site, assert_in_order, record, versions};
use crate::recorded::{Recorded, Running, recorder};

fn of_split(name: &str) -> String {
    format!("Split.{}{}", name[..1].to_uppercase(), &name[1..])
}

fn cases(release: u32) -> Command {
    let mut dotnet = Command::new(root(release).unwrap().join("dotnet"));
    dotnet.arg(assembly("Cases").unwrap());
    dotnet
}

/// The workload's own methods are named in a container.
#[test]
fn split_is_named() {
    let (site, split) = (Site::start(), assembly("Split").unwrap());
    for release in versions(&RELEASES) {
        let root = root(release).unwrap();
        let mounts = [root.ancestors().nth(2).unwrap(), split.parent().unwrap()];
        let (id, arguments) = (format!("dotnet-{release}"), [split.to_str().unwrap(), "600"]);
        site.assert_split(site.run(&id, &mounts, &root.join("dotnet"), &arguments), 0.99, of_split);
    }
}

/// Such a program has its runtime and its precompiled code in its own file.
#[test]
fn program_in_a_single_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    // It loads a copy of itself.
    std::fs::copy(assembly("Cases").unwrap(), directory.path().join("Cases.dll")).unwrap();
    let mut program = Command::new(single_file("Cases", directory.path()).unwrap());
    // Hardened images set it. The runtime then has no socket for tools.
    assert_cases(program.env("DOTNET_EnableDiagnostics", "0"));
}

#[test]
fn every_kind_of_frame_is_in_order() {
    for release in versions(&RELEASES) {
        eprintln!("{release}");
        assert_cases(&cases(release));
    }
}

fn assert_cases(program: &Command) {
    let recorded = record(program, |frame| frame.function.replace("Shop.Cases.", ""));
    for parts in [
        &[";Shop.Cart<TItem>.Total;", ";Spin;ForAMoment;Spin.lambda;"][..],
        &[";Main;Shop.Cart<TItem>.Line..ctor;", ";Spin;"],
        &[";System.Threading.ThreadPoolWorkQueue.Dispatch;", ";RésuméAsync;Spin;"],
        &[";Main;HasLocal;", ";HasLocal.Local;Spin;"],
        &[";Sorts.lambda;System.Collections.Generic.List<T>.Sort;", ".ArraySortHelper<T>."],
        &[";Main;Generates;lambda_method;", ";System.Linq.Enumerable.Count;Items;Spin;"],
        &[";Main;Reads;", SYSTEM_CALL],
        &[";Main;Collects;", ";System.GC.Collect;"],
        &[";Catches;Spin;", ";ForAMoment;"],
        &[";InThread;", ";Spin;"],
    ] {
        assert_in_order(&recorded, parts);
    }
    // Methods and stubs that have no frame pointer hide no caller, and nor does an optimised loop.
    for (leaf, callers) in [
        (".Price;", ";Prices;Thin;Thinner;Shop."),
        (";Thinner;", ";Prices;Thin;Thinner;"),
        (";LongLoop;", ";Main;CallsLongLoop;LongLoop;"),
    ] {
        recorded.with(leaf).assert_mostly(0.99, callers);
    }
    assert_eq!(recorded.with(";Main;Prices;").total(), 0);
    assert_eq!(recorded.with(";LongLoop;LongLoop;").total(), 0);
    // The kernel learns of a callback's frame from its first samples.
    recorded.with(";Compares;").whole().assert_mostly(0.9, ";Main;CallsBack;");
    recorded.with(";Compares;").assert_mostly(0.5, "qsort");
    for name in ["Alpha", "Omega"] {
        recorded.with(";Loads;").assert_mostly(0.35, &format!(";Shop.Plug{name}.Run;"));
    }
    let deep = recorded.with(";Deep;Spin;");
    assert!(deep.total() >= 20 && deep.whole().total() == 0, "{deep:?}");
}

/// A thread that sleeps has its methods. The runtime's threads and one that waits for work are idle.
#[test]
fn waits_are_one_stack_and_pools_are_idle() {
    let mut program = cases(RELEASES[RELEASES.len() - 1]);
    let mut running = Running(program.arg("nap").stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(running.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = running.0.id().to_string();
    let waits = |flags: &[&str]| {
        Recorded::of(recorder().args(["-e", "offcpu", "-d", "2", "--pid", &pid]).args(flags))
    };
    waits(&[]).assert_mostly(0.95, ";Shop.Cases.Main;Shop.Cases.Nap;");
    waits(&["--idle"]).assert_mostly(0.05, ";Shop.Cases.TakesWork;");
}
