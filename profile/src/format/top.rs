//! A table of functions, by the value spent in each itself.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::Profile;
use crate::call_tree::CallTree;
use crate::text::{percent, printable};

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}", headline(profile))?;
    if let Some(shares) = shares(profile) {
        writeln!(out, "{shares}")?;
    }
    if let Some(reason) = profile.completeness().main_reason() {
        writeln!(out, "{}: {} ({})", printable(&reason.name), reason.cause, reason.remedy)?;
    }
    let all = profile.total();
    if all == 0 {
        return Ok(());
    }
    let unit = &profile.profile_type().unit;
    let cells = |value: u128| {
        format!("{:>10} {:>6.2}%", quantity(value, unit), value as f64 * 100.0 / all as f64)
    };
    writeln!(out, "\n{:>10} {:>7} {:>10} {:>7}  FUNCTION", "SELF", "SELF%", "TOTAL", "TOTAL%")?;
    for row in rows(profile) {
        writeln!(out, "{} {}  {}", cells(row.own), cells(row.total), printable(row.name))?;
    }
    Ok(())
}

struct Row<'a> {
    name: &'a str,
    own: u128,
    total: u128,
}

fn rows(profile: &Profile) -> Vec<Row<'_>> {
    let tree = CallTree::by_name(profile, |sample| sample.value);
    let rows = tree.functions.iter().zip(values(&tree)).filter(|&(_, (_, total))| total > 0);
    let mut rows: Vec<_> =
        rows.map(|(frame, (own, total))| Row { name: frame.name(), own, total }).collect();
    rows.sort_unstable_by_key(|row| (Reverse(row.own), Reverse(row.total), row.name));
    rows
}

/// Each function's own value and its total, which counts only the outermost of recursive calls.
pub(super) fn values(tree: &CallTree<'_>) -> Vec<(u128, u128)> {
    let mut values = vec![(0u128, 0u128); tree.functions.len()];
    let mut calls_on_path = vec![0u32; values.len()];
    let mut path: Vec<usize> = Vec::new();
    for node in &tree.nodes {
        path.drain(node.depth..).for_each(|function| calls_on_path[function] -= 1);
        let (own, total) = &mut values[node.function];
        *own = own.saturating_add(node.own);
        if calls_on_path[node.function] == 0 {
            *total = total.saturating_add(node.total);
        }
        calls_on_path[node.function] += 1;
        path.push(node.function);
    }
    values
}

/// What was measured, how much of it, and when.
pub(super) fn headline(profile: &Profile) -> String {
    let profile_type = profile.profile_type();
    let total = quantity(profile.total(), &profile_type.unit);
    let mut line = format!("{}: {total}", printable(&profile_type.name));
    if !["nanoseconds", "bytes", "count"].contains(&&*profile_type.unit) {
        line += &format!(" {}", printable(&profile_type.unit));
    }
    let samples: u128 = profile.samples().map(|sample| u128::from(sample.count)).sum();
    if samples > 0 && profile_type.unit != "count" {
        line += &format!(" in {samples} sample{}", if samples == 1 { "" } else { "s" });
    }
    if let Some((start, end)) = profile.span() {
        line += &format!(", from {start:.0} to {end:.0}");
    }
    line
}

/// How complete the profile is, if its source says.
pub(super) fn shares(profile: &Profile) -> Option<String> {
    let completeness = profile.completeness();
    let parts: Vec<String> = [
        (completeness.sampled(), "of CPU time sampled"),
        (completeness.whole(), "of stacks whole"),
        (completeness.named(), "of frames named"),
    ]
    .into_iter()
    .filter(|(share, _)| share.is_some())
    .map(|(share, what)| format!("{} {what}", percent(share)))
    .collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

pub(crate) fn quantity(value: u128, unit: &str) -> String {
    const KIB: u128 = 1024;
    const SECOND: u128 = 1_000_000_000;
    let scales: &[(u128, &str)] = match unit {
        "nanoseconds" => {
            &[(3600 * SECOND, "h"), (SECOND, "s"), (1_000_000, "ms"), (1000, "us"), (1, "ns")]
        }
        "bytes" => {
            &[(KIB << 30, "TiB"), (KIB << 20, "GiB"), (KIB << 10, "MiB"), (KIB, "KiB"), (1, "B")]
        }
        _ => &[],
    };
    // What would round to 1000.00ms is 1.00s.
    let smaller = scales.iter().skip(1).map(|&(scale, _)| scale).chain([0]);
    let fitting =
        scales.iter().zip(smaller).find(|(unit, smaller)| value >= unit.0 - smaller / 200);
    match fitting.map(|(unit, _)| unit) {
        None => value.to_string(),
        Some((1, suffix)) => format!("{value}{suffix}"),
        Some((scale, suffix)) => format!("{:.2}{suffix}", value as f64 / *scale as f64),
    }
}
