//! A timeline in JSON, from which the page and HTML reports draw the heat map and the lanes.

use pilotlight_profile::sample_labels::pool_name;
use pilotlight_profile::table::IndexSet;
use pilotlight_profile::timeline::{Event, Timeline};
use pilotlight_profile::{StackId, UNKNOWN};
use schemars::JsonSchema;
use serde::Serialize;

use super::call_paths::CallPaths;
use super::state_of;
use crate::analysis::FunctionView;
use crate::function::Function;

/// A browser gets about so many events at most.
const MAX_EVENTS: usize = 1_000_000;

/// One container's ticks and waits. Nothing is known of a thread between its events.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "CaptureTimeline")]
pub struct TimelineView {
    #[schemars(extend("format" = "date-time"))]
    start: String,
    duration_micros: u64,
    /// Above 1, only one event in so many is here, with its value multiplied to match.
    thinning: usize,
    /// `running` and the classes of waits, as far as events have them.
    states: Vec<&'static str>,
    threads: Vec<TimelineThread>,
    frames: Vec<FunctionView>,
    paths: TimelinePaths,
    events: TimelineEvents,
}

#[derive(Debug, Serialize, JsonSchema)]
struct TimelineThread {
    /// As the node numbers it.
    id: u32,
    process: String,
    name: String,
    /// Its label `thread`, which the threads of one pool share.
    pool: String,
}

/// Columns of one length. Row n is call path n + 1, and path 0 is empty.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct TimelinePaths {
    /// An earlier path.
    caller: Vec<u32>,
    /// Indexes into `frames`.
    frame: Vec<usize>,
}

/// Columns of one length, in the order of the events' starts.
#[derive(Debug, Default, Serialize, JsonSchema)]
struct TimelineEvents {
    /// From the start of the event before, or of the timeline.
    delay_micros: Vec<u64>,
    /// A wait's own length, or the time from one tick to the next.
    length_micros: Vec<u64>,
    /// The time that it stands for in a profile, with that of the events that were not sampled.
    value_micros: Vec<u64>,
    /// Indexes into `states`.
    state: Vec<u8>,
    /// Indexes into `threads`.
    thread: Vec<u32>,
    /// Numbers of `paths`, from 1.
    path: Vec<u32>,
}

impl TimelineView {
    pub fn new(timeline: &Timeline) -> Self {
        Self::within(timeline, MAX_EVENTS)
    }

    pub(super) fn within(timeline: &Timeline, max_events: usize) -> Self {
        let calls = CallPaths::new(timeline);
        let mut functions = IndexSet::<Option<u32>>::default();
        let mut paths = TimelinePaths::default();
        // The last path is that of the events that have no stack.
        let rows = calls.tree.iter().map(|&(caller, function)| (caller.0, Some(function)));
        for (caller, function) in rows.chain([(0, None)]) {
            paths.caller.push(caller);
            paths.frame.push(functions.insert_full(function).0);
        }
        let thinning = timeline.events.len().div_ceil(max_events).max(1);
        let mut states = IndexSet::default();
        let mut events = TimelineEvents::default();
        let mut previous_micros = 0;
        for event in thinned(&timeline.events, thinning) {
            let start_micros = event.start_nanos / 1000;
            events.delay_micros.push(start_micros.saturating_sub(previous_micros));
            events.length_micros.push(event.length_nanos / 1000);
            events.value_micros.push(event.value_nanos.saturating_mul(thinning as u64) / 1000);
            events.state.push(states.insert_full(state_of(event)).0 as u8);
            events.thread.push(event.thread);
            events.path.push(match calls.of(event.stack) {
                StackId::ROOT => paths.caller.len() as u32,
                path => path.0,
            });
            previous_micros = start_micros;
        }
        let unknown = Function::placeholder(UNKNOWN);
        let function = |number: Option<u32>| number.map_or(&unknown, |it| calls.functions.get(it));
        let threads = timeline.threads.iter().map(|thread| TimelineThread {
            id: thread.id,
            process: thread.process.clone(),
            name: thread.name.clone(),
            pool: pool_name(&thread.name).to_string(),
        });
        Self {
            start: timeline.start.to_string(),
            duration_micros: timeline.duration_nanos() / 1000,
            thinning,
            states: states.into_iter().collect(),
            threads: threads.collect(),
            frames: functions.into_iter().map(function).map(FunctionView::of).collect(),
            paths,
            events,
        }
    }
}

/// One of each run of so many. Its place varies, as threads often take turns in a fixed order.
fn thinned(events: &[Event], one_in: usize) -> impl Iterator<Item = &Event> {
    events.chunks(one_in).zip(0u64..).filter_map(move |(run, number)| {
        run.get((number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % one_in)
    })
}
