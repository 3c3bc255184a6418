//! Ranks the functions and the kinds of a container's memory by how much they grew.

use std::collections::{BTreeMap, HashMap};

use pilotlight_profile::{Frame, FrameKind, Profile, Sample, StackId};
use pilotlight_proto::v1::{MemoryKind, MemoryRanking, MemorySuspect};
use pilotlight_report::function::Key;

use super::blame;
use super::evidence::Readings;
use crate::working_sets::{KIND, RECLAIMABLE};

/// The one kind of memory whose samples have stacks.
pub(super) const ANONYMOUS: &str = "anonymous";
/// Stands for the stacks that hold nothing of the application, such as a garbage collector's.
pub(super) const RUNTIME: &str = "[the runtime]";
pub(super) const BEFORE_THE_AGENT: &str = "[before the agent]";
const MAX_ROWS: usize = 5;
/// A stack that is shown keeps so many frames on each side of the one that is blamed.
const MAX_CALLERS: usize = 16;
const MAX_CALLEES: usize = 8;
const MAX_NAME_BYTES: usize = 300;

/// What one function has in one profile.
#[derive(Debug, Default)]
struct Holding<'a> {
    bytes: u64,
    samples: u64,
    is_function: bool,
    /// By the names in a stack, as two profiles share no IDs: its bytes, and one such stack.
    stacks: BTreeMap<Vec<&'a str>, (u64, StackId)>,
}

/// A sample that lost its label, as a heap's never had one, is taken for anonymous.
fn kind(sample: &Sample) -> &str {
    Some(sample.labels.get(KIND)).filter(|kind| !kind.is_empty()).unwrap_or(ANONYMOUS)
}

fn bytes(sample: &Sample) -> u64 {
    // No machine has more, and sums and differences of these cannot overflow.
    sample.value.min(1 << 48) as u64
}

fn by_kind(profile: &Profile) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::<String, u64>::new();
    for sample in profile.samples() {
        let sum = sums.entry(kind(&sample).into()).or_default();
        *sum = (*sum + bytes(&sample)).min(1 << 52);
    }
    sums
}

pub(super) fn working_set(profile: &Profile) -> u64 {
    let kinds = by_kind(profile).into_iter().filter(|(kind, _)| kind != RECLAIMABLE);
    kinds.fold(0, |sum, (_, bytes)| sum.saturating_add(bytes))
}

/// The largest first.
pub(super) fn kinds(Readings { last, earlier }: &Readings) -> Vec<MemoryKind> {
    const MAX_KINDS: usize = 12;
    let mut now = by_kind(last);
    let before = earlier.as_ref().map(|(_, profile)| by_kind(profile));
    for gone in before.iter().flat_map(BTreeMap::keys) {
        now.entry(gone.clone()).or_default();
    }
    let row = |(kind, bytes): (String, u64)| {
        let before = before.as_ref().map(|before| before.get(&kind).copied().unwrap_or(0));
        let grown_bytes = before.map(|before| bytes as i64 - before as i64);
        MemoryKind { kind: clip(&kind), bytes, grown_bytes }
    };
    let mut kinds = Vec::from_iter(now.into_iter().map(row));
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.bytes));
    kinds.truncate(MAX_KINDS);
    kinds
}

/// Whether more has come to be from before the agent, which only a restart of the agent can do.
pub(super) fn has_new_agent(Readings { last, earlier }: &Readings) -> bool {
    let older = |profile: &Profile| {
        let key = Key { name: BEFORE_THE_AGENT.into(), place: "" };
        holdings(profile).get(&key).map_or(0, |held| held.bytes)
    };
    earlier
        .as_ref()
        .is_some_and(|(_, earlier)| older(last) > older(earlier) + working_set(last) / 20)
}

/// Of the anonymous memory.
pub(super) fn functions(Readings { last, earlier }: &Readings) -> MemoryRanking {
    let before = earlier.as_ref().map(|(_, profile)| holdings(profile)).unwrap_or_default();
    let nothing = Holding::default();
    let now = holdings(last);
    let mut grown = Vec::from_iter(now.iter().filter_map(|(key, held)| {
        let before = before.get(key).unwrap_or(&nothing);
        let bytes = held.bytes.checked_sub(before.bytes).filter(|&bytes| bytes > 0)?;
        Some((bytes, key, held, before))
    }));
    grown.sort_by_key(|&(bytes, key, ..)| (std::cmp::Reverse(bytes), key));
    let sum = |wanted: fn(&Holding<'_>) -> bool| {
        let rows = grown.iter().filter(|(_, _, held, _)| wanted(held));
        rows.fold(0, |sum: u64, (bytes, ..)| sum.saturating_add(*bytes))
    };
    let rows = grown.iter().take(MAX_ROWS).map(|&(bytes, key, held, before)| {
        let growth = |&(names, &(bytes, _)): &(&Vec<&str>, &(u64, StackId))| {
            bytes.saturating_sub(before.stacks.get(names).map_or(0, |earlier| earlier.0))
        };
        let stack = held.stacks.iter().max_by_key(growth).map_or(StackId::ROOT, |(_, one)| one.1);
        let frames = frames(last, stack);
        let blamed = blame::culprit(&frames);
        MemorySuspect {
            function: clip(&key.name),
            is_function: held.is_function,
            place: blamed.map(|index| place(&frames[index])).unwrap_or_default(),
            bytes,
            held_bytes: held.bytes,
            samples: (held.samples as f64 * bytes as f64 / held.bytes as f64).round() as u64,
            stack: excerpt(&frames),
        }
    });
    MemoryRanking {
        since: earlier.as_ref().map(|(time, _)| format!("{time:.0}")).unwrap_or_default(),
        bytes: sum(|_| true),
        unattributed_bytes: sum(|held| !held.is_function),
        rows: rows.collect(),
    }
}

fn holdings(profile: &Profile) -> HashMap<Key<'_>, Holding<'_>> {
    let mut all = HashMap::<_, Holding<'_>>::new();
    for sample in profile.samples().filter(|sample| kind(sample) == ANONYMOUS) {
        let frames = frames(profile, sample.stack);
        let blamed = blame::culprit(&frames);
        let key = match (blamed, &*frames) {
            (Some(index), _) => Key::of(&frames[index]),
            // Such as `[before the agent]`.
            (None, [only]) if only.name().starts_with('[') => {
                Key { name: only.name().into(), place: "" }
            }
            (None, _) => Key { name: RUNTIME.into(), place: "" },
        };
        let held = all.entry(key).or_default();
        held.is_function = blamed.is_some();
        held.bytes = held.bytes.saturating_add(bytes(&sample));
        held.samples = held.samples.saturating_add(sample.count);
        // Stacks that differ only in far callers, or below the function, are shown alike.
        let end = blamed.map_or(frames.len(), |index| index + 1);
        let names = frames[end.saturating_sub(MAX_CALLERS)..end].iter().map(Frame::name).collect();
        let stack = held.stacks.entry(names).or_insert((0, sample.stack));
        if bytes(&sample) > stack.0 {
            stack.1 = sample.stack;
        }
        stack.0 = stack.0.saturating_add(bytes(&sample));
    }
    all
}

/// From root to leaf.
pub(super) fn frames(profile: &Profile, stack: StackId) -> Vec<Frame<'_>> {
    let stacks = profile.stacks();
    let mut frames = Vec::from_iter(stacks.walk(stack).map(|frame| stacks.get(frame)));
    frames.reverse();
    frames
}

/// The names of the root, and of the frames around the one that is blamed, or else around the leaf.
pub(super) fn excerpt(frames: &[Frame<'_>]) -> Vec<String> {
    let centre = blame::culprit(frames).unwrap_or(frames.len().saturating_sub(1));
    let near = centre.saturating_sub(MAX_CALLERS)..=centre + MAX_CALLEES;
    let is_kept = |index: usize| index == 0 || near.contains(&index);
    let name = |(index, frame): (usize, &Frame<'_>)| match is_kept(index) {
        true => Some(clip(frame.name())),
        false => is_kept(index - 1).then(|| "…".to_owned()),
    };
    frames.iter().enumerate().filter_map(name).collect()
}

fn place(frame: &Frame<'_>) -> String {
    let file = frame.file.rsplit('/').next().unwrap_or_default();
    clip(&match (file, frame.line) {
        ("", _) if matches!(frame.kind, FrameKind::Jvm | FrameKind::Dotnet) => String::new(),
        ("", _) => frame.module.rsplit('/').next().unwrap_or_default().to_owned(),
        (file, 0) => file.to_owned(),
        (file, line) => format!("{file}:{line}"),
    })
}

pub(super) fn clip(name: &str) -> String {
    match name.floor_char_boundary(MAX_NAME_BYTES) {
        end if end < name.len() => format!("{}…", &name[..end]),
        _ => name.to_owned(),
    }
}
