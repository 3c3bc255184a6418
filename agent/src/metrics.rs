//! What the sampler and its workers count about themselves.

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub(crate) fn register<M: Metric + Clone + Default>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// A histogram of times from a millisecond to a minute.
#[derive(Clone, Debug)]
pub(crate) struct Seconds(Histogram);

impl Seconds {
    pub(crate) fn observe(&self, seconds: f64) {
        self.0.observe(seconds);
    }
}

impl Default for Seconds {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(0.001, 4.0, 9)))
    }
}

impl EncodeMetric for Seconds {
    fn encode(&self, encoder: MetricEncoder<'_>) -> std::fmt::Result {
        self.0.encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        self.0.metric_type()
    }
}

/// Declares a struct `Metrics` whose fields are registered under their own names.
macro_rules! metrics {
    ($($name:ident: $kind:ty = $help:literal,)*) => {
        #[derive(Clone, Debug, Default)]
        pub(crate) struct Metrics {
            $(#[doc = $help] pub(crate) $name: $kind,)*
        }

        impl Metrics {
            pub(crate) fn register(registry: &mut prometheus_client::registry::Registry) -> Self {
                Self { $($name: $crate::metrics::register(registry, stringify!($name), $help),)* }
            }
        }
    };
}
pub(crate) use metrics;

metrics! {
    new_stacks: Counter = "Stacks that the kernel walked and sent, being new in their interval",
    stack_copies: Counter = "Stacks that the kernel copied for the agent to walk",
    counts_full: Counter = "Samples sent whole because the kernel's count map was full",
    changes_lost: Counter = "Times that perf dropped reports of forks, execs and mappings",
    mappings_refused: Counter = "Mappings past the limit for one process",
    targets_refused: Counter = "Times that a cgroup was left out for being past the limit",
    tables_built: Counter = "Unwind tables built",
    tables_refused: Counter = "Unwind tables dropped for being over budget",
    reader_failures: Counter = "Reader processes that crashed, ran out of memory or timed out",
    blocks_refused: Counter = "Intervals dropped for being past the limits of a block",
    processes: Gauge = "Processes whose mappings are followed",
    runtimes: Gauge = "Processes whose Python, Java or JavaScript frames are walked",
    runtime_name_bytes: Gauge = "Memory of the functions and perf maps read from processes",
    files: Gauge = "Distinct executable files whose tables or names are kept",
    table_bytes: Gauge = "Memory of the unwind tables",
    name_bytes: Gauge = "Memory of the cached names",
    naming_seconds: Seconds = "Time from the end of an interval until its frames are named",
    spooling_seconds: Seconds = "Time to encode an interval and write it to the spool",
    last_interval_timestamp_seconds: Gauge = "When the sampler last finished an interval",
}
