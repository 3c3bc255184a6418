//! A timeline in Chrome's Trace Event Format, which Perfetto opens.
//!
//! Each thread is a track of complete ("X") events, which must nest. The outermost is the thread's
//! state, and under it is its stack. Adjacent events share the slices of their common callers.
//!
//! ```text
//! [ running                ][ lock       ]      [ running ]
//! [ main                   ][ main       ]      [ main    ]
//! [ parse       ][ render  ][ checkout   ]      [ parse   ]
//! ```

use std::io::{self, BufWriter, Write};

use pilotlight_profile::TRUNCATED;
use pilotlight_profile::limits::MAX_DEPTH;
use pilotlight_profile::table::IndexSet;
use pilotlight_profile::text::write_json;
use pilotlight_profile::timeline::{Event, Timeline};
use serde::Serialize;
use serde_json::json;

use super::call_paths::CallPaths;
use super::state_of;

/// A trace that would be larger keeps fewer of each stack's innermost frames, down to none.
const MAX_BYTES: usize = 192 << 20;
const DEPTHS: [usize; 7] = [MAX_DEPTH, 64, 32, 16, 8, 2, 0];
/// A slice, less its name.
const SLICE_BYTES: usize = 88;
/// Ticks jitter, so a gap of up to a tenth of one is no gap.
const TICK_SLACK_DIVISOR: u64 = 10;

/// A complete event, with the field names of the Trace Event Format. Times are in microseconds.
#[derive(Serialize)]
struct Slice<'a> {
    ph: char,
    cat: &'static str,
    name: &'a str,
    pid: usize,
    tid: u32,
    ts: u64,
    dur: u64,
}

/// Writes the trace. The writer need not be buffered.
pub fn write_trace(timeline: &Timeline, writer: impl Write) -> io::Result<()> {
    write_within(timeline, MAX_BYTES, writer)
}

pub(super) fn write_within(
    timeline: &Timeline,
    max_bytes: usize,
    writer: impl Write,
) -> io::Result<()> {
    let tracks = Tracks::new(timeline);
    let fits = |&depth: &usize| {
        let mut room = max_bytes;
        let counted = tracks.each_slice(depth, |slice| {
            room = room.checked_sub(SLICE_BYTES + slice.name.len()).ok_or(())?;
            Ok::<_, ()>(())
        });
        counted.is_ok()
    };
    let depth = DEPTHS.into_iter().find(fits).unwrap_or(0);

    let mut out = BufWriter::with_capacity(64 << 10, writer);
    write!(out, r#"{{"otherData":{{"start":"{}"}},"traceEvents":["#, timeline.start)?;
    let mut separator = "\n";
    let mut begin_row =
        |out: &mut dyn Write| out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes());
    let processes = tracks.processes.iter().zip(1..).map(|(name, pid): (_, usize)| {
        json!({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})
    });
    let threads = timeline.threads.iter().zip(&tracks.pids).map(|(thread, pid)| {
        let args = json!({"name": thread.name});
        json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": thread.id, "args": args})
    });
    for metadata in processes.chain(threads) {
        begin_row(&mut out)?;
        write_json(&mut out, &metadata)?;
    }
    tracks.each_slice(depth, |slice| {
        begin_row(&mut out)?;
        write_json(&mut out, slice)
    })?;
    out.write_all(b"\n]}\n")?;
    out.flush()
}

struct Tracks<'a> {
    timeline: &'a Timeline,
    paths: CallPaths<'a>,
    /// A timeline has no process IDs, so each name of a process gets a number, from 1.
    processes: IndexSet<&'a str>,
    /// For each thread.
    pids: Vec<usize>,
    /// By track, and then by start.
    events: Vec<&'a Event>,
}

impl<'a> Tracks<'a> {
    fn new(timeline: &'a Timeline) -> Self {
        let mut processes = IndexSet::default();
        let pids = timeline.threads.iter().map(|it| processes.insert_full(&*it.process).0 + 1);
        let pids = pids.collect();
        let paths = CallPaths::new(timeline);
        let mut tracks = Self { timeline, paths, processes, pids, events: Vec::new() };
        let mut events = Vec::from_iter(&timeline.events);
        events.sort_by_key(|event| (tracks.track_of(event), event.start_nanos));
        tracks.events = events;
        tracks
    }

    /// A thread that was renamed is listed twice, and has one track.
    fn track_of(&self, event: &Event) -> (usize, u32) {
        (self.pids[event.thread as usize], self.timeline.threads[event.thread as usize].id)
    }

    /// The state, and then up to `depth` frames.
    fn names_of(&self, event: &Event, depth: usize) -> Vec<&str> {
        let mut frames = self.paths.tree.walk(self.paths.of(event.stack));
        let label = |function| self.paths.functions.get(function).label();
        let mut names = Vec::from_iter(frames.by_ref().take(depth).map(label));
        names.extend(frames.next().filter(|_| depth > 0).map(|_| TRUNCATED));
        names.push(state_of(event));
        names.reverse();
        names
    }

    /// Callers come before their callees, as viewers nest slices of equal times by their order.
    fn each_slice<E>(
        &self,
        depth: usize,
        mut visit: impl FnMut(&Slice<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for track in self.events.chunk_by(|a, b| self.track_of(a) == self.track_of(b)) {
            let (pid, tid) = self.track_of(track[0]);
            let mut slices = Vec::<Slice<'_>>::new();
            // The places in `slices` of the last event's own, outermost first.
            let mut open = Vec::<usize>::new();
            for (place, event) in track.iter().enumerate() {
                let (ts, end) = (event.start_nanos / 1000, end_of(event, track.get(place + 1)));
                if end <= ts {
                    continue;
                }
                let names = self.names_of(event, depth);
                let goes_on = |&(&index, &name): &(&usize, &&str)| {
                    slices[index].name == name && slices[index].ts + slices[index].dur == ts
                };
                let shared = open.iter().zip(&names).take_while(goes_on).count();
                open.truncate(shared);
                if shared == 0 {
                    slices.drain(..).try_for_each(|slice| visit(&slice))?;
                }
                open.iter().for_each(|&index| slices[index].dur = end - slices[index].ts);
                for name in names.into_iter().skip(shared) {
                    let cat = if open.is_empty() { "state" } else { "frame" };
                    open.push(slices.len());
                    slices.push(Slice { ph: 'X', cat, name, pid, tid, ts, dur: end - ts });
                }
            }
            slices.iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

/// In microseconds. A tick lasts until the next is due, unless its thread is seen to wait sooner.
fn end_of(event: &Event, next: Option<&&Event>) -> u64 {
    let end = event.start_nanos + event.length_nanos;
    let slack = if event.wait.is_none() { event.length_nanos / TICK_SLACK_DIVISOR } else { 0 };
    next.map(|next| next.start_nanos).filter(|&next| next <= end + slack).unwrap_or(end) / 1000
}
