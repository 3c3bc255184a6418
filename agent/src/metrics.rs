//! What the sampler and its workers count about themselves.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

macro_rules! metrics {
    ($($name:ident: $kind:ty = $help:literal,)*) => {
        #[derive(Clone, Debug, Default)]
        pub(crate) struct Metrics {
            $(#[doc = $help] pub(crate) $name: $kind,)*
        }

        impl Metrics {
            pub(crate) fn register(registry: &mut Registry) -> Self {
                let metrics = Self::default();
                $(registry.register(stringify!($name), $help, metrics.$name.clone());)*
                metrics
            }
        }
    };
}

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
    files: Gauge = "Distinct executable files held open",
    table_bytes: Gauge = "Memory of the unwind tables",
    name_bytes: Gauge = "Memory of the cached names",
}
