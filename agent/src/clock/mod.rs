//! The time on everything that the agent records, and its conversion to the collector's time.
//!
//! A node's wall clock may be wrong, and may be set at any moment. The kernel's time since boot is
//! never set. So each clock here is that time plus one number: when, by that clock, the node booted.
//!
//! ```text
//! the agent's clock      boot time as the wall clock had it at the agent's start; it never jumps
//! the collector's clock  boot time as worked out from the collector's answers
//! ```
//!
//! What is recorded has the agent's time, and is moved to the collector's as it is sent.

mod collector;
mod origin;

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::time::{nanos, timestamp};
use pilotlight_profile::{Block, Slice};
use rustix::time::ClockId;

pub(crate) use self::collector::CollectorClock;
pub(crate) use self::origin::Origin;

/// Clocks that are closer than this are taken to agree, so that intervals still meet exactly.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(2);

/// By the agent's clock, in Unix nanoseconds.
static BOOT_TIME: LazyLock<i64> = LazyLock::new(wall_boot_time);

/// The time by the agent's clock.
pub(crate) fn now() -> Timestamp {
    timestamp(*BOOT_TIME + uptime())
}

/// Nanoseconds since the node booted, with any that it slept.
pub(crate) fn uptime() -> i64 {
    let time = rustix::time::clock_gettime(ClockId::Boottime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

fn wall_boot_time() -> i64 {
    nanos(Timestamp::now()) - uptime()
}

/// Takes a profile that a program stamped by its own clock, and that is known to have ended between
/// `since` and `until`. If it says otherwise, it is moved to end at `until`.
pub(crate) fn adopt(block: &mut Block, since: Timestamp, until: Timestamp) {
    for Slice { start, end, .. } in &mut block.slices {
        if !(since - TOLERANCE..=until + TOLERANCE).contains(end) {
            *start = until.checked_sub(end.duration_since(*start)).unwrap_or(until);
            *end = until;
        }
    }
}
