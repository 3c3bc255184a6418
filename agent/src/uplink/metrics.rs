//! What the uplink adds to `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use strum::{IntoStaticStr, VariantArray};

use crate::metrics::{Seconds, metrics};

/// Why a batch will never be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Loss {
    SpoolFull,
    DiskFull,
    Unreadable,
    TooLarge,
    Refused,
}

metrics! {
    ack_seconds: Seconds = "Time from sending a batch to its answer",
    connected: Gauge = "1 while the stream is open",
    failures: Counter = "Streams that broke, or could not be opened",
    sent_batches: Counter = "Batches that the collector has",
    spool_batches: Gauge = "Batches waiting",
    spool_bytes: Gauge = "Disk that they take",
    spool_write_failures: Counter = "Batches the disk did not take",
    dropped_batches: Family<[(&'static str, &'static str); 1], Counter> = "Batches lost, by reason",
}

impl Metrics {
    pub(super) fn dropped(&self, loss: Loss) -> Counter {
        self.dropped_batches.get_or_create(&[("reason", loss.into())]).clone()
    }
}
