//! Compaction within its memory, and the limits of series.

use pilotlight_profile::Labels;

use super::*;

const MIB: usize = 1 << 20;

/// A slice of 200 stacks, in which every sample has a span ID of its own.
fn traced(round: u64, samples: u64) -> Block {
    let mut block = Block::default();
    let stacks = Vec::from_iter((0..200).map(|n| block.stacks.named(["main", &format!("f{n}")])));
    let sample = |n: u64| {
        let labels = Labels::from([("span_id".into(), format!("{:016x}", round << 32 | n))]);
        Sample { labels: labels.into(), ..Sample::new(stacks[n as usize % 200], 1, PERIOD.into()) }
    };
    let end = START + round as i64 * SECOND;
    let Sent { series, start, .. } = Sent::new("cpu", &[("workload", "traced")], end, &[]);
    block.slices.push(Slice {
        series,
        start: timestamp(start),
        end: timestamp(end),
        period: PERIOD,
        completeness: Completeness::default(),
        counters: ContainerCounters::new(),
        samples: (0..samples).map(sample).collect(),
    });
    block
}

/// IDs that together are many times a job's memory are all compacted, and none is lost for a day.
/// A query that does not ask for them has one sample for each stack.
#[tokio::test]
async fn span_ids_are_compacted_in_jobs_that_fit() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    site.worker = Worker::start(4 * MIB);
    for round in 0..40 {
        site.send_block(None, &traced(round, 2000)).await;
    }
    for (wait, with_ids) in [(0, 80_000), (2 * HOUR, 80_000), (21 * HOUR, 80_000), (9 * DAY, 0)] {
        site.now += wait;
        site.compact().await;
        assert_eq!(site.store.metrics.compaction_failures.get(), 0);
        let tiers = site.tiers().await;
        assert_eq!(
            tiers.len(),
            2 + usize::from(with_ids > 0),
            "one tier and dictionaries: {tiers:?}"
        );
        let (all, spans) = (select("cpu", 0, i64::MAX), select(r#"cpu{span_id!=""}"#, 0, i64::MAX));
        let plain = site.querier.merge_with(&all, Detail::Labels, None).await.unwrap().profile;
        let labelled = site.querier.merge_with(&spans, Detail::Labels, None).await.unwrap().profile;
        assert_eq!([plain.samples().len(), labelled.samples().len()], [200, with_ids]);
        assert_eq!([plain.total(), labelled.total()], [800_000, 10 * with_ids as u128]);
    }
}

/// What a collector with more memory stored is kept as it is, and holds up nothing else.
#[tokio::test]
async fn data_too_large_to_compact_is_kept_and_passed_over() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    site.send_block(None, &traced(0, 40_000)).await;
    site.compact().await;
    site.worker = Worker::start(4 * MIB);
    for (round, samples) in [(1, 100), (2, 40_000), (3, 100)] {
        site.send_block(None, &traced(round, samples)).await;
    }
    site.compact().await;
    assert!(site.store.metrics.compaction_failures.get() > 0);
    assert_eq!(site.store.catalog.unclaimed_segments(i64::MAX).await.unwrap().len(), 1);
    assert_eq!(site.total("cpu").await, 802_000);

    site.worker = Worker::start(256 * MIB);
    site.now += 2 * HOUR;
    site.compact().await;
    assert_eq!(site.store.catalog.unclaimed_segments(i64::MAX).await.unwrap().len(), 0);
    assert_eq!(site.total("cpu").await, 802_000);
}

/// What one of several workers has no room for is compacted with the memory of all, and at once.
#[tokio::test]
async fn large_batch_gets_all_of_compactions_memory() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    site.send_block(None, &traced(0, 40_000)).await;
    let worker = Worker::among(2, 8 * MIB);
    for minute in 1..4 {
        while site.store.take_turn(&worker, || START + minute * MINUTE).await.unwrap() {}
    }
    assert_eq!(site.store.metrics.compaction_failures.get(), 0);
    assert_eq!(site.store.catalog.backlog(START + 3 * MINUTE).await.unwrap().0, 0);
    assert_eq!(site.total("cpu").await, 400_000);
}

/// So are two blocks that it can rewrite one by one but not join, and then it is at rest.
#[tokio::test]
async fn blocks_too_large_to_join_get_all_of_compactions_memory() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    let pod = |number: i64| Sent::new("cpu", &[("pod", &number.to_string())], START, &[("f", 1)]);
    for half in [0..4000, 4000..8000] {
        site.send(None, &Vec::from_iter(half.map(pod))).await;
        site.now += 61 * SECOND;
        assert!(site.store.split_segments(&site.worker, site.now).await.unwrap());
        site.now += 61 * SECOND;
        assert!(site.store.merge_blocks(&site.worker, site.now).await.unwrap());
    }
    let (worker, mut turns) = (Worker::among(2, 6 * MIB), 0);
    while site.store.take_turn(&worker, || START + 20 * MINUTE).await.unwrap() {
        turns += 1;
        assert!(turns < 10, "it goes round in circles");
    }
    assert_eq!(site.store.metrics.compaction_failures.get(), 0);
    let partition = address(&pod(0).series).partition;
    assert_eq!(site.store.catalog.blocks_of(partition).await.unwrap().len(), 1);
}

/// A source that is at its limit takes no room from another, also after a restart.
#[tokio::test]
async fn each_source_has_its_own_limit_of_series() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    let pod =
        |source, pod| [Sent::new("cpu", &[("source", source), ("pod", pod)], START, &[("f", 1)])];
    let mut outcomes = Vec::new();
    for (source, name) in
        [("push", "a"), ("push", "b"), ("ebpf", "c"), ("made_up", "d"), ("push", "a")]
    {
        site.limit_series(1);
        outcomes.push(site.send(None, &pod(source, name)).await == Outcome::Stored);
    }
    assert_eq!(outcomes, [true, false, true, false, true]);
}
