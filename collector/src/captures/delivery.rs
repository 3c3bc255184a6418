//! Checks what an agent delivers for a target, and makes the target's final state of it.

use bytes::Bytes;
use jiff::Timestamp;
use pilotlight_profile::text::printable;
use pilotlight_profile::timeline::Timeline;
use pilotlight_profile::{Block, ProfileType};
use pilotlight_proto::capture::{Cause, LAST_FAULT};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{
    CaptureTarget, DeliveredFile, DeliveredProfile, Delivery, EventResult, Fault, OriginalFile,
};
use tonic::{Result, Status};

use super::Captures;
use super::request::profile_types;
use crate::memory::Shortage;
use crate::store::{CaptureId, TargetKey, nanos};

const MAX_MESSAGE_CHARS: usize = 600;
/// Of notes, of profiles and of original files.
const MAX_ITEMS: usize = 8;

impl Captures {
    /// A delivery that nothing waits for is dropped: it is a repeat, or its capture is deleted.
    pub(super) async fn settle(&self, delivery: Delivery) -> Result<()> {
        let Some(capture) = CaptureId::parse(&delivery.capture_id) else { return Ok(()) };
        if let Some(container) = &delivery.killed {
            self.note_kill(capture, container, &delivery).await?;
            self.store.catalog.schedule_kill_post(capture, nanos(Timestamp::now())).await?;
        }
        let key = TargetKey { capture, index: delivery.target };
        let node = delivery.node.clone();
        let timeline = delivery.timeline.clone();
        let mut checked = self.check(delivery).await?;
        if !timeline.is_empty() {
            checked.add_timeline(self.measure(timeline.clone()).await?, timeline);
        }
        let fill = |target: &mut CaptureTarget, room| checked.fill(target, room);
        let budget = self.store.retention().capture_bytes;
        if let Some(target) = self.store.settle_target(key, &node, budget, fill).await? {
            self.count(&target);
            self.changed.send_replace(());
        }
        Ok(())
    }

    async fn check(&self, delivery: Delivery) -> Result<Checked> {
        let copy = delivery.clone();
        match self.store.memory.decoding.run_blocking(move || Checked::new(copy.clone())).await {
            Ok(checked) => checked.map_err(|error| Status::internal(error.to_string())),
            Err(busy @ Shortage::Busy) => Err(Status::unavailable(busy.to_string())),
            Err(shortage) => {
                let message = format!("its profile is too large: {shortage} (raise that limit)");
                let fault = Some(Cause::TooLarge.fault(message));
                Ok(Checked::new(Delivery { fault, profiles: Vec::new(), ..delivery }))
            }
        }
    }

    /// A timeline's length, or why it cannot be kept. Either way, its target keeps its profiles.
    async fn measure(&self, timeline: Bytes) -> Result<Result<u64, String>> {
        let measure = move || Timeline::decode(&timeline).map(|read| read.duration_nanos());
        match self.store.memory.decoding.run_blocking(measure).await {
            Ok(measured) => {
                let measured = measured.map_err(|error| Status::internal(error.to_string()))?;
                Ok(measured.map_err(|error| error.to_string()))
            }
            Err(busy @ Shortage::Busy) => Err(Status::unavailable(busy.to_string())),
            Err(shortage) => Ok(Err(format!("{shortage} (raise that limit)"))),
        }
    }
}

/// A delivery within the limits, whose blocks can all be read.
struct Checked {
    fault: Option<Fault>,
    notes: Vec<String>,
    started: i64,
    ended: i64,
    results: Vec<(EventResult, Bytes)>,
    originals: Vec<DeliveredFile>,
    /// With its length in nanoseconds.
    timeline: Option<(Bytes, u64)>,
}

impl Checked {
    fn new(delivery: Delivery) -> Self {
        let is_file = |DeliveredFile { extension, data }: &DeliveredFile| {
            let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
            (1..=16).contains(&extension.len()) && extension.bytes().all(plain) && !data.is_empty()
        };
        let tidy_fault =
            |Fault { cause, message }| Fault { cause: tidy(&cause), message: tidy(&message) };
        Self {
            fault: delivery.fault.map(tidy_fault),
            notes: delivery.notes.iter().take(MAX_ITEMS).map(|note| tidy(note)).collect(),
            started: delivery.started_unix_nanos,
            ended: delivery.ended_unix_nanos,
            results: delivery.profiles.into_iter().take(MAX_ITEMS).map(check).collect(),
            originals: delivery.originals.into_iter().filter(is_file).take(MAX_ITEMS).collect(),
            timeline: None,
        }
    }

    fn add_timeline(&mut self, measured: Result<u64, String>, timeline: Bytes) {
        match measured {
            Ok(nanos) => self.timeline = (nanos > 0).then_some((timeline, nanos)),
            Err(why) => self.notes.push(format!("its timeline is left out: {why}")),
        }
    }

    /// Gives the pieces to store, which take at most `room` bytes.
    fn fill(mut self, target: &mut CaptureTarget, room: u64) -> Vec<Bytes> {
        const REMEDY: &str = "captures may take a quarter of the collector's --max-size";
        let blocks: u64 = self.results.iter().map(|(_, block)| block.len() as u64).sum();
        let originals: u64 = self.originals.iter().map(|file| file.data.len() as u64).sum();
        let mut timeline = self.timeline.as_ref().map_or(0, |(bytes, _)| bytes.len() as u64);
        if blocks <= room && blocks + timeline > room {
            self.notes.push(format!("there was no room for its timeline ({REMEDY})"));
            (self.timeline, timeline) = (None, 0);
        }
        if blocks > room {
            self.fault = Some(Cause::TooLarge.fault(format!("there is no room for it ({REMEDY})")));
            (self.results, self.originals, self.timeline) = Default::default();
        } else if blocks + timeline + originals > room {
            self.notes.push(format!("there was no room for its original file ({REMEDY})"));
            self.originals.clear();
        }
        let results = self.results.iter().map(|(result, _)| result);
        let failed = || results.clone().filter(|result| !result.error.is_empty());
        let none = failed().count() == self.results.len();
        let fault = self.fault.or_else(|| {
            // A kill whose victim is not known still has all of its profiles.
            let message = match failed().find(|result| none || result.event != LAST_FAULT) {
                Some(first) if self.results.len() == 1 => first.error.clone(),
                Some(first) => format!("no {} profile: {}", first.event, first.error),
                None if none => "the agent delivered no profile (see its log)".into(),
                None => return None,
            };
            Some(Cause::EngineFailed.fault(message))
        });
        target.set_state(match &fault {
            None => State::Done,
            Some(_) if none => State::Failed,
            Some(_) => State::Partial,
        });
        Fault { cause: target.cause, message: target.message } = fault.unwrap_or_default();
        (target.notes, target.ended_unix_nanos) = (self.notes, self.ended);
        if self.started != 0 {
            target.started_unix_nanos = self.started;
        }
        let mut pieces;
        (target.results, pieces) = self.results.into_iter().unzip::<_, _, _, Vec<_>>();
        for DeliveredFile { extension, data } in self.originals {
            target.originals.push(OriginalFile { extension, size_bytes: data.len() as u64 });
            pieces.push(data);
        }
        if let Some((timeline, nanos)) = self.timeline {
            target.timeline_nanos = nanos;
            pieces.push(timeline);
        }
        pieces
    }
}

fn check(profile: DeliveredProfile) -> (EventResult, Bytes) {
    let (event, engine) = (tidy(&profile.event), tidy(&profile.engine));
    match samples_in(&profile) {
        Ok(samples) => {
            (EventResult { event, engine, samples, error: String::new() }, profile.block)
        }
        Err(error) => {
            (EventResult { event, engine, samples: 0, error: tidy(&error) }, Bytes::new())
        }
    }
}

fn samples_in(profile: &DeliveredProfile) -> Result<u64, String> {
    if !profile.error.is_empty() {
        return Err(profile.error.clone());
    }
    let types = profile_types(&profile.event).into_iter().map(ProfileType::named);
    let types: Vec<_> = types.collect();
    let wanted = types.first().ok_or("the collector does not know this event")?;
    let block = Block::decode(&profile.block).map_err(|error| error.to_string())?;
    if block.slices.iter().any(|slice| !types.contains(&slice.series.profile_type)) {
        return Err(format!("the profile is not of the type {} (please report this)", wanted.name));
    }
    let slices = block.slices.iter().filter(|slice| slice.series.profile_type == *wanted);
    let samples = slices.flat_map(|slice| &slice.samples);
    Ok(samples.fold(0, |sum, sample| sum.saturating_add(sample.count)))
}

/// Makes a text short and printable, since engines quote what programs in containers say.
fn tidy(text: &str) -> String {
    let start: String = text.chars().take(MAX_MESSAGE_CHARS).collect();
    printable(&start).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(event: &str, block: &[u8]) -> DeliveredProfile {
        DeliveredProfile { event: event.into(), block: block.to_vec().into(), ..Default::default() }
    }

    fn settle(profiles: Vec<DeliveredProfile>, room: u64) -> CaptureTarget {
        let originals = vec![DeliveredFile { extension: "jfr".into(), data: vec![0; 5000].into() }];
        let mut target = CaptureTarget::default();
        Checked::new(Delivery { profiles, originals, ..Delivery::default() })
            .fill(&mut target, room);
        target
    }

    /// A target is done with all of its profiles, partial with some and failed with none.
    #[test]
    fn state_follows_from_the_profiles() {
        let (good, bad) =
            (profile("cpu", &Block::default().encode().unwrap()), profile("lock", b"x"));
        assert_eq!(settle(vec![good.clone()], 9000).state(), State::Done);
        let some = settle(vec![good, bad.clone()], 9000);
        assert_eq!((some.state(), &*some.cause), (State::Partial, "engine_failed"));
        assert_eq!(some.message, "no lock profile: this is not a Pilotlight block");
        assert_eq!(settle(vec![bad], 9000).state(), State::Failed);
        assert_eq!(settle(vec![], 9000).state(), State::Failed);
    }

    /// A timeline outlasts the original file. One that has no room, or is damaged, costs only a note.
    #[test]
    fn timeline_gives_way_to_the_profile() {
        let settle = |measured, room| {
            let profiles = vec![profile("cpu", &Block::default().encode().unwrap())];
            let data = vec![0; 5000].into();
            let originals = vec![DeliveredFile { extension: "jfr".into(), data }];
            let mut checked = Checked::new(Delivery { profiles, originals, ..Delivery::default() });
            checked.add_timeline(measured, vec![0; 9000].into());
            let mut target = CaptureTarget::default();
            let pieces = checked.fill(&mut target, room).len();
            assert_eq!(target.state(), State::Done);
            (pieces, target.timeline_nanos, target.notes.len())
        };
        assert_eq!(settle(Ok(7), 15_000), (3, 7, 0));
        assert_eq!(settle(Ok(7), 10_000), (2, 7, 1));
        assert_eq!(settle(Ok(7), 6000), (2, 0, 1));
        assert_eq!(settle(Err("damaged".into()), 15_000), (2, 0, 1));
    }

    /// Where room is short the original file goes first, with a note, and then the profile.
    #[test]
    fn original_gives_way_to_the_profile() {
        let good = || vec![profile("cpu", &Block::default().encode().unwrap())];
        let tight = settle(good(), 4000);
        assert_eq!((tight.state(), tight.originals.len(), tight.notes.len()), (State::Done, 0, 1));
        let full = settle(good(), 1);
        assert_eq!((full.state(), &*full.cause), (State::Failed, "too_large"));
    }
}
