//! Go's heap, read from a stripped program that serves nothing.

use pilotlight_rig::workloads::Workload;

use super::*;

/// Small objects, which page faults give to other code, are under the function that keeps them.
#[test]
fn heap_agrees_with_the_programs_own() {
    let cluster = Cluster::start();
    let _agent = cluster.agent(&[]);
    let container = run_program(&cluster, 1024, &go_program(), &["192", "4096"]);
    let own =
        wait_for("its own figure", || Ok(container.output()?.trim().parse::<f64>().ok())).unwrap();
    // The first may be of a heap from before that figure.
    level(&cluster, "inuse_space");
    let held = level(&cluster, "inuse_space");
    held.assert_near("", own / MIB, 0.1);
    held.assert_near(";runtime.main;main.main;main.remember;main.filled", 192.0, 0.25);
    assert!(held.mebibytes("churn") < 4.0, "{}", held.0);
}

#[test]
fn program_without_the_profiler_says_so() {
    let cluster = Cluster::start();
    let _agent = cluster.agent(&[]);
    let _container = run_program(&cluster, 256, &Workload::Go.build().unwrap(), &["600"]);
    let says_so = || {
        let output = cluster.collector.client(&["query", "inuse_space"]).output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        Ok(text.contains("its linker left the profiler out").then_some(()))
    };
    wait_for("the reason", says_so).unwrap();
}
