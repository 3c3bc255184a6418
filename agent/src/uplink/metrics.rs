//! What the uplink adds to `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// Why a batch will never be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    SpoolFull,
    DiskFull,
    Unreadable,
    TooLarge,
    Refused,
}

impl Loss {
    const ALL: [Self; 5] =
        [Self::SpoolFull, Self::DiskFull, Self::Unreadable, Self::TooLarge, Self::Refused];

    fn name(self) -> &'static str {
        match self {
            Self::SpoolFull => "spool_full",
            Self::DiskFull => "disk_full",
            Self::Unreadable => "unreadable",
            Self::TooLarge => "too_large",
            Self::Refused => "refused",
        }
    }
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
        fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let r = registry.sub_registry_with_prefix("uplink");
        let ack_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 9));
        r.register("ack_seconds", "Time from sending a batch to its answer", ack_seconds.clone());
        let metrics = Self {
            connected: new(r, "connected", "1 while the stream is open"),
            failures: new(r, "failures", "Streams that broke, or could not be opened"),
            sent: new(r, "sent_batches", "Batches that the collector has"),
            ack_seconds,
            spool_batches: new(r, "spool_batches", "Batches waiting"),
            spool_bytes: new(r, "spool_bytes", "Disk that they take"),
            spool_write_failures: new(r, "spool_write_failures", "Batches the disk did not take"),
            dropped: new(r, "dropped_batches", "Batches lost, by reason"),
        };
        // An alert on a rate needs the 0 before the first event.
        for loss in Loss::ALL {
            metrics.dropped(loss);
        }
        metrics
    }

    pub(super) fn dropped(&self, loss: Loss) -> Counter {
        self.dropped.get_or_create(&[("reason", loss.name())]).clone()
    }
}
