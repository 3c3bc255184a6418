//! Holds a reported regression against later data. Finding one takes strong evidence, as any of
//! many functions might stand out by chance. Losing that evidence does not show that it was wrong.

use super::causes::Search;
use super::noise::Test;
use super::{Change, lasting_name};

/// What later data says of the changes that were reported.
#[derive(Debug)]
pub(super) enum Outcome {
    /// These still show, each with its figures as they are now.
    Confirmed(Vec<Change>),
    /// Each has grown less than was reported, and by no more than noise explains.
    Refuted,
    Unknown,
}

pub(super) fn recheck(search: &Search<'_>, reported: &[Change]) -> Outcome {
    let every = vec![true; search.forest.nodes.len()];
    let mut confirmed = Vec::new();
    let mut is_refuted = true;
    for change in reported.iter().filter(|change| change.points > 0.0) {
        // With no test, it has too small a share on both sides to have grown.
        let Some(test) = test_of(search, change) else { continue };
        let noise = 100.0 * test.noise;
        if test.points() - noise >= search.standard.least_points {
            // It was named beforehand, so it is not one of many tests.
            confirmed
                .push(Change { confidence: 1.0 - test.p_value, ..search.change(test, &every) });
        }
        is_refuted &= test.points() + noise < change.points;
    }
    match (confirmed.is_empty(), is_refuted) {
        (false, _) => Outcome::Confirmed(confirmed),
        (true, true) => Outcome::Refuted,
        (true, false) => Outcome::Unknown,
    }
}

/// The test of a reported change. A function that calls nothing is tested only for its own code.
fn test_of<'a>(search: &'a Search<'_>, change: &Change) -> Option<&'a Test> {
    let name = |test: &Test| &*search.forest.functions[test.part.function].name;
    // A label gains or loses its place as another function of that name comes and goes.
    let bare = |label| lasting_name(str::split(label, " (").next().unwrap_or(label));
    let is_own = change.part == "self";
    let fit = |test: &&Test| {
        (name(test) == change.function, test.part.is_own == is_own, test.points().round() as i64)
    };
    search.tests.iter().filter(|test| bare(name(test)) == bare(&change.function)).max_by_key(fit)
}
