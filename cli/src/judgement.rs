//! A judgement on a terminal, for `diff` and `regressions`.

use std::io::{self, Write};

use pilotlight_report::diff::{self, Judgement, Verdict};
use pilotlight_report::terminal::{Column, Screen, Shorten, Style, Table, style};

/// About what the figures of a row take, and the words around the function in a verdict.
const BESIDE_FUNCTION: usize = 46;
const LEAST_FUNCTION_WIDTH: usize = 24;

/// The verdict, a row for each change, and what they rest on.
pub(crate) fn write(judged: &Judgement, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    screen.write_styled(out, style_of(judged), &describe(judged, screen))?;
    screen.write_prose(out, &diff::extent(judged))?;
    write_changes(judged, screen, out)
}

/// The verdict in words.
pub(crate) fn describe(judged: &Judgement, screen: Screen) -> String {
    diff::describe(&with_short_names(judged, screen))
}

pub(crate) fn style_of(judged: &Judgement) -> Style {
    match Verdict::of(judged) {
        Some(Verdict::Regression) => style::BAD,
        Some(Verdict::Improvement) => style::GOOD,
        Some(Verdict::TooLittleData) => style::WARNING,
        _ => style::PLAIN,
    }
}

pub(crate) fn write_changes(
    judged: &Judgement,
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    if !judged.changes.is_empty() {
        let column = |name: &str| match name {
            "points" => Column::right(name.to_uppercase()).style(style::FIGURE),
            "function" => Column::left(name.to_uppercase()).wrap(function_width(screen)),
            "called from" => Column::left(name.to_uppercase()).wrap(48).or_below(),
            _ => Column::right(name.to_uppercase()),
        };
        let mut table = Table::new(diff::heading(judged).into_iter().map(column));
        diff::rows(&with_short_names(judged, screen)).into_iter().for_each(|row| table.row(row));
        writeln!(out)?;
        table.write(screen, out)?;
    }
    judged
        .notes
        .iter()
        .try_for_each(|note| screen.write_labelled(out, style::WARNING, "note: ", note))
}

fn function_width(screen: Screen) -> usize {
    screen.width.unwrap_or(usize::MAX).saturating_sub(BESIDE_FUNCTION).max(LEAST_FUNCTION_WIDTH)
}

/// Names are shortened before they are put into sentences, so that no word of those is lost.
fn with_short_names(judged: &Judgement, screen: Screen) -> Judgement {
    let mut short = judged.clone();
    for change in &mut short.changes {
        for name in change.path.iter_mut().chain([&mut change.function]) {
            *name = Shorten::Function.apply(name, function_width(screen));
        }
    }
    short
}
