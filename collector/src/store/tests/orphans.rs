//! Unlisted objects in a store that other collectors may be writing to.

use std::time::{Duration, Instant};

use super::*;
use crate::store::ObjectId;

/// An orphan goes only once it has been watched for an hour, whatever time its name gives. More
/// than crashes explain are kept, unless they are this collector's own failed writes.
#[tokio::test]
async fn shared_store_deletes_only_orphans_that_are_explained() {
    for (count, is_own, left) in [(2, false, 0), (40, true, 0), (40, false, 40)] {
        let directory = tempfile::tempdir().unwrap();
        let url = format!("file://{}/shared", directory.path().display());
        let site = Site::open(directory.path(), &Backends::new(Some(&url), None).unwrap()).await;
        let (store, start) = (&site.store, Instant::now());
        let ids = Vec::from_iter((1..=count).map(ObjectId::segment));
        for &id in &ids {
            store.write(id, vec!["unlisted".into()]).await.unwrap();
        }
        if is_own {
            store.discard_unlisted(ids, true).await;
        }
        for (hours, expected) in [(0, count as u64), (1, left), (2, left)] {
            store.sweep_orphans(None, start + Duration::from_secs(hours * 3600)).await.unwrap();
            assert_eq!(store.count_orphans().await.unwrap().objects, expected);
        }
        assert_eq!(store.metrics.orphan_objects.get() as u64, left);
    }
}

/// What compaction replaces under an older catalog is still there for the newest one.
#[tokio::test]
async fn newest_catalog_can_be_put_back_after_compaction() {
    let directory = tempfile::tempdir().unwrap();
    let catalog = directory.path().join("catalog.db");
    let run = async |workload: &str, count: u64| {
        let mut site = Site::open(directory.path(), &Backends::default()).await;
        site.store.advance_generation().await.unwrap();
        let stacks = [(&*format!("f{count}"), count)];
        site.send(None, &[Sent::new("cpu", &[("workload", workload)], START - 3 * DAY, &stacks)])
            .await;
        site.compact().await;
        site.store.delete_garbage(timestamp(site.now)).await.unwrap();
        let total = site.total("cpu").await;
        site.store.catalog.close().await;
        (total, std::fs::read(&catalog).unwrap())
    };
    let (_, older) = run("a", 1).await;
    let (_, newest) = run("b", 2).await;
    std::fs::write(&catalog, older).unwrap();
    assert_eq!(run("a", 4).await.0, 5 * u128::from(PERIOD));
    std::fs::write(&catalog, newest).unwrap();
    assert_eq!(run("a", 8).await.0, 11 * u128::from(PERIOD));
}
