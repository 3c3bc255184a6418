//! The spool through restarts, damage and a lack of room.

use prometheus_client::registry::Registry;
use tempfile::{TempDir, tempdir};

use super::*;

fn try_open(directory: &TempDir, pages: u64) -> Result<Spool, Error> {
    let metrics = Metrics::register(&mut Registry::default());
    Spool::open(directory.path().to_owned(), pages * PAGE_BYTES, metrics)
}

fn open(directory: &TempDir, pages: u64) -> Spool {
    try_open(directory, pages).unwrap()
}

fn drain(spool: &mut Spool) -> Vec<Batch> {
    let next = || {
        let (key, batch, _) = spool.oldest()?;
        spool.settle(key, None);
        Some(batch)
    };
    std::iter::from_fn(next).collect()
}

fn sequences(batches: &[Batch]) -> Vec<u64> {
    batches.iter().map(|batch| batch.sequence).collect()
}

/// A batch that is sent again after a restart can be known as a duplicate, and a new one cannot.
#[test]
fn batches_keep_their_identity_through_a_restart() {
    let directory = tempdir().unwrap();
    let mut spool = open(&directory, 10);
    spool.push("a".into());
    let (_, before, _) = spool.oldest().unwrap();
    drop(spool);
    let mut spool = open(&directory, 10);
    spool.push("b".into());
    let after = drain(&mut spool);
    assert_eq!((&after[0], sequences(&after)), (&before, vec![1, 2]));
    drop(spool);
    let mut spool = open(&directory, 10);
    spool.push("c".into());
    let fresh = drain(&mut spool);
    assert_eq!(fresh.len(), 1);
    assert!(after.iter().all(|batch| batch.spool_id != fresh[0].spool_id));
}

/// The newest batches stay, even if the oldest is on its way to the collector.
#[test]
fn full_spool_drops_the_oldest_and_counts_them() {
    let directory = tempdir().unwrap();
    let mut spool = open(&directory, 3);
    spool.push("a".into());
    let (in_flight, ..) = spool.oldest().unwrap();
    (0..4).for_each(|_| spool.push("b".into()));
    spool.settle(in_flight, None);
    assert_eq!(list(directory.path()).unwrap().len(), 3);
    assert_eq!(spool.metrics.dropped(Loss::SpoolFull).get(), 2);
    assert_eq!(sequences(&drain(&mut spool)), [3, 4, 5]);
}

/// Files that a power cut left empty or short cost only themselves.
#[test]
fn torn_files_are_skipped_and_counted() {
    let directory = tempdir().unwrap();
    let mut spool = open(&directory, 10);
    (0..4).for_each(|_| spool.push(vec![7; 100].into()));
    for (sequence, length) in [(1, 0), (3, 60)] {
        File::options().write(true).open(spool.path(sequence)).unwrap().set_len(length).unwrap();
    }
    drop(spool);
    let mut spool = open(&directory, 10);
    assert_eq!(sequences(&drain(&mut spool)), [2, 4]);
    assert_eq!(spool.metrics.dropped(Loss::Unreadable).get(), 2);
    assert_eq!(list(directory.path()).unwrap(), []);
}

/// While writes fail for want of space, a bounded number of batches wait in memory, in order.
#[test]
fn full_disk_keeps_the_newest_in_memory() {
    let directory = tempdir().unwrap();
    let mut spool = open(&directory, 1000);
    for sequence in 2..=5 {
        std::os::unix::fs::symlink("/dev/full", spool.path(sequence)).unwrap();
    }
    (0..6).for_each(|_| spool.push(vec![7; MAX_MEMORY_BYTES * 2 / 5].into()));
    assert_eq!(spool.metrics.dropped(Loss::DiskFull).get(), 2);
    assert_eq!(sequences(&drain(&mut spool)), [1, 4, 5, 6]);
}

/// A batch that no collector would take does not block those behind it.
#[test]
fn oversized_batch_is_dropped() {
    let directory = tempdir().unwrap();
    let mut spool = open(&directory, 10);
    spool.push(vec![0; MAX_BATCH_BYTES + 1].into());
    assert_eq!((spool.metrics.dropped(Loss::TooLarge).get(), drain(&mut spool)), (1, vec![]));
}

/// Two agents never share a spool.
#[test]
fn second_owner_is_refused() {
    let directory = tempdir().unwrap();
    let _first = open(&directory, 10);
    assert!(matches!(try_open(&directory, 10), Err(Error::InUse(_))));
}
