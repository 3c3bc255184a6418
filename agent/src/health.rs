//! Whether the agent is sampling, for its probes.

use std::time::{Duration, Instant};

use pilotlight_profile::Slice;
use prometheus_client::metrics::gauge::Gauge;

/// The agent is not ready once an interval is this late, and is stuck when it is five times as late.
const MAX_LATENESS: Duration = Duration::from_secs(120);
/// Targets cannot use the CPU time of this many samples without one being taken.
const MAX_UNSAMPLED_PERIODS: u64 = 1000;

#[derive(Debug)]
pub(crate) struct Health {
    interval: Duration,
    last_interval: Instant,
    /// The targets' CPU time since the last interval that had a sample.
    unsampled_periods: u64,
    runtime_connected: Option<Gauge>,
    /// Why most containers' processes cannot be read, if they cannot.
    pub(crate) denial: Option<&'static str>,
    pub(crate) stopping: bool,
}

impl Health {
    pub(crate) fn new(interval: Duration, runtime_connected: Option<Gauge>) -> Self {
        Self {
            interval,
            last_interval: Instant::now(),
            unsampled_periods: 0,
            runtime_connected,
            denial: None,
            stopping: false,
        }
    }

    /// Takes note of a finished interval.
    pub(crate) fn add<'a>(&mut self, slices: impl Iterator<Item = &'a Slice> + Clone) {
        let periods = |slice: &Slice| slice.completeness.accounted_nanos / slice.period.max(1);
        let samples = slices.clone().map(|slice| slice.completeness.samples).sum();
        self.count(samples, slices.map(periods).sum());
    }

    fn count(&mut self, samples: u64, used_periods: u64) {
        self.last_interval = Instant::now();
        self.unsampled_periods =
            if samples == 0 { self.unsampled_periods + used_periods } else { 0 };
    }

    /// Why `/readyz` fails. A collector or an API server that is away is no reason: sampling goes
    /// on.
    pub(crate) fn why_not_ready(&self, now: Instant) -> Option<&'static str> {
        if self.stopping {
            Some("the agent is stopping")
        } else if self.lateness(now) > MAX_LATENESS {
            Some("the sampler has not finished an interval for too long")
        } else if self.unsampled_periods > MAX_UNSAMPLED_PERIODS {
            Some("the targets use CPU time, but no samples come (run `pilotlight doctor`)")
        } else if self.runtime_connected.as_ref().is_some_and(|gauge| gauge.get() == 0) {
            Some("the container runtime is away, so new containers are not sampled")
        } else {
            self.denial
        }
    }

    /// Why `/healthz` fails, which is only for what a restart would mend.
    pub(crate) fn why_stuck(&self, now: Instant) -> Option<&'static str> {
        (self.lateness(now) > 5 * MAX_LATENESS).then_some("the sampler is stuck")
    }

    fn lateness(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.last_interval + self.interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A late sampler is first not ready, and only much later stuck.
    #[test]
    fn late_sampler_is_not_ready_and_then_stuck() {
        let health = Health::new(Duration::from_secs(10), None);
        let faults = [60, 200, 700].map(|seconds| {
            let then = Instant::now() + Duration::from_secs(seconds);
            (health.why_not_ready(then).is_some(), health.why_stuck(then).is_some())
        });
        assert_eq!(faults, [(false, false), (true, false), (true, true)]);
    }

    /// An idle node is ready, and a busy one that gives no samples is not until it does.
    #[test]
    fn busy_targets_without_samples_are_not_ready() {
        let mut health = Health::new(Duration::from_secs(10), None);
        let ready = [(0, 0), (0, 600), (0, 600), (1, 600)].map(|(samples, used_periods)| {
            health.count(samples, used_periods);
            health.why_not_ready(Instant::now()).is_none()
        });
        assert_eq!(ready, [true, true, false, true]);
    }
}
