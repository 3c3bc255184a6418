//! What the uplink adds to `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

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

#[derive(Clone, Debug, Default)]
pub(super) struct Metrics {
    pub(super) connected: Gauge,
    pub(super) sent: Counter,
    pub(super) spool_batches: Gauge,
    pub(super) spool_bytes: Gauge,
    dropped: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let Self { connected, sent, spool_batches, spool_bytes, dropped } = metrics.clone();
        registry.register("pilotlight_uplink_connected", "1 while the stream is open", connected);
        registry.register("pilotlight_uplink_sent_batches", "Batches that the collector has", sent);
        registry.register("pilotlight_uplink_dropped_batches", "Batches lost, by reason", dropped);
        registry.register("pilotlight_uplink_spool_batches", "Batches waiting", spool_batches);
        registry.register("pilotlight_uplink_spool_bytes", "Disk that they take", spool_bytes);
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
