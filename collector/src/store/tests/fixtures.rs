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
            assert_eq!((folded, warnings.len()), (expected.into(), 0), "{name}");
            assert_eq!(site.total(r#"cpu{pod="web-2"}"#).await, 320_000_000, "{name}");
            assert_eq!(site.total("inuse_space").await, 4096, "{name}");
            site.compact().await;
        }
        assert_eq!(Vec::from_iter(site.tiers().await.into_keys()), ["1h", "stacks"]);
    }
}
