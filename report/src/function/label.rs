//! A function's label is its name, or `name (place)` where another function has that name too.

use pilotlight_profile::Frame;

use super::{Across, Key, place};

/// Before a place that is the end of another, and so must be matched whole.
const WHOLE: &str = "./";
/// A name or a place may hold ` (` itself, so a label can be read in several ways.
const MAX_READINGS: usize = 4;

/// For each of these distinct functions, its label, if that is more than its name. A label has as
/// few of a path's last components as tell its function from the others.
pub fn labels(keys: &[Key<'_>]) -> Vec<Option<String>> {
    let components = |index: usize| keys[index].place.rsplit('/');
    let mut order = Vec::from_iter(0..keys.len());
    order.sort_unstable_by(|&a, &b| {
        keys[a].name.cmp(&keys[b].name).then_with(|| components(a).cmp(components(b)))
    });
    let mut labels = vec![None; keys.len()];
    for namesakes in order.chunk_by(|&a, &b| keys[a].name == keys[b].name) {
        for (position, &index) in namesakes.iter().enumerate() {
            let neighbours = [position.wrapping_sub(1), position + 1].map(|at| namesakes.get(at));
            let in_common = |&other: &usize| {
                components(index).zip(components(other)).take_while(|(a, b)| a == b).count()
            };
            let Some(shared) = neighbours.into_iter().flatten().map(in_common).max() else { break };
            let Key { name, place } = &keys[index];
            labels[index] = Some(match place.rmatch_indices('/').nth(shared) {
                Some((slash, _)) => format!("{name} ({})", &place[slash + 1..]),
                None if components(index).count() > shared => format!("{name} ({place})"),
                None => format!("{name} ({WHOLE}{place})"),
            });
        }
    }
    labels
}

/// What a user's text stands for: every function of a name, or one by its label.
#[derive(Debug)]
pub struct Pattern {
    /// Each is a name, and maybe the end of a place.
    readings: Vec<(String, Option<String>)>,
}

impl Pattern {
    pub fn new(text: &str, across: Across) -> Self {
        let mut readings = vec![(across.name(text).into_owned(), None)];
        if let Some(open) = text.strip_suffix(')') {
            let reading = |(at, mark): (usize, &str)| {
                (across.name(&open[..at]).into_owned(), Some(open[at + mark.len()..].to_owned()))
            };
            readings.extend(open.rmatch_indices(" (").take(MAX_READINGS).map(reading));
        }
        Self { readings }
    }

    pub(crate) fn matches(&self, key: &Key<'_>) -> bool {
        self.fits(&key.name, || key.place)
    }

    /// For a pattern that was made [across runs](Across::Runs).
    pub fn matches_frame(&self, frame: &Frame<'_>) -> bool {
        self.fits(&Across::Runs.name(frame.name()), || place(frame))
    }

    fn fits<'a>(&self, name: &str, place: impl Fn() -> &'a str) -> bool {
        let ends_place = |end: &str| {
            end.strip_prefix(WHOLE) == Some(place())
                || place()
                    .strip_suffix(end)
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        let mut readings = self.readings.iter();
        readings.any(|(wanted, end)| wanted == name && end.as_deref().is_none_or(ends_place))
    }
}
