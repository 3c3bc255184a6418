//! The figures that a cgroup's counters give.

use std::collections::BTreeMap;

use pilotlight_profile::ContainerCounters;
use pilotlight_profile::waits::counters;
use pilotlight_proto::v1::CpuContention;

/// Throttling in fewer of the periods than this is not remarked on.
pub(super) const NOTABLE_SHARE: f64 = 0.01;
/// The estimate is a limit that would have spared this much of the throttled time, so that one odd
/// interval does not set it.
const SPARED_SHARE: f64 = 0.95;

/// Sums of [`counters`], in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) quota: f64,
    pub(super) limited: f64,
    periods: f64,
    throttled_periods: f64,
    pub(super) throttled: f64,
    pressure: f64,
    pressure_span: f64,
}

impl Counts {
    pub(super) fn of(stored: &ContainerCounters) -> Self {
        let get = |name: &str| stored.get(name).map_or(0.0, |&nanos| nanos as f64);
        Self {
            quota: get(counters::QUOTA_NANOS),
            limited: get(counters::LIMITED_NANOS),
            periods: get(counters::PERIOD_NANOS),
            throttled_periods: get(counters::THROTTLED_PERIOD_NANOS),
            throttled: get(counters::THROTTLED_NANOS),
            pressure: get(counters::PRESSURE_NANOS),
            pressure_span: get(counters::PRESSURE_SPAN_NANOS),
        }
    }

    pub(super) fn add(&mut self, other: &Self, share: f64) {
        self.quota += share * other.quota;
        self.limited += share * other.limited;
        self.periods += share * other.periods;
        self.throttled_periods += share * other.throttled_periods;
        self.throttled += share * other.throttled;
        self.pressure += share * other.pressure;
        self.pressure_span += share * other.pressure_span;
    }

    pub(super) fn has_limit(&self) -> bool {
        self.limited > 0.0
    }

    pub(super) fn is_known(&self) -> bool {
        self.has_limit() || self.pressure_span > 0.0
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.contention().throttled_share >= Some(NOTABLE_SHARE)
    }

    pub(super) fn contention(&self) -> CpuContention {
        let share = |part: f64, whole: f64| (whole > 0.0).then(|| (part / whole).min(1.0));
        let throttled_share = share(self.throttled_periods, self.periods).unwrap_or(0.0);
        CpuContention {
            throttled_seconds: self.has_limit().then_some(self.throttled / 1e9),
            throttled_share: self.has_limit().then_some(throttled_share),
            pressure: share(self.pressure, self.pressure_span),
        }
    }
}

/// The limit of the containers of one name, and what they would have needed.
#[derive(Debug, Default)]
pub(super) struct Demand {
    /// Whether it was throttled then, the time, and the limit in cores.
    latest: Option<(bool, i64, f64)>,
    /// The throttled time, by the millicores that would have spared it.
    throttled: BTreeMap<u64, f64>,
}

impl Demand {
    /// Takes one container's counts for one interval.
    pub(super) fn add(&mut self, time: i64, counts: &Counts) {
        if !counts.has_limit() {
            return;
        }
        let limit = counts.quota / counts.limited;
        let was_throttled = counts.throttled_periods > 0.0;
        if Some((was_throttled, time, limit)) > self.latest {
            self.latest = Some((was_throttled, time, limit));
        }
        if was_throttled {
            // A period that ended in throttling had work for its quota, and for its throttled time.
            let wanted = limit + counts.throttled / counts.throttled_periods;
            *self.throttled.entry(round_up(wanted)).or_default() += counts.throttled;
        }
    }

    pub(super) fn limit_cores(&self) -> Option<f64> {
        self.latest.map(|(.., cores)| (cores * 1000.0).round() / 1000.0)
    }

    pub(super) fn enough_cores(&self) -> Option<f64> {
        let mut left = SPARED_SHARE * self.throttled.values().sum::<f64>();
        let (&millicores, _) = self.throttled.iter().find(|&(_, nanos)| {
            left -= nanos;
            left <= 0.0
        })?;
        Some(millicores as f64 / 1000.0)
    }
}

/// To millicores as someone would write them: in twentieths up to a core, and then in tenths.
fn round_up(cores: f64) -> u64 {
    // No machine has more, and this bounds the values that a sender can make up.
    let millicores = (cores.min(1024.0) * 1000.0).round() as u64;
    millicores.next_multiple_of(if millicores < 1000 { 50 } else { 100 })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten seconds under a limit, with so many seconds of throttled periods and of throttled time.
    fn interval(limit: f64, throttled_periods: f64, throttled: f64) -> Counts {
        Counts {
            quota: limit * 1e10,
            limited: 1e10,
            periods: 1e10,
            throttled_periods: throttled_periods * 1e9,
            throttled: throttled * 1e9,
            ..Counts::default()
        }
    }

    /// A single burst on many CPUs does not set the estimate, and a lasting one does.
    #[test]
    fn enough_is_the_highest_demand_that_matters() {
        let mut demand = Demand::default();
        (0..20).for_each(|time| demand.add(time, &interval(0.2, 5.0, 2.1)));
        demand.add(20, &interval(0.2, 0.1, 0.7));
        assert_eq!(demand.enough_cores(), Some(0.65));
        demand.add(21, &interval(0.2, 10.0, 15.1));
        assert_eq!(demand.enough_cores(), Some(1.8));
    }

    #[test]
    fn limit_is_the_one_that_throttled() {
        let mut demand = Demand::default();
        demand.add(1, &interval(2.0, 0.0, 0.0));
        assert_eq!((demand.limit_cores(), demand.enough_cores()), (Some(2.0), None));
        demand.add(0, &interval(0.5, 1.0, 0.5));
        assert_eq!((demand.limit_cores(), demand.enough_cores()), (Some(0.5), Some(1.0)));
    }
}
