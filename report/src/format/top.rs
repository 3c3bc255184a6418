//! A table of functions, by the value spent in each itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use pilotlight_profile::text::{percent, printable};
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::waits::{OFFCPU, WAIT, Wait};
use pilotlight_profile::{Profile, ProfileType, Reading, Sample};

use crate::analysis::{Analysis, Ranking, StackFilter};

const EXACT_INLINING: &str =
    "start the JVM with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";

/// A longer name of a call is cut, so that it leaves room for the functions.
const MAX_CALL_CHARS: usize = 28;

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}", headline(profile))?;
    if let Some(shares) = shares(profile) {
        writeln!(out, "{shares}")?;
    }
    if let Some(reason) = profile.shares().reason {
        writeln!(out, "{}: {} ({})", printable(&reason.name), reason.cause, reason.remedy)?;
        if !reason.files.is_empty() {
            writeln!(out, "mostly in {}", printable(&reason.files.join(", ")))?;
        }
    }
    let all = profile.total();
    if all == 0 {
        return Ok(());
    }
    let is_approximate = |sample: &Sample| profile.stacks().leaf(sample.stack).is_approximate();
    let approximate: u128 =
        profile.samples().filter(is_approximate).map(|sample| sample.value).sum();
    if approximate > 0 {
        let share = percent(Some(approximate as f64 / all as f64));
        writeln!(
            out,
            "{share} is in inlined Java methods, whose shares are approximate ({EXACT_INLINING})"
        )?;
    }
    let unit = &profile.profile_type().unit;
    let cells = |value: u128| {
        format!("{:>10} {:>6.2}%", quantity(value, unit), value as f64 * 100.0 / all as f64)
    };
    let table =
        Analysis::new(profile, None, &StackFilter::default()).functions(&Ranking::new(usize::MAX));
    let has_waits = table.functions.iter().any(|row| row.wait.is_some());
    if has_waits {
        writeln!(out, "{}", classes(profile))?;
    }
    let calls = table.functions.iter().filter_map(|row| row.waits_in.as_deref());
    let call_width = calls.map(|call| short_call(call).chars().count().max("IN".len())).max();
    let wait_cells = |class: &str, call: &str| match call_width {
        _ if !has_waits => String::new(),
        None => format!("{class:9}  "),
        Some(width) => format!("{class:9}  {:width$}  ", short_call(call)),
    };
    let waits = wait_cells("WAIT", "IN");
    writeln!(
        out,
        "\n{:>10} {:>7} {:>10} {:>7}  {waits}FUNCTION",
        "SELF", "SELF%", "TOTAL", "TOTAL%"
    )?;
    for row in &table.functions {
        let waits = wait_cells(row.wait.unwrap_or("-"), row.waits_in.as_deref().unwrap_or("-"));
        writeln!(out, "{} {}  {waits}{}", cells(row.own), cells(row.total), printable(&row.label))?;
    }
    Ok(())
}

fn short_call(call: &str) -> String {
    let call = printable(call);
    match call.chars().count() > MAX_CALL_CHARS {
        true => call.chars().take(MAX_CALL_CHARS - 1).chain(['…']).collect(),
        false => call.into_owned(),
    }
}

/// Such as `waits: lock 75.00s, network 25.00s`.
fn classes(profile: &Profile) -> String {
    let mut sums = BTreeMap::<Option<Wait>, u128>::new();
    for sample in profile.samples() {
        let sum = sums.entry(Wait::named(sample.labels.get(WAIT))).or_default();
        *sum = sum.saturating_add(sample.value);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    let part = |(class, sum): (Option<Wait>, u128)| {
        let name = class.map_or("of no known class", Wait::name);
        format!("{name} {}", quantity(sum, &profile.profile_type().unit))
    };
    format!("waits: {}", Vec::from_iter(sums.into_iter().map(part)).join(", "))
}

/// What was measured, how much of it, and when.
pub(super) fn headline(profile: &Profile) -> String {
    let samples = profile.samples().map(|sample| u128::from(sample.count)).sum();
    headline_of(profile.profile_type(), profile.total(), samples, &profile.reading())
}

/// The same from its figures. `samples` is 0 if their number is not known.
pub(super) fn headline_of(
    profile_type: &ProfileType,
    total: u128,
    samples: u128,
    reading: &Reading,
) -> String {
    let amount = quantity(total, &profile_type.unit);
    let mut line = format!("{}: {amount}", printable(&profile_type.name));
    if !["nanoseconds", "bytes", "count"].contains(&&*profile_type.unit) {
        line += &format!(" {}", printable(&profile_type.unit));
    }
    if samples > 0 && profile_type.unit != "count" {
        line += &format!(" in {samples} sample{}", if samples == 1 { "" } else { "s" });
    }
    if let Some(TimeRange { from, to }) = reading.range {
        line += &format!(", from {from:.0} to {to:.0}");
    }
    line.extend(pace(profile_type, total, reading).map(|pace| format!(" ({pace})")));
    if reading.skips_warm_up {
        line += ", not counting warm-up";
    }
    if reading.is_partial {
        line += ", without stored data that is damaged";
    }
    line
}

/// The headline, and which series were selected, for a report that may be passed on.
pub(super) fn title(profile: &Profile) -> String {
    let selector = profile.reading().selector;
    let matchers =
        selector.find('{').map(|start| format!(", of {}", printable(&selector[start..])));
    headline(profile) + &matchers.unwrap_or_default()
}

/// Such as `0.250 cores over 180.00s recorded`.
fn pace(profile_type: &ProfileType, total: u128, reading: &Reading) -> Option<String> {
    let rate = rate_text(profile_type, reading.rate(profile_type, total)?);
    let recorded = quantity((reading.recorded_seconds? * 1e9).round() as u128, "nanoseconds");
    Some(format!("{rate} over {recorded} recorded"))
}

pub(super) fn rate_text(ProfileType { name, unit }: &ProfileType, rate: f64) -> String {
    match (&**name, &**unit) {
        ("cpu", "nanoseconds") => format!("{:.3} cores", rate / 1e9),
        (OFFCPU, "nanoseconds") => format!("{:.3} threads", rate / 1e9),
        (_, "nanoseconds" | "bytes") => format!("{}/s", quantity(rate.round() as u128, unit)),
        _ => format!("{rate:.2}/s"),
    }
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
