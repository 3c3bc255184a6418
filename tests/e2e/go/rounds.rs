//! Captures that are repeated for a load test.

use pilotlight_rig::{Collector, Postgres, S3, signal, wait_until};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Server, Site, names_in};
use crate::batches::BINARY;

const EVERY_SECOND: &str = "--component kubelet -e heap --every 1s";
const FILE: &str = "node-1_kubelet_MemoryProfile_TIME.pprof";

fn rounds(server: &Server) -> usize {
    server.requests().matches("/heap").count()
}

fn wait_for_rounds(server: &Server, more: usize) {
    let goal = rounds(server) + more;
    wait_until("more rounds", || Ok(rounds(server) >= goal)).unwrap();
}

/// Detached rounds go on through a restart of the collector, and `gather` ends them and saves each.
#[test]
fn detached_rounds_outlast_the_collector() {
    detach_and_gather(Site::start());
}

/// Collectors that share a catalog start each round once between them.
#[test]
fn collectors_share_detached_rounds() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    let [one, _other] =
        [(); 2].map(|()| Collector::start_shared(BINARY, &postgres, &s3, &[]).unwrap());
    detach_and_gather(Site::with(one));
}

/// Files are named by the second, so a round that was started twice would leave one too few.
fn detach_and_gather(mut site: Site) {
    let server = site.on_host("kubelet");
    let _agent = site.agent(&[("kubelet", server.port)], &[]);
    let id = site.capture(&format!("{EVERY_SECOND} --detach")).stdout;
    wait_for_rounds(&server, 1);
    site.collector.kill().unwrap();
    site.collector.restart().unwrap();
    wait_for_rounds(&server, 2);

    let gather = || site.capture(&format!("gather {} --format pprof", id.trim()));
    let outcome = gather();
    assert_eq!(outcome.files, vec![FILE; rounds(&server)], "{outcome:?}");
    // A capture that takes longer than two rounds would.
    assert_eq!(site.capture("--component kubelet -d 3 --format top").code, 0);
    assert_eq!(gather().files, outcome.files);
}

/// Rounds go on after one that fails, until a signal comes or their time is over.
#[test]
fn rounds_go_on_after_a_failure() {
    let (site, out) = (Site::start(), TempDir::new().unwrap());
    let server = site.on_host("kubelet");
    let _agent = site.agent(&[("kubelet", server.port)], &[]);
    server.answer(403);
    let mut command = site.command(&format!("{EVERY_SECOND} --format pprof"), out.path());
    let mut command = command.spawn().unwrap();
    wait_for_rounds(&server, 1);
    server.answer(0);
    wait_for_rounds(&server, 2);
    signal(&command, Signal::TERM).unwrap();
    assert!((1..125).contains(&command.wait().unwrap().code().unwrap()));
    assert_eq!(names_in(out.path())[0], FILE);

    let outcome = site.capture(&format!("{EVERY_SECOND} --for 2s --format pprof"));
    assert!(outcome.code == 0 && (1..=2).contains(&outcome.files.len()), "{outcome:?}");
}
