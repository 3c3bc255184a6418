//! How much a cgroup was held back from the CPU: by its limit, and by any cause.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pilotlight_profile::ContainerCounters;
use pilotlight_profile::waits::counters;

use super::{Cgroups, field, read};

/// A cgroup with no limit is looked at for one once in so many readings.
const READINGS_BETWEEN_LOOKS: u32 = 6;

#[derive(Debug)]
pub(crate) struct ThrottlingMeter {
    directory: PathBuf,
    /// Its directory under v1's controller, if that is in use.
    v1: Option<PathBuf>,
    bandwidth: Option<Bandwidth>,
    /// `None` for good if the kernel has no PSI.
    pressure_micros: Option<u64>,
    readings: u32,
}

/// A limit, and the scheduler's sums under it.
#[derive(Clone, Copy, Debug, Default)]
struct Bandwidth {
    quota_micros: u64,
    period_micros: u64,
    periods: u64,
    throttled_periods: u64,
    throttled_nanos: u64,
}

impl ThrottlingMeter {
    pub(crate) fn start(cgroups: &Cgroups, directory: &Path) -> Self {
        let v1 = cgroups.v1(directory, "cpu");
        let pressure_micros = pressure_micros(directory);
        let mut meter =
            Self { directory: directory.into(), v1, bandwidth: None, pressure_micros, readings: 0 };
        meter.bandwidth = meter.read_bandwidth();
        meter
    }

    /// What has been counted since the last call, for an interval of this length.
    pub(crate) fn take(&mut self, length: Duration) -> ContainerCounters {
        let (mut all, nanos) = (Vec::new(), length.as_nanos() as u64);
        self.readings += 1;
        let before = self.bandwidth;
        if before.is_some() || self.readings.is_multiple_of(READINGS_BETWEEN_LOOKS) {
            self.bandwidth = self.read_bandwidth();
        }
        if let Some((before, now)) = before.zip(self.bandwidth) {
            let grown = |of: fn(Bandwidth) -> u64| of(now).saturating_sub(of(before));
            let period_nanos = 1000 * now.period_micros;
            let cores = now.quota_micros as f64 / now.period_micros as f64;
            all.extend([
                (counters::QUOTA_NANOS, length.mul_f64(cores).as_nanos() as u64),
                (counters::LIMITED_NANOS, nanos),
                (counters::PERIOD_NANOS, period_nanos * grown(|sums| sums.periods)),
                (
                    counters::THROTTLED_PERIOD_NANOS,
                    period_nanos * grown(|sums| sums.throttled_periods),
                ),
                (counters::THROTTLED_NANOS, grown(|sums| sums.throttled_nanos)),
            ]);
        }
        if let Some(before) = &mut self.pressure_micros
            && let Some(now) = pressure_micros(&self.directory)
        {
            let grown = 1000 * now.saturating_sub(std::mem::replace(before, now));
            all.extend([(counters::PRESSURE_NANOS, grown), (counters::PRESSURE_SPAN_NANOS, nanos)]);
        }
        all.into_iter().map(|(name, amount)| (name.into(), amount)).collect()
    }

    /// `None` if it has no limit, which is `max` or `-1`.
    fn read_bandwidth(&self) -> Option<Bandwidth> {
        let number = |text: &str| text.trim().parse().ok().filter(|&number: &u64| number > 0);
        let (quota_micros, period_micros) = if let Some(v1) = &self.v1 {
            (number(&read(v1, "cpu.cfs_quota_us")?)?, number(&read(v1, "cpu.cfs_period_us")?)?)
        } else {
            let limit = read(&self.directory, "cpu.max")?;
            limit.split_once(' ').and_then(|(quota, period)| number(quota).zip(number(period)))?
        };
        let stat = read(self.v1.as_ref().unwrap_or(&self.directory), "cpu.stat")?;
        let of_v2 = || field(&stat, "throttled_usec")?.checked_mul(1000);
        Some(Bandwidth {
            quota_micros,
            period_micros,
            periods: field(&stat, "nr_periods")?,
            throttled_periods: field(&stat, "nr_throttled")?,
            throttled_nanos: field(&stat, "throttled_time").or_else(of_v2)?,
        })
    }
}

/// The time in which some thread was ready and did not run. It is the end of the first line.
fn pressure_micros(directory: &Path) -> Option<u64> {
    read(directory, "cpu.pressure")?.lines().next()?.split_once("total=")?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// v2's files give what was added between two readings. The rig's kernel has v1's.
    #[test]
    fn counters_are_differences() {
        let root = tempfile::tempdir().unwrap();
        let write = |n: u64| {
            let stat =
                format!("nr_periods {}\nnr_throttled {}\nthrottled_usec {}\n", 9 * n, 4 * n, 7 * n);
            let pressure = format!("some avg10=0.00 total={}\nfull avg10=0.00 total=1\n", 8 * n);
            for (name, text) in
                [("max", "50000 100000\n"), ("stat", &stat), ("pressure", &pressure)]
            {
                fs::write(root.path().join(format!("cpu.{name}")), text).unwrap();
            }
        };
        write(5);
        let mut meter = ThrottlingMeter::start(&Cgroups(root.path().into()), root.path());
        write(6);
        let expected = [
            (counters::QUOTA_NANOS, 500_000_000),
            (counters::LIMITED_NANOS, 1_000_000_000),
            (counters::PERIOD_NANOS, 900_000_000),
            (counters::THROTTLED_PERIOD_NANOS, 400_000_000),
            (counters::THROTTLED_NANOS, 7000),
            (counters::PRESSURE_NANOS, 8000),
            (counters::PRESSURE_SPAN_NANOS, 1_000_000_000),
        ];
        let expected = expected.map(|(name, amount)| (name.to_owned(), amount));
        assert_eq!(meter.take(Duration::from_secs(1)), expected.into());
    }
}
