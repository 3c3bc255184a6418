//! What the readers of text share: lines, and the report of those that were skipped.

use super::{Contents, Kind, Limits, ReadError, Result, folded, perf_script};

/// Lines in which to look for a sample of `perf script`, past its warnings.
const FIRST_LINES: usize = 100;
const MAX_LISTED: usize = 20;

pub(super) fn read(bytes: &[u8], limits: Limits) -> Result<Contents> {
    let (text, _, replaced) = encoding_rs::UTF_8.decode(bytes);
    if text.trim().is_empty() {
        return Err(ReadError::Empty);
    }
    let (mut skipped, mut notes) = (Skipped::default(), Vec::new());
    let mut first = lines(&text).filter(|line| !line.0.is_empty()).take(FIRST_LINES);
    let (kind, block) = if first.any(|line| perf_script::starts_sample(line.0)) {
        (Kind::PerfScript, perf_script::read(&text, limits, &mut skipped)?)
    } else {
        (Kind::Folded, folded::read(&text, limits, &mut skipped, &mut notes)?)
    };
    notes.extend(skipped.note());
    if replaced {
        notes.push("some bytes are not UTF-8, and were replaced (save the file as UTF-8)".into());
    }
    Ok(Contents { kind, block, main_slice: 0, notes })
}

/// Trimmed lines with their numbers, but for comments.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let lines = text.split(if text.contains('\n') { '\n' } else { '\r' });
    // Files that were joined have a byte order mark inside.
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    lines.zip(1..).filter(|line| !line.0.starts_with('#'))
}

#[derive(Default)]
pub(super) struct Skipped {
    pub(super) count: usize,
    first: Vec<String>,
}

impl Skipped {
    pub(super) fn add(&mut self, line: usize) {
        self.count += 1;
        if self.first.len() < MAX_LISTED {
            self.first.push(line.to_string());
        }
    }

    fn note(&self) -> Option<String> {
        let (count, numbers) = (self.count, self.first.join(", "));
        let more = if count > MAX_LISTED { ", ..." } else { "" };
        match count {
            0 => None,
            1 => Some(format!("skipped 1 line that is not a sample: line {numbers}")),
            _ => Some(format!("skipped {count} lines that are not samples: lines {numbers}{more}")),
        }
    }
}
