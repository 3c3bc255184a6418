//! What `/metrics` serves. It needs no token, so no label takes its values from a request.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// Why access may be denied to a request.
pub(crate) const DENIAL_REASONS: [&str; 7] =
    ["no_token", "unknown_token", "session_over", "wrong_role", "origin", "host", "user"];

type Label = [(&'static str, &'static str); 1];
/// Counters that differ in one label.
type Counters = Family<Label, Counter>;

#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    batches: Counters,
    capture_targets: Counters,
    compacted_samples: Counters,
    deleted_segments: Counters,
    denied_requests: Counters,
    queries: Counters,
    reload_failing: Family<Label, Gauge>,
    request_seconds: Family<Label, Histogram>,
    tokens: Family<Label, Gauge>,
    pub(crate) agent_streams: Gauge,
    pub(crate) captures: Counter,
    pub(crate) commit_seconds: Histogram,
    pub(crate) compaction_backlog: Gauge,
    pub(crate) compaction_failures: Counter,
    pub(crate) compaction_lag_seconds: Gauge,
    pub(crate) failed_handshakes: Counter,
    pub(crate) left_out_counters: Counter,
    pub(crate) memory_limit_bytes: Gauge,
    pub(crate) orphan_bytes: Gauge,
    pub(crate) orphan_objects: Gauge,
    pub(crate) overloads: Counter,
    pub(crate) pending_batches: Gauge,
    pub(crate) query_seconds: Histogram,
    pub(crate) refused_slices: Counter,
    pub(crate) retention_failures: Counter,
    pub(crate) store_bytes: Gauge,
    pub(crate) undecided_bounds: Gauge,
    pub(crate) unreadable_blocks: Counter,
    pub(crate) waiting_queries: Gauge,
    pub(crate) webhook_failures: Counter,
}

impl Metrics {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, metric: M, name: &str, help: &str) -> M {
            registry.register(format!("pilotlight_collector_{name}"), help, metric.clone());
            metric
        }
        fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            add(registry, M::default(), name, help)
        }
        let seconds: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let r = registry;
        let by_route = Family::new_with_constructor(seconds);
        let metrics = Self {
            batches: new(r, "batches", "Batches received, by outcome"),
            capture_targets: new(r, "capture_targets", "Targets of captures, by outcome"),
            compacted_samples: new(r, "compacted_samples", "Samples compacted, by their stack"),
            deleted_segments: new(r, "deleted_segments", "Segments and blocks deleted, by reason"),
            denied_requests: new(r, "denied_requests", "Requests turned away, by reason"),
            queries: new(r, "queries", "Merges asked for, by outcome"),
            reload_failing: new(r, "reload_failing", "1 while changed files cannot be used"),
            request_seconds: add(r, by_route, "request_seconds", "Time to begin an answer"),
            tokens: new(r, "tokens", "Tokens in force, by role"),
            agent_streams: new(r, "agent_streams", "Agents attached now"),
            captures: new(r, "captures", "Captures started"),
            commit_seconds: add(r, seconds(), "commit_seconds", "Time to make a group durable"),
            compaction_backlog: new(r, "compaction_backlog", "Segments and workloads to compact"),
            compaction_failures: new(r, "compaction_failures", "Failures to compact"),
            compaction_lag_seconds: new(r, "compaction_lag_seconds", "How long work has been due"),
            failed_handshakes: new(r, "failed_handshakes", "Connections that TLS turned away"),
            left_out_counters: new(r, "left_out_counters", "Pushed counters with no difference"),
            memory_limit_bytes: new(r, "memory_limit_bytes", "What its work is sized to"),
            orphan_bytes: new(r, "orphan_bytes", "The size of the orphans that are kept"),
            orphan_objects: new(r, "orphan_objects", "Unlisted objects that no crash explains"),
            overloads: new(r, "overloads", "Senders turned away for want of memory"),
            pending_batches: new(r, "pending_batches", "Batches received but not yet settled"),
            query_seconds: add(r, seconds(), "query_seconds", "Time to merge a profile"),
            refused_slices: new(r, "refused_slices", "Slices refused at a limit of series"),
            retention_failures: new(r, "retention_failures", "Failures to delete old data"),
            store_bytes: new(r, "store_bytes", "What counts towards --max-size"),
            undecided_bounds: new(r, "undecided_bounds", "Bounds that wait for their flag"),
            unreadable_blocks: new(r, "unreadable_blocks", "Blocks that queries had to leave out"),
            waiting_queries: new(r, "waiting_queries", "Queries that wait for their turn"),
            webhook_failures: new(r, "webhook_failures", "Posts that the webhook did not take"),
        };
        // An alert on a rate needs the 0 before the first event.
        for outcome in ["stored", "duplicate", "refused", "failed"] {
            metrics.batches(outcome);
        }
        for outcome in ["done", "partial", "failed"] {
            metrics.capture_targets(outcome);
        }
        for stack in ["known", "new"] {
            metrics.compacted_samples(stack);
        }
        for reason in ["age", "size", "orphan"] {
            metrics.deleted_segments(reason);
        }
        for reason in DENIAL_REASONS {
            metrics.denied_requests(reason);
        }
        for outcome in ["merged", "busy", "too_large", "failed"] {
            metrics.queries(outcome);
        }
        metrics
    }

    pub(crate) fn batches(&self, outcome: &'static str) -> Counter {
        self.batches.get_or_create(&[("outcome", outcome)]).clone()
    }

    pub(crate) fn capture_targets(&self, outcome: &'static str) -> Counter {
        self.capture_targets.get_or_create(&[("outcome", outcome)]).clone()
    }

    pub(crate) fn compacted_samples(&self, stack: &'static str) -> Counter {
        self.compacted_samples.get_or_create(&[("stack", stack)]).clone()
    }

    pub(crate) fn deleted_segments(&self, reason: &'static str) -> Counter {
        self.deleted_segments.get_or_create(&[("reason", reason)]).clone()
    }

    pub(crate) fn denied_requests(&self, reason: &'static str) -> Counter {
        self.denied_requests.get_or_create(&[("reason", reason)]).clone()
    }

    pub(crate) fn queries(&self, outcome: &'static str) -> Counter {
        self.queries.get_or_create(&[("outcome", outcome)]).clone()
    }

    pub(crate) fn reload_failing(&self, files: &'static str) -> Gauge {
        self.reload_failing.get_or_create(&[("files", files)]).clone()
    }

    pub(crate) fn request_seconds(&self, route: &'static str) -> Histogram {
        self.request_seconds.get_or_create(&[("route", route)]).clone()
    }

    pub(crate) fn tokens(&self, role: &'static str) -> Gauge {
        self.tokens.get_or_create(&[("role", role)]).clone()
    }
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
