//! Stores that releases wrote. `collector/fixtures/README.md` says what is in them.

use std::process::Command;

use super::*;

/// Each opens whole, before and after it is compacted further.
#[tokio::test]
async fn released_stores_open() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    for (name, tiers) in
        [("store-1", &["raw"][..]), ("store-2", &["10s", "1h", "1m", "raw", "stacks"])]
    {
        let directory = tempfile::tempdir().unwrap();
        let copy = directory.path().join(name);
        assert!(
            Command::new("cp")
                .arg("-r")
                .arg(fixtures.join(name))
                .arg(&copy)
                .status()
                .unwrap()
                .success()
        );
        let mut site = Site::open(&copy, &Backends::default()).await;
        assert_eq!(Vec::from_iter(site.tiers().await.into_keys()), tiers);
        site.now = 30_000 * DAY;
        for _ in 0..2 {
            let (folded, warnings) =
                site.query(&select(r#"cpu{workload="web"}"#, 0, site.now)).await;
            let expected =
                [("web;main;parse".into(), 720_000_000), ("web;main;résumé".into(), 240_000_000)];
            assert_eq!(folded, expected.into(), "{name}");
            // Only its compacted blocks lack the times of their slices, until they are rewritten.
            let is_known = |warning: &String| name == "store-2" && warning.contains("exact times");
            assert!(warnings.iter().all(is_known), "{name}: {warnings:?}");
            assert_eq!(site.total(r#"cpu{pod="web-2"}"#).await, 320_000_000, "{name}");
            assert_eq!(site.total("inuse_space").await, 4096, "{name}");
            site.compact().await;
        }
        assert_eq!(Vec::from_iter(site.tiers().await.into_keys()), ["1h", "stacks"]);
    }
}

/// Labels come back whole and can be selected by, before and after their blocks are rewritten.
#[tokio::test]
async fn stored_labels_are_kept_and_selected() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    for (name, thread) in
        [("store-4", ("thread name", "worker-7")), ("store-5", ("thread", "worker-N"))]
    {
        let directory = tempfile::tempdir().unwrap();
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(fixtures.join(format!("{name}.tar.gz"))).current_dir(&directory);
        assert!(tar.status().unwrap().success());
        let mut site = Site::open(&directory.path().join(name), &Backends::default()).await;
        site.now = 30_000 * DAY;
        for of_span in [40_000_000, 30_000_000] {
            let mut totals = Vec::new();
            for selector in ["cpu", r#"cpu{route="pay"}"#, r#"cpu{route!="pay"}"#] {
                totals.push(site.total(selector).await / 1_000_000);
            }
            assert_eq!(totals, [400, 200, 200], "{name}");
            assert_eq!(site.total(r#"cpu{thread="worker-N"}"#).await, 80_000_000, "{name}");
            if name == "store-4" {
                // That of the segment expires once it is compacted.
                assert_eq!(site.total(r#"cpu{span_id="a1"}"#).await, of_span);
            }
            let all = select("cpu", 0, site.now);
            let merged = site.querier.merge_with(&all, Detail::Labels, None).await.unwrap();
            let of_thread =
                merged.profile.samples().filter(|it| it.labels.get(thread.0) == thread.1);
            assert_eq!(Vec::from_iter(of_thread.map(|it| it.count)), [8], "{name}");
            let plain = site.querier.merge_with(&all, Detail::Stacks, None).await.unwrap();
            assert_eq!(plain.profile.samples().len(), 2, "{name}");
            site.compact().await;
        }
        assert_eq!(Vec::from_iter(site.tiers().await.into_keys()), ["1h", "stacks"]);
    }
}

/// A node's time from before recordings were kept is known by the lives of its series.
#[tokio::test]
async fn older_series_tell_when_their_node_was_recorded() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    for (workload, slices) in [("host", 0..60), ("job", 10..16)] {
        let labels = [("workload", workload), ("node", "a")];
        let slice =
            |index: i64| Sent::new("cpu", &labels, START + (index + 1) * 10 * SECOND, &[("f", 1)]);
        site.send(None, &Vec::from_iter(slices.map(slice))).await;
    }
    let catalog = &site.store.catalog;
    let mut transaction = catalog.begin().await.unwrap();
    let undo = "DELETE FROM recordings; UPDATE series SET node = NULL;
                INSERT INTO series_without_node SELECT id FROM series";
    sqlx::raw_sql(undo).execute(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();

    catalog.record_older_series().await.unwrap();
    let job = site.querier.merge(&select(r#"cpu{workload="job"}"#, START, START + HOUR)).await;
    assert_eq!(job.unwrap().profile.reading().recorded_seconds, Some(600.0));
}
