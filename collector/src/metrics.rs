//! What `/metrics` serves. It needs no token, so no label takes its values from a request.

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

/// Why access may be denied to a request.
pub(crate) const DENIAL_REASONS: [&str; 8] = [
    "no_token",
    "unknown_token",
    "session_over",
    "wrong_role",
    "unchecked",
    "origin",
    "host",
    "user",
];

/// Declares `Metrics`. Each field is registered under its own name, and starts as what follows `=>`,
/// or else as its default.
macro_rules! metrics {
    (@start) => { Default::default() };
    (@start $start:expr) => { $start };
    ($($name:ident: $kind:ty = $help:literal $(=> $start:expr)?,)*) => {
        #[derive(Clone, Debug)]
        pub(crate) struct Metrics {
            $(#[doc = $help] pub(crate) $name: $kind,)*
        }

        impl Metrics {
            pub(crate) fn register(registry: &mut Registry) -> Self {
                let registry = registry.sub_registry_with_prefix("pilotlight_collector");
                let metrics = Self { $($name: metrics!(@start $($start)?),)* };
                $(registry.register(stringify!($name), $help, metrics.$name.clone());)*
                metrics
            }
        }
    };
}

metrics! {
    batches: By<Counter> = "Batches received, by outcome"
        => counters("outcome", &["stored", "duplicate", "refused", "failed"]),
    capture_targets: By<Counter> = "Targets of captures, by outcome"
        => counters("outcome", &["done", "partial", "failed"]),
    compacted_samples: By<Counter> = "Samples compacted, by their stack"
        => counters("stack", &["known", "new"]),
    deleted_segments: By<Counter> = "Segments and blocks deleted, by reason"
        => counters("reason", &["age", "size", "orphan"]),
    denied_requests: By<Counter> = "Requests turned away, by reason"
        => counters("reason", &DENIAL_REASONS),
    queries: By<Counter> = "Merges asked for, by outcome"
        => counters("outcome", &["merged", "busy", "too_large", "failed"]),
    reload_failing: By<Gauge> = "1 while changed files cannot be used"
        => By::new("files", Gauge::default),
    request_seconds: By<Histogram> = "Time to begin an answer"
        => By::new("route", seconds),
    tokens: By<Gauge> = "Tokens in force, by role" => By::new("role", Gauge::default),
    agent_streams: Gauge = "Agents attached now",
    captures: Counter = "Captures started",
    commit_seconds: Histogram = "Time to make a group durable" => seconds(),
    compaction_backlog: Gauge = "Segments and workloads to compact",
    compaction_failures: Counter = "Failures to compact",
    compaction_lag_seconds: Gauge = "How long work has been due",
    failed_handshakes: Counter = "Connections that TLS turned away",
    left_out_counters: Counter = "Pushed counters with no difference",
    memory_limit_bytes: Gauge = "What its work is sized to",
    orphan_bytes: Gauge = "The size of the orphans that are kept",
    orphan_objects: Gauge = "Unlisted objects that no crash explains",
    overloads: Counter = "Senders turned away for want of memory",
    pending_batches: Gauge = "Batches received but not yet settled",
    query_seconds: Histogram = "Time to merge a profile" => seconds(),
    refused_slices: Counter = "Slices refused at a limit of series",
    retention_failures: Counter = "Failures to delete old data",
    store_bytes: Gauge = "What counts towards --max-size",
    undecided_bounds: Gauge = "Bounds that wait for their flag",
    unreadable_blocks: Counter = "Blocks that queries had to leave out",
    waiting_queries: Gauge = "Queries that wait for their turn",
    webhook_failures: Counter = "Posts that the webhook did not take",
}

/// Metrics that differ in the value of one label.
#[derive(Clone, Debug)]
pub(crate) struct By<M> {
    label: &'static str,
    family: Family<[(&'static str, &'static str); 1], M>,
}

impl<M: Clone> By<M> {
    fn new(label: &'static str, make: fn() -> M) -> Self {
        Self { label, family: Family::new_with_constructor(make) }
    }

    pub(crate) fn of(&self, value: &'static str) -> M {
        self.family.get_or_create(&[(self.label, value)]).clone()
    }
}

impl<M: EncodeMetric + TypedMetric> EncodeMetric for By<M> {
    fn encode(&self, encoder: MetricEncoder<'_>) -> std::fmt::Result {
        self.family.encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}

/// Each is there from the start, as an alert on a rate needs the 0 before the first event.
fn counters(label: &'static str, values: &[&'static str]) -> By<Counter> {
    let counters = By::new(label, Counter::default);
    values.iter().for_each(|value| drop(counters.of(value)));
    counters
}

fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 9))
}

/// Adds one to a gauge while it lives, so that a cancelled request is taken off too.
pub(crate) struct Held<'a>(&'a Gauge);

impl<'a> Held<'a> {
    pub(crate) fn new(gauge: &'a Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
