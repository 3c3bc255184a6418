//! Keeps the samples of [waits](crate::waits) to a rate.

use bytemuck::{Pod, Zeroable};

pub const MAX_DOUBLINGS: u64 = 24;

/// A leaky bucket: the time until which samples have been paid for.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Budget(u64);

impl Budget {
    /// Each second of debt doubles the quanta.
    #[inline(always)]
    pub fn doublings(self, now_nanos: u64) -> u64 {
        self.0.saturating_sub(now_nanos) >> 30
    }

    #[inline(always)]
    pub fn spend(&mut self, now_nanos: u64, cost_nanos: u64) {
        self.0 = (self.0.max(now_nanos) + cost_nanos).min(now_nanos + ((MAX_DOUBLINGS + 1) << 30));
    }
}
