//! Chooses what to compare for a rollout, judges it, and says when to look again.

use std::ops::Range;

use pilotlight_profile::ProfileType;
use pilotlight_profile::compact::timestamp;
use pilotlight_profile::diff::{self, Standard};
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::v1::{Judgement, Rollout};
use url::form_urlencoded::Serializer;

use super::{MINUTE, SECOND};
use crate::query::{Querier, QueryError, Selection, WarmUp};
use crate::store::RolloutRow;

pub(super) const FIRST_LOOK: i64 = MINUTE;
/// The new image is judged on this much of its life.
const LONGEST: i64 = 60 * MINUTE;
const LEAST_BEFORE: i64 = 15 * MINUTE;
/// How long data may still come after the rollout was found, or after the end of its time.
const STRAGGLERS: i64 = 2 * MINUTE;

/// All the time that can count for it.
pub(super) fn window(row: &RolloutRow) -> Range<i64> {
    row.previous_end - LONGEST..row.began + LONGEST
}

/// `None` once it is settled. Each look is another chance of a false alarm, so they grow rarer.
pub(super) fn next_look(row: &RolloutRow, now: i64) -> Option<i64> {
    let last = (row.began + LONGEST).max(row.found) + STRAGGLERS;
    let pause = ((now - row.began.max(row.found)) / 3).max(20 * SECOND);
    (now < last).then(|| last.min(now + pause))
}

/// The method, and the ranges of the base and of the new side. `old` and `new` are the times for
/// which each image has data since the rollout began.
fn choose(row: &RolloutRow, old: Range<i64>, new: Range<i64>) -> (&'static str, [Range<i64>; 2]) {
    let (end, both_end) = (new.end.max(row.began + 1), old.end.min(new.end));
    let (length, overlap) = (end - row.began, both_end - row.began);
    if overlap >= FIRST_LOOK * 3 / 4 && overlap >= length / 2 {
        return ("side_by_side", [row.began..both_end, row.began..both_end]);
    }
    ("before_and_after", [row.previous_end - length.max(LEAST_BEFORE)..row.began, row.began..end])
}

fn selector(rollout: &Rollout, type_name: &str, image: &str) -> String {
    let Rollout { namespace, workload, container, .. } = rollout;
    // Every escape that JSON writes is also one of Prometheus's.
    let [namespace, workload, container, image] =
        [&**namespace, workload, container, image].map(serde_json::Value::from);
    format!(
        "{type_name}{{namespace={namespace}, workload={workload}, container={container}, \
         image={image}}}"
    )
}

/// The rollout with its judgement as of `now`. Only an error that may pass is given as one.
pub(super) async fn judge(
    querier: &Querier,
    row: &RolloutRow,
    now: i64,
) -> Result<Rollout, QueryError> {
    let mut rollout =
        Rollout { time: format!("{:.0}", timestamp(row.began)), ..row.rollout.clone() };
    let profile_type =
        ProfileType::named(rollout.judgement.as_ref().map_or("cpu", |it| &it.r#type));
    let judgement = match weigh(querier, row, &profile_type.name, now, &mut rollout).await {
        Err(QueryError::TooLarge(cause)) => diff::undecided(&profile_type, &cause),
        Err(QueryError::Selector(error)) => diff::undecided(&profile_type, &error.to_string()),
        judgement => judgement?,
    };
    Ok(Rollout { judgement: Some(judgement), ..rollout })
}

/// It also fills in the method and the link.
async fn weigh(
    querier: &Querier,
    row: &RolloutRow,
    type_name: &str,
    now: i64,
    rollout: &mut Rollout,
) -> Result<Judgement, QueryError> {
    let queries =
        [&rollout.previous_image, &rollout.image].map(|it| selector(rollout, type_name, it));
    let select = |side: usize, Range { start, end }: Range<i64>| {
        let range = TimeRange { from: timestamp(start), to: timestamp(end) };
        queries[side].parse().map(|selector| Selection { selector, range })
    };
    let since = row.began..now.clamp(row.began, row.began + LONGEST);
    let old = querier.span(&select(0, since.clone())?).await?;
    let (method, [before, after]) = choose(row, old, querier.span(&select(1, since)?).await?);
    let is_side_by_side = before == after;
    let (mut before, after) = (select(0, before)?, select(1, after)?);

    (rollout.method, rollout.link) = (method.into(), link(&queries, [before.range, after.range]));

    let (new, warnings) = querier.split(&after, WarmUp::LeftOut).await?;
    // The old pods leave out the new ones' start-up too, so that the intervals line up.
    if let Some((from, to)) = new.span().filter(|(from, to)| is_side_by_side && from < to) {
        before.range = TimeRange { from, to };
    }
    let (base, mut notes) = querier.split(&before, WarmUp::LeftOut).await?;
    let judge = move || diff::judge(&base, &new, &Standard::ROLLOUT);
    let mut judgement = tokio::task::spawn_blocking(judge).await?;
    notes.extend(warnings);
    notes.dedup();
    judgement.notes.append(&mut notes);
    Ok(judgement)
}

/// To the web page's comparison of a base and a new side.
fn link(queries: &[String; 2], ranges: [TimeRange; 2]) -> String {
    let mut link = Serializer::for_suffix("?page=compare".to_owned(), 1);
    for ((prefix, query), range) in ["base_", ""].into_iter().zip(queries).zip(ranges) {
        let seconds = [range.from.as_second(), range.to.as_second() + 1];
        let [from, to] = seconds.map(|second| timestamp(second * SECOND).to_string());
        for (name, value) in [("query", query), ("from", &from), ("to", &to)] {
            link.append_pair(&format!("{prefix}{name}"), value);
        }
    }
    link.finish()
}
