//! A timeline as bytes: a block's directory and stacks, and a section of threads and events.

use std::time::Duration;

use jiff::Timestamp;
use pilotlight_proto::v1;
use prost::Message;

use super::{Event, Thread, Timeline};
use crate::block::columns::{DANGLING, at, decode_strings, encode_strings, same_length};
use crate::block::directory::{Section, Writer, parse};
use crate::block::{tree, within};
use crate::limits::{MAX_EVENTS, MAX_ROWS, MAX_THREADS, MAX_TIMELINE_SECONDS};
use crate::table::Strings;
use crate::waits::Wait;
use crate::{BlockError, Directory, StackId, meter};

/// Bytes in the name of a thread or its process. A longer one is cut.
const MAX_THREAD_NAME_BYTES: usize = 256;
const OUT_OF_TIME: BlockError = BlockError::Corrupt("a time is out of range");

impl Timeline {
    /// Encodes all of `stacks`, used or not. Events are put in the order of their starts. One that
    /// runs past the end is cut there, and one that starts after it is left out.
    pub fn encode(&self) -> Result<Vec<u8>, BlockError> {
        let rows = self.stacks.frames.len().max(self.stacks.nodes.len());
        within(rows, MAX_ROWS, "frames or stacks")?;
        let section = self.section()?;
        check(&section, self.stacks.stack_count())?;
        let mut writer = Writer::new()?;
        writer.add(Section::Stacks as u32, &tree::encode(&self.stacks, 0)?.encode_to_vec())?;
        writer.add(Section::Timeline as u32, &section.encode_to_vec())?;
        Ok(writer.finish())
    }

    /// Decodes bytes from anywhere: every checksum, index, time and limit is checked.
    pub fn decode(bytes: &[u8]) -> Result<Self, BlockError> {
        let directory = Directory::of_whole(bytes)?;
        let stacks = tree::read(&directory, bytes)?;
        let section: v1::TimelineSection = parse(&directory.read(Section::Timeline, bytes)?)?;
        check(&section, stacks.stack_count())?;
        let strings = decode_strings(section.strings.as_ref())?;
        let start = Timestamp::from_nanosecond(section.start.into()).map_err(|_| OUT_OF_TIME)?;
        let duration = Duration::from_nanos(section.duration_nanos);
        Ok(Self {
            start,
            end: start.checked_add(duration).map_err(|_| OUT_OF_TIME)?,
            stacks,
            threads: decode_threads(&section, &strings)?,
            events: decode_events(&section, &strings)?,
        })
    }

    fn section(&self) -> Result<v1::TimelineSection, BlockError> {
        let duration_nanos = self.duration_nanos();
        let start = self.start.as_nanosecond().try_into().map_err(|_| OUT_OF_TIME)?;
        let mut section = v1::TimelineSection { start, duration_nanos, ..Default::default() };
        let mut strings = Strings::default();
        for thread in &self.threads {
            section.thread_ids.push(thread.id);
            section.thread_processes.push(strings.intern(shortened(&thread.process)));
            section.thread_names.push(strings.intern(shortened(&thread.name)));
        }
        let mut events = Vec::from_iter(&self.events);
        events.retain(|event| event.start_nanos <= duration_nanos);
        events.sort_by_key(|event| event.start_nanos);
        let mut previous_start = 0;
        for event in events {
            let length = event.length_nanos.min(duration_nanos - event.start_nanos);
            section.start_deltas.push(event.start_nanos - previous_start);
            section.lengths.push(length);
            section.value_excesses.push(event.value_nanos.wrapping_sub(length).cast_signed());
            section.threads.push(event.thread);
            section.stacks.push(event.stack.0);
            section.waits.push(event.wait.map_or(0, |wait| strings.intern(wait.name())));
            previous_start = event.start_nanos;
        }
        section.strings = encode_strings(&strings)?;
        Ok(section)
    }
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_THREAD_NAME_BYTES)]
}

/// What encoding and decoding both refuse.
fn check(section: &v1::TimelineSection, stack_count: usize) -> Result<(), BlockError> {
    let threads = section.thread_ids.len();
    let events = section.start_deltas.len();
    let seconds = section.duration_nanos.div_ceil(1_000_000_000) as usize;
    within(threads, MAX_THREADS, "threads in a timeline")?;
    within(events, MAX_EVENTS, "events in a timeline")?;
    within(seconds, MAX_TIMELINE_SECONDS, "seconds in a timeline")?;
    same_length(threads, &[section.thread_processes.len(), section.thread_names.len()])?;
    same_length(events, &[section.lengths.len(), section.value_excesses.len()])?;
    same_length(events, &[section.threads.len(), section.stacks.len(), section.waits.len()])?;
    let has_threads = section.threads.iter().all(|&thread| (thread as usize) < threads);
    let has_stacks = section.stacks.iter().all(|&stack| stack as usize <= stack_count);
    if has_threads && has_stacks { Ok(()) } else { Err(DANGLING) }
}

fn decode_threads(
    section: &v1::TimelineSection,
    strings: &[&str],
) -> Result<Vec<Thread>, BlockError> {
    let thread = |(row, &id): (usize, &u32)| {
        let process = shortened(at(strings, section.thread_processes[row])?);
        let name = shortened(at(strings, section.thread_names[row])?);
        meter::charge(size_of::<Thread>() + process.len() + name.len())?;
        Ok(Thread { id, process: process.into(), name: name.into() })
    };
    section.thread_ids.iter().enumerate().map(thread).collect()
}

fn decode_events(
    section: &v1::TimelineSection,
    strings: &[&str],
) -> Result<Vec<Event>, BlockError> {
    meter::charge(section.start_deltas.len() * size_of::<Event>())?;
    let mut events = Vec::with_capacity(section.start_deltas.len());
    let mut start_nanos = 0u64;
    for (row, &delta) in section.start_deltas.iter().enumerate() {
        let length_nanos = section.lengths[row];
        start_nanos = start_nanos.saturating_add(delta);
        if start_nanos.saturating_add(length_nanos) > section.duration_nanos {
            return Err(OUT_OF_TIME);
        }
        let wait = match section.waits[row] {
            0 => None,
            // A later release may know more classes.
            name => Some(Wait::named(at(strings, name)?).unwrap_or(Wait::Other)),
        };
        events.push(Event {
            start_nanos,
            length_nanos,
            value_nanos: length_nanos.wrapping_add_signed(section.value_excesses[row]),
            thread: section.threads[row],
            stack: StackId(section.stacks[row]),
            wait,
        });
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::examples::{block, seeded};

    const SECOND: u64 = 1_000_000_000;

    fn timeline(events: Vec<Event>) -> Timeline {
        let thread = |id, name: &str| Thread { id, process: "web".into(), name: name.into() };
        Timeline {
            start: Timestamp::constant(1_700_000_000, 7),
            end: Timestamp::constant(1_700_000_002, 7),
            stacks: block(&[(&["web", "main", "parse"], 1)]).stacks,
            threads: vec![thread(7, "größe"), thread(u32::MAX, "")],
            events,
        }
    }

    fn any_event() -> impl Strategy<Value = Event> {
        let wait = prop::option::of(select(&Wait::ALL[..]));
        (0..SECOND, 0..SECOND, any::<u64>(), 0..2u32, (0..4u32).prop_map(StackId), wait).prop_map(
            |(start_nanos, length_nanos, value_nanos, thread, stack, wait)| Event {
                start_nanos,
                length_nanos,
                value_nanos,
                thread,
                stack,
                wait,
            },
        )
    }

    proptest! {
        #![proptest_config(seeded())]

        /// All of a timeline comes back, with its events in order.
        #[test]
        fn timeline_comes_back(events in vec(any_event(), 0..40)) {
            let mut sent = timeline(events);
            let read = Timeline::decode(&sent.encode().unwrap()).unwrap();
            sent.events.sort_by_key(|event| event.start_nanos);
            prop_assert_eq!((read.start, read.end), (sent.start, sent.end));
            prop_assert_eq!(read.threads, sent.threads);
            prop_assert_eq!(read.events, sent.events);
            prop_assert_eq!(read.stacks.leaf(StackId(3)).function, "parse");
        }

        /// A flipped bit after the version, or a missing end, is noticed.
        #[test]
        fn damage_is_refused(events in vec(any_event(), 0..9), place: Index, bit in 0..8u8) {
            let mut bytes = timeline(events).encode().unwrap();
            let place = place.index(bytes.len());
            prop_assert!(Timeline::decode(&bytes[..place]).is_err());
            bytes[place] ^= 1u8 << bit;
            prop_assert!(Timeline::decode(&bytes).is_err());
        }
    }

    /// An event is kept within the timeline, and needs a thread and a stack that are there.
    #[test]
    fn events_stay_within_their_timeline() {
        let event = Event {
            start_nanos: SECOND,
            length_nanos: 5 * SECOND,
            value_nanos: 1,
            thread: 0,
            stack: StackId(1),
            wait: None,
        };
        let late = Event { start_nanos: 3 * SECOND, ..event };
        let read = Timeline::decode(&timeline(vec![event, late]).encode().unwrap()).unwrap();
        assert_eq!(read.events, [Event { length_nanos: SECOND, ..event }]);
        for dangling in [Event { thread: 2, ..event }, Event { stack: StackId(4), ..event }] {
            let error = timeline(vec![dangling]).encode().unwrap_err();
            assert_eq!(error.to_string(), DANGLING.to_string());
        }
    }
}
