//! Text for a person's terminal: tables that fit the window, wrapped prose, and colour.
//!
//! Whatever is written through this module is made [`printable`] first. For a pipe or a file,
//! [`Screen::PLAIN`] cuts nothing, wraps nothing and writes no escape code.

mod shorten;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

pub use anstyle::Style;
use pilotlight_profile::text::printable;
use unicode_width::UnicodeWidthStr;

pub use self::shorten::Shorten;
pub use self::table::{Cell, Column, Table};

/// The few styles that all commands share. They use the terminal's own palette, so they can be read
/// on a light background and on a dark one.
pub mod style {
    use anstyle::{AnsiColor, Style};

    pub const PLAIN: Style = Style::new();
    pub const STRONG: Style = Style::new().bold();
    pub const FAINT: Style = Style::new().dimmed();
    /// The figure that a table is sorted by.
    pub const FIGURE: Style = AnsiColor::Cyan.on_default();
    pub const GOOD: Style = AnsiColor::Green.on_default();
    pub const WARNING: Style = AnsiColor::Yellow.on_default();
    pub const BAD: Style = AnsiColor::Red.on_default().bold();
}

/// What the destination of some text can show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Screen {
    /// In columns. `None` is a pipe or a file, whose lines may have any length.
    pub width: Option<usize>,
    pub colour: bool,
    /// Whether its reader is an MCP client, which has no flags to pass.
    pub is_assistant: bool,
}

impl Screen {
    /// For pipes and files.
    pub const PLAIN: Self = Self { width: None, colour: false, is_assistant: false };

    /// The text in a style, if there is colour.
    pub fn paint(self, style: Style, text: &str) -> String {
        let text = printable(text);
        match self.colour && !text.is_empty() {
            true => format!("{style}{text}{style:#}"),
            false => text.into_owned(),
        }
    }

    /// Writes a paragraph, wrapped between words.
    pub fn write_prose(self, out: &mut dyn Write, text: &str) -> io::Result<()> {
        self.write_styled(out, style::PLAIN, text)
    }

    /// The same, all in one style.
    pub fn write_styled(self, out: &mut dyn Write, style: Style, text: &str) -> io::Result<()> {
        let text = printable(text);
        let lines = wrap(&text, self.width.unwrap_or(usize::MAX));
        lines.iter().try_for_each(|line| writeln!(out, "{}", self.paint(style, line)))
    }

    /// Writes a paragraph that hangs from a label, such as `note: ` or `- `. The style is the label's.
    pub fn write_labelled(
        self,
        out: &mut dyn Write,
        style: Style,
        label: &str,
        text: &str,
    ) -> io::Result<()> {
        let indent = label.width();
        let text = printable(text);
        let lines = wrap(&text, self.width.unwrap_or(usize::MAX).saturating_sub(indent));
        let paragraph = lines.join(&format!("\n{:indent$}", ""));
        // One write, so that no other thread's line comes between its parts.
        out.write_all(format!("{}{paragraph}\n", self.paint(style, label)).as_bytes())
    }
}

/// Breaks text at spaces into at least one line. A word that is longer than `width` stays whole,
/// since it may be a URL or a path that is to be copied.
fn wrap(text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut start = 0;
    let mut end = 0;
    let mut used = 0;
    for word in text.split_inclusive(' ') {
        let needed = word.trim_end_matches(' ').width();
        if used > 0 && needed > 0 && used + needed > width {
            lines.push(text[start..end].trim_end_matches(' '));
            start = end;
            used = 0;
        }
        end += word.len();
        used += word.width();
    }
    lines.push(&text[start..]);
    lines
}
