//! How far two profiles of one process agree. Only the functions that both name are looked at.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::witness::Witness;
use crate::bench::stacks::{Frame, Stack};

const TRUNCATED: &str = "[truncated]";
/// With fewer of the witness's samples, the program was not under its load.
const MIN_SAMPLES: f64 = 500.0;
/// How many of each kind of finding are listed.
const LISTED: usize = 4;

/// A caller, and the next function under it that both profilers know.
type Call<'a> = [&'a str; 2];

/// How complete the agent's profile is, and how it differs from the witness's. Shares are in percent.
pub(super) struct Agreement {
    whole: f64,
    named: f64,
    calls: Calls,
    /// The outermost frames of the stacks that are cut.
    cuts: Vec<(String, f64)>,
}

#[derive(Debug, PartialEq)]
struct Calls {
    witness_samples: f64,
    /// The agent's samples that have a call that the witness never saw.
    unseen: f64,
    /// The witness's samples that have a call that it saw only once. A second profile by the witness
    /// itself would be expected to have that many unseen.
    by_chance: f64,
    unseen_calls: Vec<(String, f64)>,
    /// For functions' totals: the agent's share, less the witness's.
    differences: Vec<(String, f64)>,
}

impl Agreement {
    pub(super) const HEADER: &str = "| program | witness | its samples | whole | named | unseen calls | by chance | largest difference |\n\
                                     |---|---|--:|--:|--:|--:|--:|--:|";

    pub(super) fn of(
        ours: &[Stack<Rc<Frame>>],
        witness: Witness,
        theirs: &[Stack<String>],
    ) -> Result<Self> {
        let spelt =
            ours.iter().filter_map(|(frames, weight)| Some((witness.spell(frames)?, *weight)));
        let calls = Calls::of(&Vec::from_iter(spelt), theirs);
        let samples = calls.witness_samples;
        ensure!(samples >= MIN_SAMPLES, "only {samples} samples could be compared");

        let total = weight(ours);
        let mut cuts = BTreeMap::<String, f64>::new();
        let [mut frames, mut named] = [0.0; 2];
        for (stack, weight) in ours {
            let is_cut = stack.first().is_some_and(|frame| frame.name == TRUNCATED);
            let stack = &stack[usize::from(is_cut)..];
            if is_cut {
                let outermost = Vec::from_iter(stack.iter().take(2).map(|frame| &*frame.name));
                *cuts.entry(outermost.join(";")).or_default() += 100.0 * weight / total;
            }
            frames += weight * stack.len() as f64;
            named +=
                weight * stack.iter().filter(|frame| !frame.name.starts_with('[')).count() as f64;
        }
        Ok(Self {
            whole: 100.0 - cuts.values().sum::<f64>(),
            named: 100.0 * named / frames,
            calls,
            cuts: largest(cuts),
        })
    }

    /// The rest of a row of the table.
    pub(super) fn cells(&self) -> String {
        let Self { whole, named, .. } = self;
        let Calls { witness_samples, unseen, by_chance, differences, .. } = &self.calls;
        let difference = differences.first().map_or(0.0, |(_, points)| points.abs());
        format!(
            "| {witness_samples:.0} | {whole:.1}% | {named:.1}% | {unseen:.1}% | {by_chance:.1}% | {difference:.1} |"
        )
    }

    pub(super) fn findings(&self) -> String {
        let kinds = [
            ("cut at", &self.cuts),
            ("unseen", &self.calls.unseen_calls),
            ("differs", &self.calls.differences),
        ];
        let lines = kinds.into_iter().flat_map(|(kind, found)| {
            found.iter().map(move |(what, share)| format!("- {kind} `{what:.200}`: {share:.2}\n"))
        });
        lines.collect()
    }
}

impl Calls {
    fn of(ours: &[Stack<String>], theirs: &[Stack<String>]) -> Self {
        let common = BTreeSet::from_iter(functions(ours).intersection(&functions(theirs)).copied());
        let [ours, theirs] = [ours, theirs].map(|stacks| only(&common, stacks));

        let seen = weights(&theirs, calls);
        let has = |stack: &[&str], times: f64| {
            calls(stack).iter().any(|call| seen.get(call).copied().unwrap_or(0.0) <= times)
        };
        let share_with = |stacks: &[Stack<&str>], times: f64| {
            let found = stacks.iter().filter(|(frames, _)| has(frames, times));
            100.0 * found.fold(0.0, |sum, (_, weight)| sum + weight) / weight(stacks)
        };
        let unseen_calls =
            weights(&ours, calls).into_iter().filter(|(call, _)| !seen.contains_key(call));
        let [our_totals, their_totals] =
            [&ours, &theirs].map(|stacks| weights(stacks, |stack| stack.iter().copied().collect()));
        let [our_weight, their_weight] = [weight(&ours), weight(&theirs)];
        let difference = |name: &str| {
            100.0 * (our_totals[name] / our_weight - their_totals[name] / their_weight)
        };
        Self {
            witness_samples: their_weight,
            unseen: share_with(&ours, 0.0),
            by_chance: share_with(&theirs, 1.0),
            unseen_calls: largest(
                unseen_calls.map(|(call, weight)| (call.join(";"), 100.0 * weight / our_weight)),
            ),
            differences: largest(common.iter().map(|&name| (name.to_owned(), difference(name)))),
        }
    }
}

fn functions(stacks: &[Stack<String>]) -> BTreeSet<&str> {
    stacks.iter().flat_map(|(frames, _)| frames).map(String::as_str).collect()
}

/// The stacks with only the functions in `kept`, and without those that have none.
fn only<'a>(kept: &BTreeSet<&str>, stacks: &'a [Stack<String>]) -> Vec<Stack<&'a str>> {
    let kept = |frames: &'a [String]| {
        Vec::from_iter(frames.iter().map(String::as_str).filter(|name| kept.contains(name)))
    };
    let stacks = stacks.iter().map(|(frames, weight)| (kept(frames), *weight));
    stacks.filter(|(frames, _)| !frames.is_empty()).collect()
}

fn calls<'a>(stack: &[&'a str]) -> BTreeSet<Call<'a>> {
    stack.windows(2).map(|pair| [pair[0], pair[1]]).collect()
}

/// The weight of the stacks that have each of their `parts`.
fn weights<'a, K: Ord>(
    stacks: &[Stack<&'a str>],
    parts: impl Fn(&[&'a str]) -> BTreeSet<K>,
) -> BTreeMap<K, f64> {
    let mut sums = BTreeMap::new();
    for (stack, weight) in stacks {
        parts(stack).into_iter().for_each(|part| *sums.entry(part).or_default() += weight);
    }
    sums
}

fn weight<F>(stacks: &[Stack<F>]) -> f64 {
    stacks.iter().map(|stack| stack.1).sum()
}

fn largest(all: impl IntoIterator<Item = (String, f64)>) -> Vec<(String, f64)> {
    let mut all = Vec::from_iter(all);
    all.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
    all.truncate(LISTED);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stacks(all: &[(&str, f64)]) -> Vec<Stack<String>> {
        all.iter()
            .map(|(names, weight)| (names.chars().map(String::from).collect(), *weight))
            .collect()
    }

    /// A skipped caller is an unseen call, and a function that only one side names is not.
    #[test]
    fn skipped_caller_is_found() {
        let calls = Calls::of(
            &stacks(&[("axbc", 3.0), ("ac", 1.0)]),
            &stacks(&[("abyc", 7.0), ("ba", 1.0), ("z", 9.0)]),
        );
        assert_eq!([calls.witness_samples, calls.unseen, calls.by_chance], [8.0, 25.0, 12.5]);
        assert_eq!(calls.unseen_calls, [("a;c".to_owned(), 25.0)]);
        assert_eq!(calls.differences[0], ("b".to_owned(), -25.0));
    }
}
