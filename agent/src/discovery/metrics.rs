//! What discovery adds to `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

crate::metrics::metrics! {
    connected: Gauge = "1 while the node's first container runtime is followed",
    profiled_containers: Gauge = "Containers that are profiled",
    left_out_containers: Gauge = "Containers left out by a flag or annotation",
    reconnects: Counter = "Times that a runtime was found again",
    unknown_layout: Counter = "Containers in a cgroup not named after them",
    shared_cgroup: Counter = "Containers left out for having no own cgroup",
    missed: Counter = "Containers gone before their cgroup was found",
}
