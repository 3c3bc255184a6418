//! Chooses what to compare for a rollout, judges it, and says when to look again.

use std::ops::Range;

use pilotlight_compact::{MINUTE, SECOND};
use pilotlight_profile::ProfileType;
use pilotlight_profile::time::{TimeRange, nanos, timestamp};
use pilotlight_profile::waits::{OFFCPU, WAIT};
use pilotlight_proto::v1::{Judgement, Rollout};
use pilotlight_report::diff::{self, Standard, Verdict};
use url::form_urlencoded::Serializer;

use super::pod_runs::ContainerKey;
use super::reconcile::images_of;
use crate::query::{Querier, QueryError, Selection, WarmUp};
use crate::store::RolloutRow;
use crate::{memory, text};

pub(super) const FIRST_LOOK: i64 = MINUTE;
/// The new image is judged on this much of its life.
pub(super) const LONGEST: i64 = 60 * MINUTE;
pub(super) const LEAST_BEFORE: i64 = 15 * MINUTE;
/// How long data may still come after the rollout was found, or after the end of its time.
const STRAGGLERS: i64 = 2 * MINUTE;
/// The most that is left out of a resumed series, as [`WarmUp::LeftOut`] does of a new one.
const WARM_UP: i64 = 5 * MINUTE;
/// A sleep is meant, and a wait for a CPU is the doing of the node or of the limit.
const UNJUDGED_WAITS: &str = "idle|sleep|runqueue|throttled";
const SHARES_OF_WAITS: &str = "shares are of the time in which threads ran or waited, \
                               without idle waits, sleeps and waits for a CPU";

/// All the time whose data can count towards a rollout's judgement.
pub(super) fn window(row: &RolloutRow) -> Range<i64> {
    row.previous_end - LONGEST..(row.began + LONGEST).min(row.superseded.unwrap_or(i64::MAX))
}

/// When to judge a rollout again, or `None` once it is settled. Each look is another chance of a
/// false alarm, so they grow rarer.
pub(super) fn next_look(row: &RolloutRow, now: i64) -> Option<i64> {
    let last = window(row).end.max(row.found) + STRAGGLERS;
    let pause = ((now - row.began.max(row.found)) / 3).max(20 * SECOND);
    (now < last).then(|| last.min(now + pause))
}

/// The method, and the ranges of the base and of the new side. `old` and `new` are the times for
/// which each image has data, from the rollout until either was rolled out again.
fn choose(row: &RolloutRow, old: Range<i64>, new: Range<i64>) -> (&'static str, [Range<i64>; 2]) {
    let end = new.end.max(row.began + 1);
    let both_end = old.end.min(new.end);
    let length = end - row.began;
    let overlap = both_end - row.began;
    let warmed = |length: i64| row.began + if row.is_resumed { WARM_UP.min(length / 3) } else { 0 };
    if overlap >= FIRST_LOOK * 3 / 4 && overlap >= length / 2 {
        return ("side_by_side", [warmed(overlap)..both_end, warmed(overlap)..both_end]);
    }
    let before = row.previous_end - length.max(LEAST_BEFORE)..row.began;
    ("before_and_after", [before, warmed(length)..end])
}

pub(super) fn selector(type_name: &str, place: ContainerKey<'_>, more: &[(&str, &str)]) -> String {
    let labels = ["namespace", "workload", "container"].into_iter().zip(place);
    let labels = labels.chain(more.iter().copied());
    let judged = (type_name == OFFCPU).then_some([WAIT, "!~", UNJUDGED_WAITS]);
    text::selector(type_name, labels.map(|(name, value)| [name, "=", value]).chain(judged))
}

/// The selectors of the base and of the new side.
fn selectors(rollout: &Rollout, type_name: &str) -> [String; 2] {
    let place = [&*rollout.namespace, &rollout.workload, &rollout.container];
    images_of(rollout).map(|image| {
        let mut labels = vec![("image", image.name)];
        if !image.digest.is_empty() || rollout.image == rollout.previous_image {
            labels.push(("image_digest", image.digest));
        }
        selector(type_name, place, &labels)
    })
}

pub(super) fn selection(selector: &str, range: Range<i64>) -> Result<Selection, QueryError> {
    let range = TimeRange { from: timestamp(range.start), to: timestamp(range.end) };
    Ok(Selection { selector: selector.parse()?, range })
}

/// Widened to whole seconds, in which a link gives it.
fn whole_seconds(Range { start, end }: Range<i64>) -> Range<i64> {
    start - start.rem_euclid(SECOND)..end + (-end).rem_euclid(SECOND)
}

/// The rollout with its judgement as of `now`. Only an error that may pass is given as one.
pub(super) async fn judge(
    querier: &Querier,
    row: &RolloutRow,
    now: i64,
) -> Result<Rollout, QueryError> {
    let rollout = Rollout { time: format!("{:.0}", timestamp(row.began)), ..row.rollout.clone() };
    let earlier = rollout.judgement.clone().unwrap_or_default();
    let undecided = |cause: &str| {
        let judgement = Some(diff::undecided(&ProfileType::named(&earlier.r#type), cause));
        let stands = Verdict::of(&earlier) == Some(Verdict::Regression);
        (!stands).then(|| Rollout { judgement, ..rollout.clone() })
    };
    let weighed = querier.within_budget(|| weigh(querier, row, now, &rollout, earlier.clone()));
    let judged = match weighed.await.and_then(|(weighed, _)| weighed) {
        Err(QueryError::TooLarge(cause)) => undecided(&cause),
        Err(QueryError::Selector(error)) => undecided(&error.to_string()),
        judged => judged?,
    };
    Ok(judged.unwrap_or(rollout))
}

/// `None` if the `earlier` judgement stands. It then keeps its link, which leads to its figures.
async fn weigh(
    querier: &Querier,
    row: &RolloutRow,
    now: i64,
    rollout: &Rollout,
    earlier: Judgement,
) -> Result<Option<Rollout>, QueryError> {
    let queries = selectors(rollout, &earlier.r#type);
    let is_of_waits = earlier.r#type == OFFCPU;
    // An image may have no waits, so it is its CPU time that tells when it ran.
    let lives = if is_of_waits { selectors(rollout, "cpu") } else { queries.clone() };
    let split = async |selection: &Selection| match is_of_waits {
        true => querier.split_waits(selection).await,
        false => querier.split(selection, WarmUp::LeftOut).await,
    };
    let end = now.min(window(row).end).max(row.began);
    // Old data is read in whole minutes, and the last of them may hold the old image's return.
    let is_coarse = row.superseded == Some(end) && now - row.began >= LONGEST;
    let old_end = if is_coarse { (end - end.rem_euclid(MINUTE)).max(row.began) } else { end };
    let old = querier.span(&selection(&lives[0], row.began..old_end)?).await?;
    let new = querier.span(&selection(&lives[1], row.began..end)?).await?;
    let (method, [before, after]) = choose(row, old, new);
    let is_side_by_side = before == after;

    let after = selection(&queries[1], whole_seconds(after))?;
    let (mut new, mut warnings) = split(&after).await?;
    // The old pods leave out the new ones' start-up too, so that the intervals line up.
    let beside = new.span().filter(|(from, to)| is_side_by_side && from < to);
    let before = beside.map_or(before, |(from, to)| nanos(from)..nanos(to));
    let before = selection(&queries[0], whole_seconds(before))?;
    let (mut base, mut notes) = split(&before).await?;
    if is_of_waits {
        base.weigh_alike(&mut new);
        warnings.push(SHARES_OF_WAITS.into());
    }

    let judge = move || diff::judge_again(&base, &new, &Standard::ROLLOUT, &earlier);
    let Some(mut judgement) = memory::blocking(judge).await?.0 else { return Ok(None) };
    notes.extend(warnings);
    notes.dedup();
    judgement.notes.append(&mut notes);
    Ok(Some(Rollout {
        method: method.into(),
        link: link(&queries, [before.range, after.range], is_of_waits),
        judgement: Some(judgement),
        ..rollout.clone()
    }))
}

/// A link to the web page's comparison of a base and a new side.
fn link(queries: &[String; 2], ranges: [TimeRange; 2], is_of_waits: bool) -> String {
    let mut link = Serializer::for_suffix("?page=compare".to_owned(), 1);
    for ((prefix, query), range) in ["base_", ""].into_iter().zip(queries).zip(ranges) {
        let [from, to] = [range.from, range.to].map(|time| time.to_string());
        for (name, value) in [("query", query), ("from", &from), ("to", &to)] {
            link.append_pair(&format!("{prefix}{name}"), value);
        }
    }
    if is_of_waits {
        // The page has only the waits, whose shares of each other hide growth of them all.
        link.append_pair("compare", "absolute");
    }
    link.append_pair("warm_up", "skip").finish()
}
