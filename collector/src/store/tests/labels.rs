//! The labels of samples: selecting by them, their limits, and completion.

use std::collections::BTreeSet;
use std::time::Duration;

use pilotlight_rig::{Postgres, S3};
use tempfile::TempDir;

use super::*;
use crate::query::{Completion, FoundLabels, QueryError, Timelines, WarmUp};

async fn site() -> (Site, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (Site::open(directory.path(), &Backends::default()).await, directory)
}

/// The waits after which data is raw, and then in each tier.
const AGES: [i64; 4] = [0, 0, 3 * HOUR, 9 * DAY];

impl Site {
    async fn age(&mut self, wait: i64) {
        self.now += wait;
        self.compact().await;
    }

    async fn complete(&self, selector: &str) -> BTreeMap<String, Vec<String>> {
        self.complete_up_to(selector, 9).await
    }

    async fn complete_up_to(&self, selector: &str, limit: usize) -> BTreeMap<String, Vec<String>> {
        let Selection { selector, range } = select(selector, START - HOUR, START + HOUR);
        let (mut found, asked) =
            (FoundLabels::default(), Completion { unit: None, name: None, limit });
        self.querier.complete(&selector, range, asked, &mut found).await.unwrap();
        found.into_map()
    }
}

#[tokio::test]
async fn completion_finds_a_matching_value_behind_many_others() {
    let (mut site, _directory) = site().await;
    let sent = Sent::new("cpu", &[("workload", "web")], START, &[("f", 1); 3]);
    site.send(None, &[sent.with(&[&[("thread", "a")], &[("thread", "b")], &[("thread", "z")]])])
        .await;
    assert_eq!(site.complete_up_to(r#"cpu{thread=~"z.*"}"#, 1).await["thread"], ["z"]);
    assert_eq!(site.complete_up_to(r#"cpu{thread!="a"}"#, 2).await["thread"], ["b", "z"]);
}

/// The sampled profile of the same workload knows no routes, and so has no say in either answer.
#[tokio::test]
async fn pushed_tag_divides_its_profile_beside_a_better_source() {
    let (mut site, _directory) = site().await;
    let of = |source, counts| {
        Sent::new("cpu", &[("workload", "web"), ("source", source)], START, counts)
    };
    let pushed =
        of("push", &[("f", 3), ("f", 1)]).with(&[&[("route", "pay")], &[("route", "cart")]]);
    site.send(None, &[pushed, of("ebpf", &[("f", 100)]).with(&[&[("thread", "main")]])]).await;
    for wait in AGES {
        let mut totals = Vec::new();
        for selector in
            ["cpu", r#"cpu{route="pay"}"#, r#"cpu{route!="pay"}"#, r#"cpu{thread="main"}"#]
        {
            totals.push(site.query(&select(selector, 0, site.now)).await.0["f"]);
        }
        assert_eq!(totals, [1000, 30, 10, 1000]);
        site.age(wait).await;
    }
}

/// Totals hold, the heaviest value keeps its own, and whoever asks for a light one is told.
#[tokio::test]
async fn label_with_too_many_values_keeps_its_heaviest() {
    let (mut site, _directory) = site().await;
    for round in 0..3 {
        let mut sent = Sent::new("cpu", &[("workload", "web")], START - round * 10 * SECOND, &[]);
        for user in round * 400..round * 400 + 400 {
            sent.counts.push(("f".into(), user as u64 + 1));
            sent.sample_labels.push(SampleLabels::of_pairs(vec![("user", &user.to_string())]));
        }
        site.send(None, &[sent]).await;
    }
    site.compact().await;
    assert_eq!(site.total("cpu").await, 10 * 1200 * 1201 / 2);
    let all = select("cpu", START - HOUR, site.now);
    let by_user = site.querier.timelines(&all, Duration::from_secs(3600), &["user"], 1000).await;
    let Timelines { lines, warnings, .. } = by_user.unwrap();
    assert!(warnings[0].contains("some values of user"), "{warnings:?}");
    let line = |number: usize| (&*lines[number].labels["user"], lines[number].total);
    assert_eq!(
        (lines.len(), line(0), line(1)),
        (501, ("[other]", 10 * 700 * 701 / 2), ("1199", 12_000))
    );
    let (folded, warnings) = site.query(&select(r#"cpu{user="3"}"#, 0, site.now)).await;
    assert!(folded.is_empty() && warnings[0].contains("some values of user"), "{warnings:?}");
}

/// A span's ID also finds the spans inside it that name it as their root.
#[tokio::test]
async fn span_is_found_by_its_id_for_a_day() {
    let (mut site, _directory) = site().await;
    let [root, inner, other] = ["00000000000000a1", "00000000000000b2", "00000000000000c3"];
    let counts = [("root", 1), ("inner", 2), ("other", 4), ("none", 8)];
    let sent = Sent::new("cpu", &[("workload", "web")], START, &counts).with(&[
        &[("span_id", root), ("trace_id", "0000000000000000000000000000000f")],
        &[
            ("span_id", inner),
            ("root_span_id", root),
            ("trace_id", "0000000000000000000000000000000f"),
        ],
        &[("span_id", other)],
    ]);
    site.send(None, &[sent]).await;
    for wait in [0, 3 * HOUR, 21 * HOUR, 3 * HOUR] {
        assert_eq!(site.total(r#"cpu{span_id="00000000000000A1"}"#).await, 30);
        assert_eq!(site.total(r#"cpu{span_id="178"}"#).await, 20);
        assert_eq!(site.total(r#"cpu{trace_id="0000000000000000000000000000000f"}"#).await, 30);
        assert_eq!(site.total(r#"cpu{span_id="b2"}"#).await, 20);
        assert_eq!(site.total("cpu").await, 150);
        site.age(wait).await;
    }
    assert_eq!([site.total(r#"cpu{span_id="178"}"#).await, site.total("cpu").await], [0, 150]);
    let refused = site.querier.merge(&select(r#"cpu{span_id!="178"}"#, 0, site.now)).await;
    assert!(matches!(refused, Err(QueryError::Unfit(_))), "{refused:?}");
}

/// Labels of series and of samples are offered together, but for IDs.
#[tokio::test]
async fn completion_has_the_labels_of_samples() {
    let (mut site, _directory) = site().await;
    let pod = |workload, pod, thread| {
        let sent = Sent::new("cpu", &[("workload", workload), ("pod", pod)], START, &[("f", 1)]);
        sent.with(&[&[("thread", thread), ("span_id", "00000000000000a1")]])
    };
    site.send(None, &[pod("web", "a", "main"), pod("web", "b", "gc"), pod("db", "c", "io")]).await;
    let all = site.complete("cpu").await;
    assert_eq!(Vec::from_iter(all.keys()), ["pod", "thread", "workload"]);
    assert_eq!([&all["pod"], &all["thread"]], [&["a", "b", "c"], &["gc", "io", "main"]]);
    assert_eq!(site.complete(r#"cpu{workload="web"}"#).await["thread"], ["gc", "main"]);
    let of_pod = site.complete(r#"cpu{pod="c"}"#).await;
    assert_eq!([&of_pod["pod"], &of_pod["thread"]], [&["c"], &["io"]]);
}

/// A slice whose known stacks and new ones lie apart has run for ten seconds, and not for twenty.
#[tokio::test]
async fn slice_in_pieces_counts_once_in_a_comparison() {
    let (mut site, _directory) = site().await;
    site.send(None, &[Sent::new("cpu", &[("pod", "a")], START, &[("old", 1)])]).await;
    site.compact().await;
    site.offers = true;
    site.send(None, &[Sent::new("cpu", &[("pod", "a")], site.now, &[("old", 1), ("new", 1)])])
        .await;
    assert_eq!(site.assembled, 1);
    let selection = select("cpu", START + MINUTE, site.now);
    let (side, _) = site.querier.split(&selection, WarmUp::Kept).await.unwrap();
    assert_eq!(side.to_block().slices[0].series.labels["nanos"], (10 * SECOND).to_string());
}

/// With 45,000 rows of values, they are found by seeking. A label with too many for that is scanned.
#[tokio::test]
async fn values_among_very_many_rows_are_all_found() {
    let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
    for backends in [Backends::default(), Backends::of(&postgres, &s3)] {
        let directory = tempfile::tempdir().unwrap();
        let mut site = Site::open(directory.path(), &backends).await;
        let (mut threads, mut users) = (BTreeSet::new(), BTreeSet::new());
        for workload in 0..100 {
            let mut sent = Sent::new("cpu", &[("workload", &workload.to_string())], START, &[]);
            for number in 0..450 {
                let (thread, user) =
                    (format!("t{}", workload + number), format!("{workload}-{number}"));
                sent.counts.push(("f".into(), 1));
                sent.sample_labels
                    .push(SampleLabels::of_pairs(vec![("thread", &thread), ("user", &user)]));
                threads.insert(thread);
                users.insert(user);
            }
            site.send(None, &[sent]).await;
        }
        for limit in [9, 100_000] {
            let found = site.complete_up_to("cpu", limit).await;
            assert!(found["thread"].iter().eq(threads.iter().take(limit)));
            assert!(found["user"].iter().eq(users.iter().take(limit)));
        }
    }
}
