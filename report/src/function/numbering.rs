//! Numbers the functions of a profile, or of a profile and its base together.

use std::borrow::Cow;
use std::hash::Hash;

use foldhash::HashMap;
use pilotlight_profile::table::IndexMap;
use pilotlight_profile::{Frame, FrameId, Profile, StackId, Stacks};

use super::{Across, Key, NOWHERE, PROCESS, Pattern, labels, place};
use crate::float;

/// Takes the cost of a stack whose every frame is hidden.
const HIDDEN: &str = "[hidden]";
/// Of the end of a path, by which a file that has moved is known.
const MAX_MATCHED_COMPONENTS: usize = 4;
/// A process that only one side has can be another's new name if it has this share of its side.
const RENAMED_PROCESS_SHARE: f64 = 0.25;

/// A table of stacks, and how much of a profile passes through each of its frames. A table often
/// has frames of other times and pods, which must have no say.
#[derive(Debug)]
pub(crate) struct Usage<'a> {
    stacks: &'a Stacks,
    /// For each frame. Recursion can take one past 1.
    shares: Vec<f64>,
}

impl<'a> Usage<'a> {
    pub(crate) fn new(stacks: &'a Stacks, values: impl Iterator<Item = (StackId, u128)>) -> Self {
        let mut totals = vec![0.0; stacks.nodes.len() + 1];
        values.for_each(|(stack, value)| totals[stack.0 as usize] += float(value));
        let mut shares = vec![0.0; stacks.frames.len()];
        for (index, (parent, leaf)) in stacks.nodes.iter().enumerate().rev() {
            totals[parent.0 as usize] += totals[index + 1];
            shares[leaf.0 as usize] += totals[index + 1];
        }
        shares.iter_mut().for_each(|share| *share /= totals[0].max(1.0));
        Self { stacks, shares }
    }

    pub(crate) fn of(profile: &'a Profile) -> Self {
        Self::new(profile.stacks(), profile.values())
    }

    fn frames(&self) -> impl Iterator<Item = (usize, Frame<'a>)> {
        let used = (0..self.shares.len()).filter(|&frame| self.shares[frame] > 0.0);
        used.map(|frame| (frame, self.stacks.get(FrameId(frame as u32))))
    }
}

#[derive(Debug)]
pub(crate) struct Function<'a> {
    pub(crate) key: Key<'a>,
    /// As the profile spells it, or else as its base does. With several spellings, the key's.
    pub(crate) name: Cow<'a, str>,
    label: Option<String>,
    /// One of its frames, with a file if any has one, and approximate if any is.
    pub(crate) frame: Frame<'a>,
    /// Of the profile, and of its base.
    shares: [f64; 2],
}

impl<'a> Function<'a> {
    /// One that stands for others, such as `[other]`.
    pub(crate) fn placeholder(name: &'static str) -> Self {
        let frame = Frame { function: name, ..Frame::default() };
        Self { key: Key::of(&frame), name: name.into(), label: None, frame, shares: [0.0; 2] }
    }

    /// Its name, with its place if it has a namesake.
    pub(crate) fn label(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.name)
    }
}

/// The functions of a profile and of its base, and the function that each frame is in.
///
/// The profile's frames are numbered first, then the base's, and last the one frame of [`HIDDEN`].
/// Frames that no sample has are in that function too.
#[derive(Debug)]
pub(crate) struct Functions<'a> {
    stacks: &'a Stacks,
    across: Across,
    of_frame: Vec<u32>,
    all: Vec<Function<'a>>,
}

impl<'a> Functions<'a> {
    pub(crate) fn new(profile: &Usage<'a>, base: Option<&Usage<'a>>) -> Self {
        let across = if base.is_some() { Across::Builds } else { Across::Runs };
        let sides = Vec::from_iter([profile].into_iter().chain(base));
        // Folded stacks have only names, and so can be compared by nothing else.
        let has_places = |side: &&Usage<'_>| {
            let mut places = side.frames().map(|(_, frame)| place(&frame)).peekable();
            places.peek().is_none() || places.any(|place| place != NOWHERE)
        };
        let by_place = base.is_none() || sides.iter().all(has_places);

        let hidden = Function::placeholder(HIDDEN);
        let mut all = IndexMap::<_, _>::from_iter([(hidden.key.clone(), hidden)]);
        let mut of_frame = Vec::new();
        for (side, usage) in sides.into_iter().enumerate() {
            let first = of_frame.len();
            of_frame.resize(first + usage.shares.len(), 0);
            // By interned strings, so that each function's text is read once and not for each line.
            let mut known = HashMap::<_, usize>::default();
            for (number, frame) in usage.frames() {
                let row = &usage.stacks.frames[number];
                let strings = (row.function, row.module, row.file, row.kind);
                let function = *known.entry(strings).or_insert_with(|| {
                    let place = if by_place { place(&frame) } else { NOWHERE };
                    let key = Key { name: across.name(frame.name()), place };
                    add(&mut all, key, frame, side, across)
                });
                all[function].shares[side] += usage.shares[number];
                of_frame[first + number] = function as u32;
            }
        }
        of_frame.push(0);
        let all = all.into_values().collect();
        let mut functions = Self { stacks: profile.stacks, across, of_frame, all };
        if base.is_some() {
            functions.join_moved();
        }
        functions.label_namesakes();
        functions
    }

    /// A new build may move a file, or rename its binary and so its process.
    fn join_moved(&mut self) {
        let mut heirs = Vec::from_iter(0..self.all.len() as u32);
        for components in (0..MAX_MATCHED_COMPONENTS).rev() {
            self.pair(&mut heirs, |function, _| {
                let Key { name, place } = &function.key;
                let start = place.rmatch_indices('/').nth(components).map_or(0, |(at, _)| at + 1);
                Some((name.clone(), &place[start..]))
            });
        }
        self.pair(&mut heirs, |function, _| Some(function.key.name.clone()));
        self.pair(&mut heirs, |function, share| {
            (function.key.place == PROCESS && share >= RENAMED_PROCESS_SHARE).then_some(())
        });
        self.of_frame.iter_mut().for_each(|function| *function = heirs[*function as usize]);
    }

    /// Makes one of two functions if only the profile has the first, only the base has the second,
    /// and no other one-sided function has their `likeness`.
    fn pair<K: Hash + Eq>(
        &mut self,
        heirs: &mut [u32],
        likeness: impl Fn(&Function<'a>, f64) -> Option<K>,
    ) {
        let mut groups = HashMap::<K, [Vec<usize>; 2]>::default();
        for (number, function) in self.all.iter().enumerate() {
            let [new, base] = function.shares;
            if (new > 0.0) != (base > 0.0)
                && let Some(likeness) = likeness(function, new + base)
            {
                groups.entry(likeness).or_default()[usize::from(base > 0.0)].push(number);
            }
        }
        for [new, base] in groups.into_values() {
            if let (&[new], &[base]) = (&new[..], &base[..]) {
                self.all[new].shares[1] = std::mem::take(&mut self.all[base].shares[1]);
                heirs[base] = new as u32;
            }
        }
    }

    fn label_namesakes(&mut self) {
        let is_used = |function: &&mut Function<'_>| function.shares != [0.0; 2];
        let mut by_name = HashMap::<_, Vec<_>>::default();
        for function in self.all.iter_mut().filter(is_used) {
            by_name.entry(function.key.name.clone()).or_default().push(function);
        }
        for namesakes in by_name.into_values().filter(|namesakes| namesakes.len() > 1) {
            let keys = Vec::from_iter(namesakes.iter().map(|function| function.key.clone()));
            for (function, label) in namesakes.into_iter().zip(labels(&keys)) {
                function.label = label;
            }
        }
    }

    pub(crate) fn hidden_frame(&self) -> u32 {
        self.of_frame.len() as u32 - 1
    }

    /// The function that a frame is in.
    pub(crate) fn of(&self, frame: u32) -> u32 {
        self.of_frame[frame as usize]
    }

    /// By number. Some may have no samples.
    pub(crate) fn all(&self) -> &[Function<'a>] {
        &self.all
    }

    pub(crate) fn get(&self, function: u32) -> &Function<'a> {
        &self.all[function as usize]
    }

    /// The line of one of the profile's own frames, if it is in the file that its function shows.
    pub(crate) fn line(&self, frame: u32, function: u32) -> u32 {
        let row = self.stacks.frames.get(frame as usize);
        let shown = self.get(function).frame.file;
        row.filter(|row| self.stacks.strings.get(row.file) == shown).map_or(0, |row| row.line)
    }

    /// For each function, whether one of these is its name or its label.
    pub(crate) fn named(&self, texts: &[String]) -> Vec<bool> {
        let patterns = Vec::from_iter(texts.iter().map(|text| Pattern::new(text, self.across)));
        let is_named =
            |function: &Function<'_>| patterns.iter().any(|pattern| pattern.matches(&function.key));
        self.all.iter().map(is_named).collect()
    }

    /// For each frame, whether its function is among the chosen.
    pub(crate) fn frames_of(&self, chosen: &[bool]) -> Vec<bool> {
        self.of_frame.iter().map(|&function| chosen[function as usize]).collect()
    }
}

/// Gives the number of the key's function, which is added if it is new.
fn add<'a>(
    all: &mut IndexMap<Key<'a>, Function<'a>>,
    key: Key<'a>,
    frame: Frame<'a>,
    side: usize,
    across: Across,
) -> usize {
    // An unnamed frame's offset means nothing in the other build.
    let keeps_spelling = across == Across::Builds && !frame.name().starts_with('[');
    let name = if keeps_spelling { Across::Runs.name(frame.name()) } else { key.name.clone() };
    let entry = all.entry(key.clone());
    let number = entry.index();
    let new = || Function { key, name: name.clone(), label: None, frame, shares: [0.0; 2] };
    let function = entry.or_insert_with(new);
    if function.frame.file.is_empty() && !frame.file.is_empty() || frame.is_approximate() {
        function.frame = frame;
    }
    let is_spelled_here = side == 0 || function.shares[0] == 0.0;
    if is_spelled_here && function.name != name {
        function.name = function.key.name.clone();
    }
    number
}
