//! A judgement as a comment for a pull request.

use std::io::{self, Write};

use pilotlight_profile::text::printable;
use pilotlight_report::diff::{self, Judgement};

pub(super) fn write(judged: &Judgement, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "**{}** in {}", judged.verdict.replace('_', " "), code(&diff::extent(judged)))?;
    let (heading, rows) = (diff::heading(judged), diff::rows(judged));
    if !rows.is_empty() {
        let numbers = heading.len() - 2;
        writeln!(out, "\n| {} |\n|{}---|---|", heading.join(" | "), "--:|".repeat(numbers))?;
        for mut row in rows {
            for name in row[numbers..].iter_mut().filter(|name| !name.is_empty()) {
                *name = code(name).replace('|', "\\|");
            }
            writeln!(out, "| {} |", row.join(" | "))?;
        }
    }
    judged.notes.iter().try_for_each(|note| writeln!(out, "\nNote: {}", code(note)))
}

/// In a code span a name can be no link, mention or markup.
fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{pad}{}{pad}{fence}", printable(text))
}
