//! A judgement on a terminal, for `diff` and `regressions`.

use std::io::{self, Write};

use pilotlight_profile::text::printable;
use pilotlight_report::diff::{self, Judgement};

use crate::output;

/// The verdict, a row for each change, and what they rest on.
pub(crate) fn write(judged: &Judgement, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", printable(&diff::describe(judged)))?;
    writeln!(out, "{}", printable(&diff::extent(judged)))?;
    write_changes(judged, out)
}

pub(crate) fn write_changes(judged: &Judgement, out: &mut dyn Write) -> io::Result<()> {
    if !judged.changes.is_empty() {
        let heading: Vec<_> =
            diff::heading(judged).iter().map(|name| name.to_uppercase()).collect();
        let numbers = 0..heading.len() - 2;
        writeln!(out)?;
        output::write_table(&[vec![heading], diff::rows(judged)].concat(), numbers, out)?;
    }
    judged.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))
}
