use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::task::yield_now;

use super::*;

fn lanes() -> Lanes {
    Lanes::new((6 * MIB, 2), (100 * MIB, 3), Gauge::default())
}

/// Jobs that would together take far more than there is all finish, and never hold more at once.
#[tokio::test]
async fn large_jobs_take_turns() {
    let lanes = lanes();
    let [held, peak, runs] = [const { AtomicUsize::new(0) }; 3];
    let job = || async {
        runs.fetch_add(1, SeqCst);
        let mut memory = Charge::default();
        while memory.bytes() < 80 * MIB && memory.add(MIB).is_ok() {
            peak.fetch_max(held.fetch_add(MIB, SeqCst) + MIB, SeqCst);
            yield_now().await;
        }
        held.fetch_sub(memory.bytes(), SeqCst);
        memory.bytes()
    };
    let sizes = join_all((0..8).map(|_| async { lanes.run(job).await.unwrap().0 })).await;
    assert_eq!(sizes, [80 * MIB; 8]);
    assert!(peak.load(SeqCst) <= 106 * MIB && runs.load(SeqCst) <= 3 * 8);
}

/// While one large job has all of its lane and others wait for it, a small job runs.
#[tokio::test]
async fn small_job_passes_large_ones() {
    let lanes = lanes();
    let small_is_done = Notify::new();
    let large = || async {
        if let Ok(_all) = charge(100 * MIB) {
            small_is_done.notified().await;
            small_is_done.notify_one();
        }
    };
    let larges = join_all((0..5).map(|_| async { lanes.run(large).await.is_ok() }));
    let small = async {
        yield_now().await;
        // It goes through many blocks, but holds one at a time.
        let job = || async { (0..20).try_for_each(|_| charge(2 * MIB).map(drop)) };
        assert_eq!(lanes.run(job).await.unwrap().0, Ok(()));
        small_is_done.notify_one();
    };
    assert_eq!(tokio::join!(larges, small).0, [true; 5]);
}

/// A small job that finds its lane's memory taken waits for that, and not for the large jobs.
#[tokio::test]
async fn small_job_waits_only_for_small_ones() {
    let lanes = Lanes::new((9 * MIB, 3), (100 * MIB, 1), Gauge::default());
    let [has_failed, small_is_done] = [const { Notify::const_new() }; 2];
    let large = lanes.run(|| async {
        let _all = charge(100 * MIB).unwrap();
        small_is_done.notified().await;
    });
    let medium = || {
        lanes.run(|| async {
            let _half = charge(4 * MIB).unwrap();
            has_failed.notified().await;
        })
    };
    let small = async {
        let job = || async { keep(2 * MIB).inspect_err(|_| has_failed.notify_waiters()) };
        assert_eq!(lanes.run(job).await.unwrap().0, Ok(()));
        small_is_done.notify_one();
    };
    let medium = async || medium().await.map(drop);
    let (large, first, second, ()) = tokio::join!(biased; large, medium(), medium(), small);
    assert!(large.is_ok() && first.is_ok() && second.is_ok());
}

/// A job that computes without a pause leaves the runtime's only thread to the others.
#[tokio::test]
async fn own_thread_holds_up_no_other_job() {
    let (sender, receiver) = std::sync::mpsc::channel();
    let blocked = on_own_thread(async move { receiver.recv() });
    let (received, sent) = tokio::join!(biased; blocked, async { sender.send(1) });
    assert_eq!((received.unwrap(), sent), (Ok(1), Ok(())));
}

/// A job that can never fit is refused, even if it hides the failure and goes on.
#[tokio::test]
async fn job_that_cannot_fit_is_refused() {
    let ran = lanes().run(|| async { blocking(|| keep(101 * MIB).is_ok()).await.is_ok() }).await;
    assert_eq!(ran.unwrap_err(), Shortage::TooLarge(100));
}
