//! What the sampler and its workers count about themselves.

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
pub(crate) fn register_seconds(registry: &mut Registry, name: &str, help: &str) -> Histogram {
    let histogram = Histogram::new(exponential_buckets(0.001, 4.0, 9));
    registry.register(name, help, histogram.clone());
    histogram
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
}

/// How long the steps after the end of an interval take.
#[derive(Clone, Debug)]
pub(crate) struct Timings {
    pub(crate) naming: Histogram,
    pub(crate) spooling: Histogram,
    pub(crate) last_interval: Gauge,
}

impl Timings {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        let [naming, spooling] = [
            ("naming_seconds", "Time from the end of an interval until its frames are named"),
            ("spooling_seconds", "Time to encode an interval and write it to the spool"),
        ]
        .map(|(name, help)| register_seconds(registry, name, help));
        let help = "When the sampler last finished an interval";
        let last_interval = register(registry, "last_interval_timestamp_seconds", help);
        Self { naming, spooling, last_interval }
    }
}
