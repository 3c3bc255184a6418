//! Adds up the time that goes to each rule.

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::LazyLock;

use foldhash::HashMap;
use pilotlight_profile::{FrameId, Profile, StackId, Stacks};
use regex::{Regex, RegexSet};

use super::rules::{COLLECTION, RULES, START_UP};
use crate::ownership::{Language, Ownership, Spent};

/// The time of one rule.
#[derive(Debug, Default)]
pub(super) struct Matches<'a> {
    pub(super) value: u128,
    pub(super) samples: u64,
    /// By the function that matched, with the index of its sign.
    pub(super) by_function: HashMap<(&'a str, usize), u128>,
    /// By the application's innermost function.
    pub(super) by_caller: HashMap<&'a str, u128>,
}

/// The index of a rule, and of one of its signs.
type SignId = (usize, usize);

static SIGNS: LazyLock<(Vec<SignId>, RegexSet)> = LazyLock::new(|| {
    let of_rule = |rule: usize| (0..RULES[rule].signs.len()).map(move |sign| (rule, sign));
    let ids = Vec::from_iter((0..RULES.len()).flat_map(of_rule));
    let patterns =
        ids.iter().map(|&(rule, sign)| format!("^(?:{})", RULES[rule].signs[sign].pattern));
    let set = RegexSet::new(patterns).expect("the patterns are valid");
    (ids, set)
});

static STARTS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("^(?:{START_UP})")).expect("the pattern is valid"));

/// What one call is a sign of.
#[derive(Debug, Default)]
struct Meaning {
    signs: Vec<SignId>,
    is_start_up: bool,
}

/// Works out the meaning of each call once.
struct Meanings<'a> {
    stacks: &'a Stacks,
    /// By the numbers of the two strings that are matched.
    known: HashMap<(u32, u32), Meaning>,
}

impl Meanings<'_> {
    fn of(&mut self, callers: StackId, id: FrameId) -> &Meaning {
        let Self { stacks, known } = self;
        let (frame, row) = (stacks.get(id), &stacks.frames[id.0 as usize]);
        let language = Language::of(&frame);
        let place = match (language, stacks.nodes.split(callers)) {
            (Language::Native, Some((_, caller))) => stacks.frames[caller.0 as usize].module,
            _ => row.file,
        };
        known.entry((row.function, place)).or_insert_with(|| {
            // glibc's debug symbols give many functions under their internal aliases.
            let function = frame.function.trim_start_matches("__GI_");
            let text = format!("{function} {}", stacks.strings.get(place));
            let (ids, set) = &*SIGNS;
            let signs = set.matches(&text).into_iter().map(|index| ids[index]);
            Meaning {
                signs: signs
                    .filter(|&(rule, sign)| RULES[rule].signs[sign].language == language)
                    .collect(),
                is_start_up: STARTS.is_match(&text),
            }
        })
    }
}

/// The time of each of [`RULES`]. A stack counts for one rule at most: collection if it is that, or
/// else the outermost sign under the application's innermost function. A sign further out, such as a
/// logger's middleware, only called the application.
pub(super) fn add_up(profile: &Profile) -> Vec<Matches<'_>> {
    let stacks = profile.stacks();
    let mut ownership = Ownership::new(stacks);
    let mut meanings = Meanings { stacks, known: HashMap::default() };
    let mut all = Vec::from_iter(RULES.iter().map(|_| Matches::default()));
    for sample in profile.samples() {
        let own = ownership.own_function(sample.stack);
        let is_collection = ownership.spent(sample.stack) == Spent::Collection;
        let (mut found, mut is_start_up, mut is_under_own) = (None, false, true);
        let mut stack = sample.stack;
        while let Some((callers, frame)) = stacks.nodes.split(stack) {
            let meaning = meanings.of(callers, frame);
            let fits = |&&(rule, _): &&SignId| (RULES[rule].id == COLLECTION) == is_collection;
            if let Some(&sign) = meaning.signs.iter().find(fits).filter(|_| is_under_own) {
                found = Some((sign, frame));
            }
            is_start_up |= meaning.is_start_up;
            is_under_own &= Some(stack) != own;
            stack = callers;
        }
        let Some(((rule, sign), frame)) = found.filter(|_| !is_start_up) else { continue };
        let matches = &mut all[rule];
        matches.samples = matches.samples.saturating_add(sample.count);
        let function = matches.by_function.entry((stacks.get(frame).function, sign)).or_default();
        let caller = own.map(|own| matches.by_caller.entry(stacks.leaf(own).name()).or_default());
        for sum in [&mut matches.value, function].into_iter().chain(caller) {
            *sum = sum.saturating_add(sample.value);
        }
    }
    all
}

pub(super) fn largest_first<K: Copy + Hash + Ord>(sums: &HashMap<K, u128>) -> Vec<(K, u128)> {
    let mut all = Vec::from_iter(sums.iter().map(|(&key, &sum)| (key, sum)));
    all.sort_unstable_by_key(|&(key, sum)| (Reverse(sum), key));
    all
}
