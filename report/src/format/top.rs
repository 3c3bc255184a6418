//! A table of functions, by the value spent in each itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use pilotlight_profile::text::{percent, printable};
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::waits::{OFFCPU, WAIT, Wait};
use pilotlight_profile::{FrameKind, Profile, ProfileType, Reading, Sample};

use crate::analysis::{Analysis, Ranking, StackFilter};
use crate::costs;
use crate::quantity;
use crate::terminal::{Column, Screen, Shorten, Table, style};

/// The runtimes that do not say exactly what is inlined at an instruction, and the remedy for each.
const APPROXIMATE: [(FrameKind, &str, &str); 2] = [
    (
        FrameKind::Jvm,
        "Java methods",
        "start the JVM with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
    ),
    (FrameKind::Js, "JavaScript functions", "Node 26 has them exactly"),
];

/// A longer name of a call is cut, so that it leaves room for the functions.
const MAX_CALL_CHARS: usize = 28;

/// Writes what was measured and how completely, and then the first `limit` functions, or all.
pub fn write_top(
    profile: &Profile,
    screen: Screen,
    limit: Option<usize>,
    out: &mut dyn Write,
) -> io::Result<()> {
    Headline::of(profile).write(screen, out)?;
    write_caveats(profile, screen, out)?;
    let all = profile.total();
    if all == 0 {
        return Ok(());
    }
    let functions =
        Analysis::new(profile, None, &StackFilter::default()).functions(&Ranking::new(usize::MAX));
    let functions = functions.functions;
    let (shown, rest) = functions.split_at(limit.unwrap_or(usize::MAX).min(functions.len()));
    let has_waits = functions.iter().any(|row| row.wait.is_some());
    let has_calls = has_waits && shown.iter().any(|row| row.waits_in.is_some());
    if has_waits {
        screen.write_prose(out, &classes(profile))?;
    }

    let unit = &profile.profile_type().unit;
    let share = |value: u128| format!("{:.2}%", value as f64 * 100.0 / all as f64);
    // Scripts count the columns of a pipe or a file.
    let reading = profile.reading();
    let cost = |value| costs::cell(&reading, profile.profile_type(), value);
    let has_costs = screen.width.is_some() && cost(all).is_some();
    let mut table = Table::new(columns(screen, has_costs, has_waits, has_calls));
    for row in shown {
        let figures = [row.own, row.total].map(|value| [quantity(value, unit), share(value)]);
        let mut cells = figures.concat();
        cells.extend(cost(row.own).filter(|_| has_costs));
        cells.extend(has_waits.then(|| row.wait.unwrap_or("-").to_owned()));
        cells.extend(has_calls.then(|| short_call(row.waits_in.as_deref().unwrap_or("-"))));
        cells.push(row.label.clone());
        table.row(cells);
    }
    writeln!(out)?;
    table.write(screen, out)?;
    // A program that reads the rows has asked for the limit itself.
    if !rest.is_empty() && screen.width.is_some() {
        let left_out = share(rest.iter().fold(0, |sum, row| row.own.saturating_add(sum)));
        let (more, count) = (rest.len(), functions.len());
        let mut text = format!("and {more} more, with {left_out} of SELF");
        if !screen.is_assistant {
            text += &format!(" (--limit {count}, or a pipe, gives all)");
        }
        screen.write_styled(out, style::FAINT, &text)?;
    }
    let prices = Vec::from_iter(reading.price.iter().filter(|_| has_costs));
    costs::write_basis("MONTH is an estimate for SELF", &prices, screen, out)
}

fn columns(screen: Screen, has_costs: bool, has_waits: bool, has_calls: bool) -> Vec<Column> {
    // In files the figures keep their places, so that two can be compared by line.
    let figure = |heading, width| {
        let column = Column::right(heading);
        if screen.width.is_some() { column } else { column.padded_to(width) }
    };
    let mut columns = vec![
        figure("SELF", 10),
        figure("SELF%", 7).style(style::FIGURE),
        figure("TOTAL", 10).optional(1),
        figure("TOTAL%", 7).optional(2),
    ];
    columns.extend(has_costs.then(|| Column::right("MONTH").optional(3)));
    columns.extend(has_waits.then(|| Column::left("WAIT").style(style::WARNING)));
    columns.extend(has_calls.then(|| Column::left("IN").shorten(Shorten::Function, 14)));
    columns.push(Column::left("FUNCTION").shorten(Shorten::Function, 26));
    columns
}

/// Writes how complete and how exact the profile is.
fn write_caveats(profile: &Profile, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    if let Some(shares) = shares(profile) {
        screen.write_prose(out, &shares)?;
    }
    if let Some(reason) = profile.shares().reason {
        let text = format!("{}: {} ({})", reason.name, reason.cause, reason.remedy);
        screen.write_styled(out, style::WARNING, &text)?;
        if !reason.files.is_empty() {
            screen.write_prose(out, &format!("mostly in {}", reason.files.join(", ")))?;
        }
    }
    for (kind, functions, remedy) in APPROXIMATE {
        let is_approximate = |sample: &Sample| {
            let leaf = profile.stacks().leaf(sample.stack);
            // A file may not say that a frame is Java's.
            leaf.is_approximate() && (leaf.kind == FrameKind::Js) == (kind == FrameKind::Js)
        };
        let approximate: u128 =
            profile.samples().filter(is_approximate).map(|sample| sample.value).sum();
        if approximate > 0 {
            let share = percent(Some(approximate as f64 / profile.total() as f64));
            let text = format!(
                "{share} is in inlined {functions}, whose shares are approximate ({remedy})"
            );
            screen.write_prose(out, &text)?;
        }
    }
    Ok(())
}

fn short_call(call: &str) -> String {
    Shorten::End.apply(&printable(call), MAX_CALL_CHARS)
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

/// What was measured, how much of it, and when. Each part but the first may be empty.
pub(super) struct Headline {
    amount: String,
    range: String,
    pace: String,
    omissions: String,
}

impl Headline {
    fn of(profile: &Profile) -> Self {
        let samples = profile.samples().map(|sample| u128::from(sample.count)).sum();
        Self::new(profile.profile_type(), profile.total(), samples, &profile.reading())
    }

    /// `samples` is 0 if their number is not known.
    pub(super) fn new(
        profile_type: &ProfileType,
        total: u128,
        samples: u128,
        reading: &Reading,
    ) -> Self {
        let ProfileType { name, unit } = profile_type;
        let mut amount = format!("{}: {}", printable(name), quantity(total, unit));
        if !["nanoseconds", "bytes", "count"].contains(&&**unit) {
            amount += &format!(" {}", printable(unit));
        }
        if samples > 0 && unit != "count" {
            amount += &format!(" in {samples} sample{}", if samples == 1 { "" } else { "s" });
        }
        let range =
            reading.range.map(|TimeRange { from, to }| format!(", from {from:.0} to {to:.0}"));
        let pace = pace(profile_type, total, reading).map(|pace| format!(" ({pace})"));
        let mut omissions = String::new();
        if reading.is_own_code {
            omissions += ", by own code";
        }
        if reading.skips_warm_up {
            omissions += ", not counting warm-up";
        }
        if reading.is_partial {
            omissions += ", without stored data that is damaged";
        }
        Self { amount, range: range.unwrap_or_default(), pace: pace.unwrap_or_default(), omissions }
    }

    fn line(&self) -> String {
        [&*self.amount, &self.range, &self.pace, &self.omissions].concat()
    }

    /// In a window that is too narrow for one line, the range takes another.
    pub(super) fn write(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let line = self.line();
        let is_too_wide = screen.width.is_some_and(|width| line.chars().count() > width);
        let Some(range) = self.range.strip_prefix(", ").filter(|_| is_too_wide) else {
            return screen.write_styled(out, style::STRONG, &line);
        };
        screen.write_styled(
            out,
            style::STRONG,
            &[&*self.amount, &self.pace, &self.omissions].concat(),
        )?;
        screen.write_prose(out, range)
    }
}

pub(super) fn headline(profile: &Profile) -> String {
    Headline::of(profile).line()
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
