//! Accounts of kills whose cause is known.

use std::process::Command;

use jiff::Timestamp;
use pilotlight_profile::{
    Frame, FrameKind, Merging, Profile, ProfileType, Sample, SampleLabels, Selector, StackId,
    Stacks,
};
use pilotlight_proto::v1::{CaptureTarget, KillAccount, Replica};

use super::account;
use super::evidence::{Evidence, Readings};

const MIB: u64 = 1 << 20;

/// Each row is a stack and its MiB, with two sampled pages for each. A stack such as `[sockets]`
/// has its kind of memory after a space.
fn profile(rows: &[(&str, u64)]) -> Profile {
    let mut stacks = Stacks::default();
    let sample = |&(text, mebibytes): &(&str, u64)| {
        let (names, kind) = text
            .split_once("] ")
            .map_or((text, "anonymous"), |(name, kind)| (&text[..=name.len()], kind));
        let stack = names.split(';').fold(StackId::ROOT, |parent, function| {
            let kind = match function {
                "web" => FrameKind::Process,
                _ if function.starts_with('[') => FrameKind::Unknown,
                _ if function.starts_with("shop.") => FrameKind::Jvm,
                _ => FrameKind::Native,
            };
            stacks.push_frame(parent, &Frame { function, kind, ..Frame::default() })
        });
        let labels = SampleLabels::of_pairs(vec![("memory", kind)]);
        Sample { stack, count: 2 * mebibytes, value: (mebibytes * MIB).into(), labels }
    };
    let samples = Vec::from_iter(rows.iter().map(sample));
    let mut profile = Profile::new(ProfileType::named("resident"));
    profile.merge_table(stacks, samples.into_iter(), Merging::Any);
    profile
}

/// The earlier one, if it has rows, is from ten minutes before the kill.
fn readings(earlier: &[(&str, u64)], last: &[(&str, u64)]) -> Option<Readings> {
    let earlier = (!earlier.is_empty()).then(|| (Timestamp::UNIX_EPOCH, profile(earlier)));
    Some(Readings { last: profile(last), earlier })
}

fn evidence(earlier: &[(&str, u64)], last: &[(&str, u64)]) -> Evidence {
    let [namespace, workload, pod, container] = ["shop", "web", "web-1", "app"].map(String::from);
    Evidence {
        id: "00000000000000ab".into(),
        time: Timestamp::from_second(600).unwrap(),
        target: CaptureTarget { namespace, workload, pod, container, ..CaptureTarget::default() },
        limit_bytes: Some(256 * MIB),
        resident: readings(earlier, last),
        ..Evidence::default()
    }
}

fn answer(account: &KillAccount) -> [&str; 2] {
    [&account.culprit, &account.confidence]
}

#[track_caller]
fn assert_reason(account: &KillAccount, part: &str) {
    assert!(account.reasons.iter().any(|reason| reason.contains(part)), "{:#?}", account.reasons);
}

/// The function that holds most is innocent. The one that grew is named, with all of its stacks.
#[test]
fn what_grew_is_named_and_not_what_is_largest() {
    let earlier = [("web;main;load;memset", 150), ("web;main;serve;remember;memset", 10)];
    let last = [
        ("web;main;load;memset", 150),
        ("web;main;serve;remember;memset", 70),
        ("web;main;retry;remember;malloc", 20),
        ("[not sampled]", 10),
        ("[sockets] sockets", 10),
        ("[page cache] reclaimable", 3),
    ];
    let account = account::of(&evidence(&earlier, &last));
    assert_eq!(
        account.headline,
        "Memory from `remember` grew by 80 MiB in the 10 min before the kill."
    );
    assert_eq!(answer(&account), ["remember", "medium"]);
    assert_reason(&account, "80% of the 100 MiB of growth, estimated from 160 sampled pages");
    assert_reason(&account, "No function can be named for 10%");
    assert_eq!(account.working_set_bytes, Some(260 * MIB));
    let first = &account.first_touch.unwrap().rows[0];
    assert_eq!(first.stack, ["web", "main", "serve", "remember", "memset"]);
    assert_eq!(first.held_bytes, 90 * MIB);
}

/// A container that had no earlier reading is explained by all that it held.
#[test]
fn short_life_is_explained_by_its_last_reading() {
    let account = account::of(&evidence(&[], &[("web;main;fill;memset", 240), ("web;main", 10)]));
    assert_eq!(account.headline, "Memory from `fill` was 240 MiB at the kill.");
    assert_reason(&account, "no earlier reading");
}

/// A heap profile confirms first touch, or corrects it, but not with what it held all along.
#[test]
fn heap_confirms_or_corrects_first_touch() {
    let with_heap = |earlier: &[_], last: &[_]| {
        let touched = evidence(&[("web;parse", 50)], &[("web;parse", 250)]);
        account::of(&Evidence { heap: readings(earlier, last), ..touched })
    };
    assert_eq!(answer(&with_heap(&[("parse", 20)], &[("parse", 140)])), ["parse", "high"]);
    let corrected = with_heap(&[("keep", 20)], &[("keep", 140), ("parse", 5)]);
    assert_eq!(answer(&corrected), ["keep", "medium"]);
    assert_eq!(
        corrected.headline,
        "Memory from `keep` grew by 120 MiB in the 10 min before the kill."
    );
    for unrelated in [with_heap(&[], &[("cache", 60)]), with_heap(&[("keep", 1)], &[("keep", 3)])] {
        assert_eq!(answer(&unrelated), ["parse", "medium"]);
        assert_reason(&unrelated, "does not confirm");
    }
}

/// No function is named for memory that is nobody's, spread out, or seen in next to no samples.
#[test]
fn weak_evidence_names_nobody() {
    let spread = ["web;a", "web;b", "web;c", "web;d", "web;e"].map(|stack| (stack, 50));
    let few = Evidence { limit_bytes: Some(MIB), ..evidence(&[], &[("web;a", 1)]) };
    for (evidence, reason) in [
        (
            evidence(&[], &[("[before the agent]", 230), ("web;a", 20)]),
            "92%: mostly it was in use before",
        ),
        (evidence(&[], &[("web;start_thread;memset", 250)]), "100%: mostly the runtime"),
        (evidence(&[], &spread), "`a` first touched 20%"),
        (few, "from 2 sampled pages"),
        (Evidence { resident: None, ..evidence(&[], &[]) }, "was not read"),
    ] {
        let account = account::of(&evidence);
        assert_eq!(answer(&account), ["", "none"], "{reason}");
        assert_reason(&account, reason);
    }
}

/// Memory that has no stacks is named by its kind, and idle page cache never is.
#[test]
fn other_kinds_of_memory_are_named_as_such() {
    let last =
        [("web;serve", 40), ("[shared memory] shared", 100), ("[page cache] reclaimable", 110)];
    let account = account::of(&evidence(&[("web;serve", 30)], &last));
    assert_eq!(account.headline, "Shared memory grew by 100 MiB in the 10 min before the kill.");
    assert_eq!(answer(&account), ["", "high"]);
    assert!(account.next_steps[0].command.ends_with("--by memory --from 2m"));
}

/// A container that was far from any limit may not be the cause.
#[test]
fn kill_below_the_limit_is_doubted() {
    for (limit_bytes, reason) in
        [(None, "no memory limit"), (Some(1000 * MIB), "at 25% of the limit")]
    {
        let account = account::of(&Evidence { limit_bytes, ..evidence(&[], &[("web;fill", 250)]) });
        assert_eq!(answer(&account), ["fill", "low"]);
        assert_reason(&account, reason);
    }
}

/// Replicas that grew as well are told from those that did not.
#[test]
fn replicas_are_compared() {
    let summary = |growths: [Option<i64>; 2]| {
        let replica = |(mebibytes, grown): (u64, Option<i64>)| Replica {
            working_set_bytes: mebibytes * MIB,
            grown_bytes: grown.map(|grown| grown << 20),
            ..Replica::default()
        };
        let replicas = [180, 50].into_iter().zip(growths).map(replica).collect();
        account::of(&Evidence { replicas, ..evidence(&[("web;a", 50)], &[("web;a", 250)]) })
            .replicas_summary
    };
    let start = "The 2 other replicas used 50 MiB to 180 MiB.";
    assert_eq!(
        summary([Some(130), Some(0)]),
        format!("{start} 1 grew at least half as much, and may be killed too.")
    );
    assert!(summary([Some(9), Some(-9)]).starts_with(&format!("{start} None grew half as much")));
    assert_eq!(summary([None, None]), start);
}

/// Whoever the allocator was serving when it needed a new page is not named.
#[test]
fn small_objects_have_no_culprit() {
    let account = account::of(&evidence(
        &[("web;a", 50)],
        &[("web;a", 50), ("web;parse;malloc;sysmalloc", 200)],
    ));
    assert_eq!([&*account.culprit, &*account.confidence], ["", "none"]);
    assert!(
        account.headline.starts_with("Memory for small objects grew by 200 MiB"),
        "{account:?}"
    );
}

/// A replica that was killed a moment earlier has grown, although it is small again.
#[test]
fn restarted_replica_has_grown() {
    let growth = |levels: &[f64]| {
        let point =
            |&bytes: &f64| crate::working_sets::Point { time: Timestamp::UNIX_EPOCH, bytes };
        super::replicas::growth(&Vec::from_iter(levels.iter().map(point)))
    };
    assert_eq!([growth(&[80.0, 250.0, 410.0, 70.0]), growth(&[80.0, 90.0, 70.0])], [330, -10]);
}

/// A real shell takes each name in a command as text, and the selector still selects it.
#[test]
fn commands_keep_names_as_text() {
    let name = r#"-it's "$(echo no)" `echo no`; \ é"#;
    let mut evidence = evidence(&[], &[("web;shop.Web.fill", 250)]);
    evidence.target.pod = name.into();
    let words = |command: &str| {
        let output = Command::new("sh").arg("-c").arg(format!(r"printf '%s\n' {command}")).output();
        Vec::from_iter(String::from_utf8(output.unwrap().stdout).unwrap().lines().map(String::from))
    };
    let steps = account::of(&evidence).next_steps;
    let pod = format!("--pod={name}");
    let capture = [
        "kubectl",
        "pilotlight",
        "capture",
        "--namespace=shop",
        &pod,
        "--container=app",
        "-e",
        "leaks",
    ];
    assert_eq!(words(&steps[0].command), capture);
    let selector: Selector = words(&steps[1].command)[3].parse().unwrap();
    assert!(selector.required().any(|label| label == ("pod", name)));
}
