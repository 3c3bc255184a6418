//! The pauses between tries at the collector.

use std::time::Duration;

/// Doubles from `first` to `last`.
pub(crate) struct Backoff {
    first: Duration,
    last: Duration,
    next: Duration,
}

impl Backoff {
    pub(crate) const fn new(first: Duration, last: Duration) -> Self {
        Self { first, last, next: first }
    }

    /// The jitter keeps a cluster's agents from all coming back at once.
    pub(crate) fn pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(rand::random_range(0.5..1.0));
        self.next = (self.next * 2).min(self.last);
        pause
    }

    pub(crate) fn reset(&mut self) {
        self.next = self.first;
    }

    pub(crate) fn has_paused(&self) -> bool {
        self.next != self.first
    }
}
