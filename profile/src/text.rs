//! Names come from profiled programs. Here they are made safe to put on a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Whether a terminal would act on the character, or XML refuse it.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// The text on one line, with control characters spelled out like `\n` and `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Writes compact JSON in which every control character is an escape.
pub fn write_json(writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(writer, Escaping))?)
}

/// A share of 0 to 1 as a percentage that says 100% only when nothing is missing, or `-`.
pub fn percent(share: Option<f64>) -> String {
    match share {
        None => "-".into(),
        Some(1.0) => "100%".into(),
        Some(share) => format!("{:.1}%", (share * 100.0).min(99.9)),
    }
}

/// Bytes to three digits, as the web page writes them: `512 B`, `1.5 MiB` or `256 MiB`.
pub fn size(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    let amount = bytes as f64 / 1024_f64.powi(power as i32);
    let scale = [(10.0, 100.0), (100.0, 10.0)].into_iter().find(|&(below, _)| amount < below);
    let scale = scale.map_or(1.0, |(_, scale)| scale);
    format!("{} {}", (amount * scale).round() / scale, UNITS[power])
}

/// JSON itself demands escapes only below U+0020.
struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (offset, c) in text.char_indices().filter(|&(_, c)| is_unprintable(c)) {
            write!(out, "{}\\u{:04x}", &text[written..offset], u32::from(c))?;
            written = offset + c.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }
}
