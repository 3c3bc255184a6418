//! A judgement in words and in rows, for terminals, Markdown and webhooks alike.

use pilotlight_profile::price::money;
use pilotlight_proto::v1::Rollout;

use super::{Change, Evidence, Judgement};
use crate::quantity;

const MAY_BE_TRAFFIC: &str = ", which may be traffic";
/// A table shows this many callers.
const CALLERS: usize = 3;
/// `sha256:` and twelve digits, as `docker images` shows.
const SHORT_DIGEST_BYTES: usize = 19;

/// Such as `regression: parse +2.1 points (+0.35 cores)`.
pub fn describe(judgement: &Judgement) -> String {
    let verdict = judgement.verdict.replace('_', " ");
    let Some(first) = judgement.changes.first() else { return verdict };
    let size = size(first).map(|size| format!(" ({size})")).unwrap_or_default();
    let doubt = if first.may_be_traffic { MAY_BE_TRAFFIC } else { "" };
    format!("{verdict}: {} {:+.1} points{size}{doubt}", first.function, first.points)
}

/// The previous image and the new one. Two builds under one name get the starts of their digests.
pub fn image_names(rollout: &Rollout) -> [String; 2] {
    let Rollout { previous_image, previous_digest, image, digest, .. } = rollout;
    [(previous_image, previous_digest), (image, digest)].map(|(name, digest)| {
        if image != previous_image || digest.is_empty() {
            return name.clone();
        }
        format!("{name}@{}", &digest[..digest.floor_char_boundary(SHORT_DIGEST_BYTES)])
    })
}

/// How much data it rests on.
pub fn extent(judgement: &Judgement) -> String {
    let side = |side: &Option<Evidence>| {
        let Evidence { pods, samples, .. } = side.clone().unwrap_or_default();
        format!("{samples} samples in {pods} run{}", if pods == 1 { "" } else { "s" })
    };
    let noise = match judgement.noise_points {
        0.0 => String::new(),
        points => format!("; noise up to {points:.1} points"),
    };
    let priced = judgement.price.as_ref().filter(|_| has_costs(judgement));
    let basis = priced.map(|price| format!("; a month is estimated at {}", price.basis));
    let basis = basis.unwrap_or_default();
    format!(
        "{}: {} against {}{noise}{basis}",
        judgement.r#type,
        side(&judgement.new),
        side(&judgement.base)
    )
}

/// The names of the columns of [`rows`]. All but the last two columns are numbers.
pub fn heading(judgement: &Judgement) -> Vec<&'static str> {
    let size = has_sizes(judgement).then_some("size");
    let rest = ["base", "new", "confidence", "function", "called from"];
    let cost = has_costs(judgement).then_some("month");
    ["points"].into_iter().chain(size).chain(cost).chain(rest).collect()
}

/// A row of a table for each change.
pub fn rows(judgement: &Judgement) -> Vec<Vec<String>> {
    let row = |change: &Change| {
        let callers = &change.path[..change.path.len().saturating_sub(1)];
        let callers: Vec<_> = callers.iter().rev().take(CALLERS).map(String::as_str).collect();
        let callees = if change.part == "total" { " and its callees" } else { "" };
        let doubt = if change.may_be_traffic { MAY_BE_TRAFFIC } else { "" };
        let mut row = vec![format!("{:+.1}", change.points)];
        row.extend(has_sizes(judgement).then(|| size(change).unwrap_or_default()));
        let cost = change.monthly_cost.zip(judgement.price.as_ref());
        let cost = cost.map(|(cost, price)| money(cost, price)).unwrap_or_default();
        row.extend(has_costs(judgement).then_some(cost));
        row.extend([
            format!("{:.1}%", change.base_percent),
            format!("{:.1}%", change.new_percent),
            format!("{:.2}%", (100.0 * change.confidence).min(99.99)),
            format!("{}{callees}{doubt}", change.function),
            callers.join(" ← "),
        ]);
        row
    };
    judgement.changes.iter().map(row).collect()
}

fn has_costs(judgement: &Judgement) -> bool {
    judgement.changes.iter().any(|change| change.monthly_cost.is_some())
}

fn has_sizes(judgement: &Judgement) -> bool {
    judgement.changes.iter().any(|change| size(change).is_some())
}

fn size(change: &Change) -> Option<String> {
    let time = |rate: Option<f64>, unit: &str| {
        rate.map(|rate| format!("{rate:+.*} {unit}", if rate.abs() < 0.1 { 3 } else { 2 }))
    };
    time(change.cores, "cores").or(time(change.threads, "threads")).or_else(|| {
        let bytes = change.bytes_per_second?;
        let sign = if bytes < 0.0 { '-' } else { '+' };
        Some(format!("{sign}{}/s", quantity(bytes.abs() as u128, "bytes")))
    })
}
