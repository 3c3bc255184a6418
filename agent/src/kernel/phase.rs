//! Keeps the ticks from locking on to a program's own timer.
//!
//! Ticks at a fixed period meet a timer at the same point of its work each time, if its period is a
//! multiple of theirs, as one second is at 99 Hz. So the clocks are restarted at random moments:
//!
//! ```text
//! ticks     |   |   |   |     |   |   |      |   |
//! restarts                ^              ^
//! ```
//!
//! A restart drops the part of a period that has passed, half of one on average. The clocks run
//! faster by as much, so the mean rate is the one that was asked for.

use std::os::fd::BorrowedFd;

use super::syscalls;

/// The mean time between restarts is this, or [`LEAST_TICKS`] periods if those take longer.
const LEAST_STRETCH_NANOS: u64 = 100_000_000;
const LEAST_TICKS: u64 = 100;

/// When the clocks of one stream are restarted next.
#[derive(Debug)]
pub(super) struct Phase {
    mean_stretch_nanos: u64,
    /// The period to give the clocks.
    pub(super) clock_period_nanos: u64,
    /// By the monotonic clock.
    due_nanos: u64,
}

impl Phase {
    /// For ticks that are `period_nanos` apart on average.
    pub(super) fn new(period_nanos: u64, now_nanos: u64) -> Self {
        let mean_stretch_nanos = LEAST_STRETCH_NANOS.max(LEAST_TICKS * period_nanos);
        let ticks = mean_stretch_nanos as f64 / period_nanos as f64;
        let clock_period_nanos = (mean_stretch_nanos as f64 / (ticks + 0.5)) as u64;
        let mut phase = Self { mean_stretch_nanos, clock_period_nanos, due_nanos: 0 };
        phase.schedule(now_nanos, &mut rand::rng());
        phase
    }

    /// Restarts `clocks` if that is due, and gives the time when it next is.
    pub(super) fn shift_if_due<'a>(
        &mut self,
        now_nanos: u64,
        clocks: impl Iterator<Item = BorrowedFd<'a>>,
    ) -> u64 {
        if now_nanos >= self.due_nanos {
            for clock in clocks {
                if let Err(error) = syscalls::restart_clock(clock, self.clock_period_nanos) {
                    tracing::debug!("cannot restart a CPU's clock: {error}");
                }
            }
            self.schedule(now_nanos, &mut rand::rng());
        }
        self.due_nanos
    }

    fn schedule(&mut self, now_nanos: u64, random: &mut impl rand::RngExt) {
        let half = self.mean_stretch_nanos / 2;
        self.due_nanos = now_nanos + random.random_range(half..3 * half);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;
    use crate::kernel::period_nanos;

    /// The times of the ticks in so many periods, as the kernel's timer would give them.
    fn ticks(period: u64, periods: u64) -> Vec<u64> {
        let mut phase = Phase::new(period, 0);
        let mut random = StdRng::seed_from_u64(1);
        let mut ticks = Vec::new();
        let mut restarted = 0;
        while restarted < period * periods {
            phase.schedule(restarted, &mut random);
            let all = (restarted..phase.due_nanos).step_by(phase.clock_period_nanos as usize);
            ticks.extend(all.skip(1).filter(|&time| time < period * periods));
            restarted = phase.due_nanos;
        }
        ticks
    }

    #[test]
    fn mean_rate_is_the_one_asked_for() {
        for frequency in [1, 19, 99, 100, 499, 999] {
            let count = ticks(period_nanos(frequency), 200_000).len();
            assert!((199_900..200_100).contains(&count), "{count} ticks at {frequency} Hz");
        }
    }

    /// Of ten jobs that share one period after a timer fires, each gets a tenth of the ticks.
    #[test]
    fn no_timer_is_locked_on_to() {
        let period = period_nanos(99);
        let clock_period = Phase::new(period, 0).clock_period_nanos;
        let ticks = ticks(period, 500_000);
        for timer in [1_000_000_000, 100_000_000, period, clock_period, 99 * clock_period] {
            let mut jobs = [0; 10];
            let within = ticks.iter().map(|time| time % timer).filter(|&time| time < period);
            within.for_each(|time| jobs[(time * 10 / period) as usize] += 1);
            let total: u32 = jobs.iter().sum();
            let is_fair = |&count: &u32| (80..120).contains(&(count * 1000 / total));
            assert!(jobs.iter().all(is_fair), "a timer of {timer} ns gives {jobs:?}");
        }
    }
}
