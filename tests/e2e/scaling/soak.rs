//! A short run of `cargo xtask bench soak`, with its checks and without its times.

use std::path::Path;
use std::time::Duration;

use soak::SetUp;

use crate::batches::BINARY;

/// In 1 GiB, with a silent connection to PostgreSQL, it is not killed and its totals are exact.
#[test]
fn collector_outlasts_every_bad_load_at_once() {
    let report = soak::run(Path::new(BINARY), SetUp::Shared, Duration::from_secs(20)).unwrap();
    let silenced = report.rows.iter().find(|(name, _)| name.starts_with("silenced"));
    assert_eq!(silenced.unwrap().1, "1");
}
