//! What discovery adds to `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Debug, Default)]
pub(super) struct Metrics {
    pub(super) connected: Gauge,
    pub(super) profiled: Gauge,
    pub(super) left_out: Gauge,
    pub(super) reconnects: Counter,
    pub(super) unknown_layout: Counter,
    pub(super) shared_cgroup: Counter,
    pub(super) missed: Counter,
}

impl Metrics {
    pub(super) fn register(&self, registry: &mut Registry) {
        for (name, help, gauge) in [
            ("connected", "1 while containerd's events are followed", &self.connected),
            ("profiled_containers", "Containers that are profiled", &self.profiled),
            ("left_out_containers", "Containers left out by a flag or annotation", &self.left_out),
        ] {
            registry.register(name, help, gauge.clone());
        }
        for (name, help, counter) in [
            ("reconnects", "Times that containerd was found again", &self.reconnects),
            ("unknown_layout", "Containers in a cgroup not named after them", &self.unknown_layout),
            ("shared_cgroup", "Containers left out for having no own cgroup", &self.shared_cgroup),
            ("missed", "Containers gone before their cgroup was found", &self.missed),
        ] {
            registry.register(name, help, counter.clone());
        }
    }
}
