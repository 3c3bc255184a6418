//! What `/metrics` serves. No label takes its values from a request.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// Counters that differ in one label.
type Counters = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    batches: Counters,
    deleted_segments: Counters,
    pub(crate) agent_streams: Gauge,
    pub(crate) commit_seconds: Histogram,
    pub(crate) store_bytes: Gauge,
    pub(crate) query_seconds: Histogram,
    pub(crate) unreadable_blocks: Counter,
}

impl Metrics {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, metric: M, name: &str, help: &str) -> M {
            registry.register(format!("pilotlight_collector_{name}"), help, metric.clone());
            metric
        }
        let seconds = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let r = registry;
        let metrics = Self {
            batches: add(r, Counters::default(), "batches", "Batches received, by outcome"),
            deleted_segments: add(
                r,
                Counters::default(),
                "deleted_segments",
                "Segments deleted, by reason",
            ),
            agent_streams: add(r, Gauge::default(), "agent_streams", "Agents attached now"),
            commit_seconds: add(
                r,
                seconds(),
                "commit_seconds",
                "Time to make a group of batches durable",
            ),
            store_bytes: add(r, Gauge::default(), "store_bytes", "What counts towards --max-size"),
            query_seconds: add(r, seconds(), "query_seconds", "Time to merge a profile"),
            unreadable_blocks: add(
                r,
                Counter::default(),
                "unreadable_blocks",
                "Blocks that queries had to leave out",
            ),
        };
        // An alert on a rate needs the 0 before the first event.
        for outcome in ["stored", "duplicate", "refused", "failed"] {
            metrics.batches(outcome);
        }
        for reason in ["age", "size", "orphan"] {
            metrics.deleted_segments(reason);
        }
        metrics
    }

    pub(crate) fn batches(&self, outcome: &'static str) -> Counter {
        self.batches.get_or_create(&[("outcome", outcome)]).clone()
    }

    pub(crate) fn deleted_segments(&self, reason: &'static str) -> Counter {
        self.deleted_segments.get_or_create(&[("reason", reason)]).clone()
    }
}
