//! The profile of a part of a timeline.

use std::ops::Range;
use std::time::Duration;

use pilotlight_profile::sample_labels::{PROCESS, THREAD, pool_name};
use pilotlight_profile::table::IndexMap;
use pilotlight_profile::timeline::{Event, Timeline};
use pilotlight_profile::waits::{WAIT, Wait};
use pilotlight_profile::{Block, ProfileType, Sample, SampleLabels, Slice, StackId};

use super::call_paths::CallPaths;
use super::novelty::{Counts, new_shares};

/// A wait is as much evidence as the ticks that would fit in it, and at least as much as one.
const TICK_NANOS: f64 = 1e7;

/// Which events a profile is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// Every class of wait, or all but idle.
    Waiting {
        idle: bool,
    },
    WaitingFor(Wait),
    Any,
}

impl Activity {
    /// What a capture's event records, unless a timeline has nothing of its kind.
    pub fn of_event(event: &str, idle: bool) -> Option<Self> {
        match event {
            "cpu" | "itimer" => Some(Self::Running),
            "offcpu" => Some(Self::Waiting { idle }),
            "wall" => Some(Self::Any),
            _ => None,
        }
    }

    /// The name of the type of its profiles.
    pub fn profile_type(self) -> &'static str {
        match self {
            Self::Running => "cpu",
            Self::Waiting { .. } | Self::WaitingFor(_) => "offcpu",
            Self::Any => "wall",
        }
    }

    fn includes(self, wait: Option<Wait>) -> bool {
        match self {
            Self::Running => wait.is_none(),
            Self::Waiting { idle } => wait.is_some_and(|wait| idle || wait != Wait::Idle),
            Self::WaitingFor(class) => wait == Some(class),
            Self::Any => true,
        }
    }
}

/// A range of time in a timeline, and what to keep of it.
#[derive(Clone, Debug)]
pub struct Patch {
    /// From the timeline's start. It may reach past the end.
    pub nanos: Range<u64>,
    pub activity: Activity,
    /// Keeps only the excess of the call paths that the rest of the timeline has clearly less of.
    pub only_new: bool,
}

impl Patch {
    /// A block with one slice. An event that lies across an edge counts by its part within.
    pub fn cut(&self, timeline: Timeline) -> Block {
        let end = self.nanos.end.min(timeline.duration_nanos());
        let range = self.nanos.start.min(end)..end;
        let events = timeline.events.iter().filter(|event| self.activity.includes(event.wait));
        let kept = self.only_new.then(|| new_share_of_stacks(&timeline, events.clone(), &range));
        let mut sums = IndexMap::<_, (u64, u128)>::default();
        for event in events {
            let kept = kept.as_ref().map_or(1.0, |shares| shares[event.stack.0 as usize]);
            let value = (event.value_nanos as f64 * part_within(event, &range) * kept).round();
            if value > 0.0 {
                let sum = sums.entry((event.thread, event.wait, event.stack)).or_default();
                *sum = (sum.0 + 1, sum.1 + value as u128);
            }
        }
        let mut label_sets = IndexMap::<_, SampleLabels>::default();
        let samples = sums.into_iter().map(|((thread, wait, stack), (count, value))| {
            let labels = label_sets.entry((thread, wait)).or_insert_with(|| {
                let thread = &timeline.threads[thread as usize];
                let pool = pool_name(&thread.name);
                let class = wait.map_or("", Wait::name);
                let mut pairs = vec![(PROCESS, &*thread.process), (THREAD, &*pool), (WAIT, class)];
                pairs.retain(|(_, value)| !value.is_empty());
                SampleLabels::of_pairs(pairs)
            });
            Sample { stack, count, value, labels: labels.clone() }
        });
        let profile_type = ProfileType::named(self.activity.profile_type());
        let slice = Slice {
            start: timeline.start + Duration::from_nanos(range.start),
            end: timeline.start + Duration::from_nanos(range.end),
            ..Slice::timeless(profile_type, 0, samples.collect())
        };
        Block { stacks: timeline.stacks, slices: vec![slice] }
    }
}

/// From 0 to 1.
fn part_within(event: &Event, range: &Range<u64>) -> f64 {
    let length = event.length_nanos.max(1);
    let end = (event.start_nanos + length).min(range.end);
    end.saturating_sub(event.start_nanos.max(range.start)) as f64 / length as f64
}

/// By the number of each of the timeline's stacks.
fn new_share_of_stacks<'a>(
    timeline: &Timeline,
    events: impl Iterator<Item = &'a Event>,
    range: &Range<u64>,
) -> Vec<f64> {
    let paths = CallPaths::new(timeline);
    let mut counts = vec![Counts::default(); paths.tree.len() + 1];
    for event in events {
        let samples = (event.length_nanos as f64 / TICK_NANOS).max(1.0);
        let part = part_within(event, range);
        let counts = &mut counts[paths.of(event.stack).0 as usize];
        counts.inside += samples * part;
        counts.outside += samples * (1.0 - part);
    }
    let length = range.end - range.start;
    let scale = length as f64 / (timeline.duration_nanos() - length).max(1) as f64;
    let shares = new_shares(&paths.tree, counts, scale);
    let stacks = (0..=timeline.stacks.stack_count() as u32).map(StackId);
    stacks.map(|stack| shares[paths.of(stack).0 as usize]).collect()
}
