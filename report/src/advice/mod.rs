//! Finds well-known ways to waste CPU time in one workload's profile. `docs/advice.md` lists them.
//!
//! `rules` is the table, `matching` adds up the time of each rule, `threads` judges a CPU limit, and
//! `text` writes the findings for a terminal.

mod matching;
mod rules;
#[cfg(test)]
mod tests;
mod text;
mod threads;

use pilotlight_profile::Profile;
pub use pilotlight_proto::v1::Finding;

use self::matching::Matches;
use self::rules::{COLLECTION, RULES, Rule};
pub use self::text::write;
pub use self::threads::too_many_threads;

/// With fewer samples, a share is mostly chance.
const LEAST_SAMPLES: u64 = 50;
const NAMED_CALLERS: usize = 3;
/// A function that has less of a finding's time is not named.
const LEAST_CALLER_SHARE: f64 = 0.05;

/// What the rules find in a profile of CPU time, without the labels and the selector.
pub fn find(profile: &Profile) -> Vec<Finding> {
    let matches = matching::add_up(profile);
    let all = || RULES.iter().zip(&matches);
    let collection = all().find(|(rule, _)| rule.id == COLLECTION).map_or(0, |(_, it)| it.value);
    all().filter_map(|(rule, found)| finding(rule, found, collection, profile)).collect()
}

/// `collection` is the time that goes to collecting garbage.
fn finding(
    rule: &Rule,
    found: &Matches<'_>,
    collection: u128,
    profile: &Profile,
) -> Option<Finding> {
    let reading = profile.reading();
    let share = found.value as f64 / profile.total().max(1) as f64;
    let cores = reading.rate(profile.profile_type(), found.value).map(|rate| rate / 1e9);
    if share < rule.least_share || found.samples < LEAST_SAMPLES {
        return None;
    }
    let &((function, sign), _) = matching::largest_first(&found.by_function).first()?;
    if rule.signs[sign].may_be_collectors && found.value < collection {
        return None;
    }
    let part = |value: u128| value as f64 / found.value as f64;
    let mut callers = matching::largest_first(&found.by_caller);
    callers.retain(|&(_, value)| part(value) >= LEAST_CALLER_SHARE);
    callers.truncate(NAMED_CALLERS);

    let mut evidence = format!(
        "{:.0}% of its CPU time, in {} samples, goes to {}, mostly under {}.",
        100.0 * share,
        found.samples,
        rule.activity,
        without_parameters(function),
    );
    if !callers.is_empty() {
        let described =
            |&(name, value)| format!("{} ({:.0}%)", without_parameters(name), 100.0 * part(value));
        let callers = Vec::from_iter(callers.iter().map(described)).join(", ");
        evidence += &format!(" It comes from {callers}.");
    }
    Some(Finding {
        rule: rule.id.into(),
        title: rule.title.into(),
        evidence,
        remedy: rule.signs[sign].remedy.into(),
        function: function.into(),
        callers: callers.iter().map(|&(name, _)| name.into()).collect(),
        share: Some(share),
        cores,
        monthly_cost: reading.monthly_cost(profile.profile_type(), found.value),
        ..Finding::default()
    })
}

/// The name as its manual has it. Go writes a method's receiver in parentheses, after a dot.
fn without_parameters(function: &str) -> &str {
    let function = function.trim_start_matches("__GI_");
    let start = function
        .match_indices('(')
        .find(|&(at, _)| at > 0 && !function[..at].ends_with(['.', ':']));
    start.map_or(function, |(at, _)| &function[..at])
}
