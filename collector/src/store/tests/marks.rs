//! The marks by which a resent push is known.

use std::time::Duration;

use super::*;
use crate::store::Retention;

const PUSH: Option<Position> = Some(Position { spool: 1, sequence: Position::PUSH });

fn work(workload: &str) -> [Sent; 1] {
    [Sent::new("cpu", &[("workload", workload)], START, &[("main", 1)])]
}

/// A push is known again for an hour, and an agent's batch for far longer.
#[tokio::test]
async fn mark_of_a_push_expires_after_an_hour() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    let agents = Some(Position { spool: 2, sequence: 1 });
    let retention = Retention::new(Duration::from_secs(86_400), u64::MAX);
    for (minutes, expected) in [
        (0, [Outcome::Stored; 2]),
        (59, [Outcome::Duplicate; 2]),
        (61, [Outcome::Stored, Outcome::Duplicate]),
    ] {
        site.now = START + minutes * MINUTE;
        site.store.sweep(retention, None, timestamp(site.now)).await.unwrap();
        let outcomes = [site.send(PUSH, &work("a")).await, site.send(agents, &work("b")).await];
        assert_eq!(outcomes, expected, "after {minutes} minutes");
    }
}

/// A push that is refused at the limit of series is stored when it comes again, and then only once.
#[tokio::test]
async fn push_that_was_refused_can_be_resent() {
    let directory = tempfile::tempdir().unwrap();
    let mut site = Site::open(directory.path(), &Backends::default()).await;
    site.limit_series(1);
    site.send(None, &work("a")).await;
    assert_eq!(site.send(PUSH, &work("b")).await, Outcome::Refused);
    site.now += 20 * MINUTE;
    assert_eq!(site.send(PUSH, &work("b")).await, Outcome::Stored);
    assert_eq!(site.send(PUSH, &work("b")).await, Outcome::Duplicate);
    assert_eq!(site.total(r#"cpu{workload="b"}"#).await, PERIOD.into());
}
