//! Follows the collector's clock, and moves the agent's times to it.

use bytes::Bytes;
use jiff::SignedDuration;
use pilotlight_profile::Block;
use pilotlight_profile::time::{nanos, timestamp};
use pilotlight_profile::timeline::Timeline;
use pilotlight_proto::TIME_HEADER;
use tokio::sync::watch;
use tonic::metadata::MetadataMap;

use super::origin::BOOT_ID;
use super::{BOOT_TIME, Origin, TOLERANCE, uptime, wall_boot_time};

const TOLERANCE_NANOS: i64 = TOLERANCE.as_nanos() as i64;

/// When the node booted by the collector's clock, once that is known. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct CollectorClock(watch::Sender<Option<i64>>);

/// How many nanoseconds a clock is ahead of the collector's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Skew(i64);

impl CollectorClock {
    /// Takes the time in an answer that has just come, to a question sent at the uptime `asked`.
    /// 0 is no time.
    pub(crate) fn observe(&self, asked: i64, unix_nanos: i64) {
        if unix_nanos == 0 {
            return;
        }
        let earliest = unix_nanos.saturating_sub(uptime());
        let latest = unix_nanos.saturating_sub(asked);
        self.0.send_modify(|known| {
            *known = Some(revise(known.unwrap_or(*BOOT_TIME), earliest, latest));
        });
    }

    /// The same, for the headers of a response.
    pub(crate) fn observe_headers(&self, asked: i64, headers: &MetadataMap) {
        let time = headers.get(TIME_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        self.observe(asked, time.unwrap_or(0));
    }

    pub(crate) async fn observed(&self) {
        _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// To keep with what this agent has stamped.
    pub(crate) fn origin(&self) -> Origin {
        Origin { boot_id: *BOOT_ID, boot_time: *BOOT_TIME, collector_boot_time: *self.0.borrow() }
    }

    /// That of this agent's clock.
    pub(crate) fn own_skew(&self) -> Skew {
        self.skew_of(Some(self.origin()))
    }

    /// That of the clock which stamped a file. With `None`, that of the node's wall clock, by which
    /// the files of spool format 1 were stamped.
    pub(crate) fn skew_of(&self, origin: Option<Origin>) -> Skew {
        let collector = self.0.borrow().unwrap_or(*BOOT_TIME);
        let (theirs, collector) = match origin {
            Some(origin) if origin.boot_id == *BOOT_ID => (origin.boot_time, collector),
            Some(Origin { boot_time, collector_boot_time: Some(then), .. }) => (boot_time, then),
            _ => (wall_boot_time(), collector),
        };
        let skew = theirs.saturating_sub(collector);
        Skew(if skew.saturating_abs() < TOLERANCE_NANOS { 0 } else { skew })
    }
}

/// The boot time to go by, given that it lies between two others. A slow answer says little, and so
/// changes nothing.
fn revise(known: i64, earliest: i64, latest: i64) -> i64 {
    let possible = earliest.saturating_sub(TOLERANCE_NANOS)..latest.saturating_add(TOLERANCE_NANOS);
    if possible.contains(&known) { known } else { earliest.midpoint(latest) }
}

impl Skew {
    /// To the nearest second.
    pub(crate) fn seconds(self) -> i64 {
        SignedDuration::from_nanos(self.0).as_secs_f64().round() as i64
    }

    /// Unix nanoseconds by the collector's clock. 0 is no time, and stays so.
    pub(crate) fn correct(self, unix_nanos: i64) -> i64 {
        if unix_nanos == 0 { 0 } else { unix_nanos.saturating_sub(self.0) }
    }

    /// What is no block stays as it is, for the collector to refuse.
    pub(crate) fn correct_block(self, encoded: &mut Bytes) {
        if self.0 == 0 {
            return;
        }
        let Ok(mut block) = Block::decode(encoded) else { return };
        for slice in &mut block.slices {
            slice.start = timestamp(self.correct(nanos(slice.start)));
            slice.end = timestamp(self.correct(nanos(slice.end)));
        }
        if let Ok(moved) = block.encode() {
            *encoded = moved.into();
        }
    }

    /// As [`Self::correct_block`]. Events are timed from the start, so they move with it.
    pub(crate) fn correct_timeline(self, encoded: &mut Bytes) {
        if self.0 == 0 {
            return;
        }
        let Ok(mut timeline) = Timeline::decode(encoded) else { return };
        timeline.start = timestamp(self.correct(nanos(timeline.start)));
        timeline.end = timestamp(self.correct(nanos(timeline.end)));
        if let Ok(moved) = timeline.encode() {
            *encoded = moved.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;
    const DAY: i64 = 86_400 * SECOND;

    /// A small difference and a slow answer change nothing, and a large difference does.
    #[test]
    fn only_a_proven_skew_is_taken() {
        assert_eq!(revise(0, SECOND, SECOND + 1000), 0);
        assert_eq!(revise(0, 0, 50 * SECOND), 0);
        assert_eq!(revise(0, -50 * SECOND, 0), 0);
        assert_eq!(revise(0, DAY - 1000, DAY + 1000), DAY);
        assert_eq!(revise(DAY, -1000, 1000), 0);
    }

    /// A timeline moves as a whole.
    #[test]
    fn timeline_is_corrected() {
        let [start, end] = [3 * DAY, 3 * DAY + SECOND].map(timestamp);
        let mut encoded = Timeline { start, end, ..Timeline::default() }.encode().unwrap().into();
        Skew(DAY).correct_timeline(&mut encoded);
        let moved = Timeline::decode(&encoded).unwrap();
        assert_eq!([moved.start, moved.end].map(nanos), [2 * DAY, 2 * DAY + SECOND]);
    }

    /// A file is corrected by its own clock's skew, whichever agent and boot it comes from.
    #[test]
    fn each_file_has_the_skew_of_its_clock() {
        let clock = CollectorClock::default();
        clock.0.send_replace(Some(*BOOT_TIME + DAY));
        let seconds = |origin: Origin| clock.skew_of(Origin::decode(&origin.encode())).seconds();
        let own = Origin { collector_boot_time: None, ..clock.origin() };
        assert_eq!(seconds(own), -86_400);
        assert_eq!(seconds(Origin { boot_time: *BOOT_TIME + DAY + SECOND, ..own }), 0);
        let earlier_boot = Origin { boot_id: !own.boot_id, boot_time: 9 * SECOND, ..own };
        assert_eq!(seconds(Origin { collector_boot_time: Some(SECOND), ..earlier_boot }), 8);
        assert_eq!([seconds(earlier_boot), clock.skew_of(None).seconds()], [-86_400; 2]);
    }
}
