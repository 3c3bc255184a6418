//! The commands that would tell more about a kill.

use pilotlight_profile::FrameKind;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::{CaptureTarget, NextStep};

use super::evidence::Evidence;
use super::ranking::ANONYMOUS;
use crate::working_sets::{KIND, RECLAIMABLE, RESIDENT};

/// `is_anonymous` is false if the memory was of a kind that has no stacks.
pub(super) fn suggest(evidence: &Evidence, is_anonymous: bool) -> Vec<NextStep> {
    let CaptureTarget { namespace, pod, container, .. } = &evidence.target;
    let program = if pod.is_empty() { "pilotlight" } else { "kubectl pilotlight" };
    let mut steps = Vec::new();
    let mut add = |purpose: &str, words: &[&[&str]]| {
        let words = Vec::from_iter(words.concat().into_iter().map(quote));
        let command = format!("{program} {}", words.join(" "));
        steps.push(NextStep { purpose: purpose.into(), command });
    };
    // With `=`, a name that begins with a dash is not taken for a flag.
    let flags = [("namespace", namespace), ("pod", pod), ("container", container)];
    let flags = flags.iter().filter(|(_, value)| !value.is_empty());
    let flags = Vec::from_iter(flags.map(|(flag, value)| format!("--{flag}={value}")));
    let target = &Vec::from_iter(flags.iter().map(String::as_str))[..];
    let lately = &["--from", "2m"][..];

    if !is_anonymous {
        let all = evidence.container(RESIDENT, &[]);
        add(
            "See whether that kind of memory is filling again",
            &[&["query", &all, "--by", KIND], lately],
        );
    } else if let Some(heap) = &evidence.heap_selector {
        add("See who holds the heap now", &[&["query", heap], lately]);
    } else if runs(evidence, FrameKind::Go) && !pod.is_empty() {
        let heap = ["--port", "pprof", "-e", "heap", "--sample-type", "inuse_space"];
        let purpose = "See who holds the heap, if it serves /debug/pprof on a port named pprof";
        add(purpose, &[&["capture"], target, &heap]);
    } else {
        let purpose = "See which code allocates memory and keeps it, once it runs again";
        add(purpose, &[&["capture"], target, &["-e", "leaks"]]);
    }
    if is_anonymous && evidence.resident.is_some() {
        let own = evidence.container(RESIDENT, &[[KIND, "=", ANONYMOUS]]);
        add("See whether the same code is filling it again", &[&["query", &own], lately]);
    }
    if !evidence.replicas.is_empty() {
        let all = evidence.workload(RESIDENT, &[[KIND, "!=", RECLAIMABLE]]);
        add("See which replica is fullest now", &[&["query", &all, "--by", "pod"], lately]);
    }
    add("Save the last profiles as flame graphs", &[&["capture", "get", &evidence.id]]);
    steps
}

/// Whether the container's memory was touched by code of this kind.
fn runs(evidence: &Evidence, kind: FrameKind) -> bool {
    let frames = evidence.resident.iter().flat_map(|read| read.last.stacks().frames.iter());
    frames.into_iter().any(|frame| frame.kind == kind)
}

/// One word of a POSIX shell, on one line.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => format!("'{}'", printable(word).replace('\'', r"'\''")),
    }
}
