//! What the uplink adds to `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use strum::{IntoStaticStr, VariantArray};

use crate::metrics::{register, register_seconds};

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

#[derive(Clone, Debug)]
pub(super) struct Metrics {
    pub(super) connected: Gauge,
    pub(super) failures: Counter,
    pub(super) sent: Counter,
    pub(super) ack_seconds: Histogram,
    pub(super) spool_batches: Gauge,
    pub(super) spool_bytes: Gauge,
    pub(super) spool_write_failures: Counter,
    dropped: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let r = registry.sub_registry_with_prefix("uplink");
        let metrics = Self {
            ack_seconds: register_seconds(
                r,
                "ack_seconds",
                "Time from sending a batch to its answer",
            ),
            connected: register(r, "connected", "1 while the stream is open"),
            failures: register(r, "failures", "Streams that broke, or could not be opened"),
            sent: register(r, "sent_batches", "Batches that the collector has"),
            spool_batches: register(r, "spool_batches", "Batches waiting"),
            spool_bytes: register(r, "spool_bytes", "Disk that they take"),
            spool_write_failures: register(
                r,
                "spool_write_failures",
                "Batches the disk did not take",
            ),
            dropped: register(r, "dropped_batches", "Batches lost, by reason"),
        };
        // An alert on a rate needs the 0 before the first event.
        for &loss in Loss::VARIANTS {
            metrics.dropped(loss);
        }
        metrics
    }

    pub(super) fn dropped(&self, loss: Loss) -> Counter {
        self.dropped.get_or_create(&[("reason", loss.into())]).clone()
    }
}
