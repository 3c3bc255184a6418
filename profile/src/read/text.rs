//! What the readers of text share: lines, and the report of those that were skipped.

use super::stack_dump::{bcc, bpftrace};
use super::{Contents, Kind, Limits, ReadError, Result, folded, json, perf_script};

/// Lines in which to look for the mark of a format: past warnings, and past bcc's first stack.
const FIRST_LINES: usize = 300;
const MAX_LISTED: usize = 20;

pub(super) fn read(bytes: &[u8], limits: Limits) -> Result<Contents> {
    let (text, _, replaced) = encoding_rs::UTF_8.decode(bytes);
    if text.trim().is_empty() {
        return Err(ReadError::Empty);
    }
    let mut skipped = Skipped::default();
    let first =
        || lines(&text).map(|line| line.0).filter(|line| !line.is_empty()).take(FIRST_LINES);
    let ends_bcc_stack =
        |(line, next): (&str, &str)| bcc::process_in(line).is_some() && next.parse::<u64>().is_ok();
    let opens_bpftrace_stack = |line: &str| {
        bpftrace::entry_in(line)
            .is_some_and(|(_, key)| key.is_empty() || key.ends_with(',') || key.contains("]:"))
    };
    let mut contents = if json::starts_object(&text) {
        json::read(&text, limits)?
    } else if first().any(perf_script::starts_sample) {
        Contents::new(Kind::PerfScript, perf_script::read(&text, limits, &mut skipped)?)
    } else if first().any(opens_bpftrace_stack) {
        Contents::new(Kind::StackDump, bpftrace::read(&text, limits, &mut skipped)?)
    } else if first().zip(first().skip(1)).any(ends_bcc_stack) {
        Contents::new(Kind::StackDump, bcc::read(&text, limits, &mut skipped)?)
    } else {
        // Either tool can print folded stacks under its banner, so the banner alone decides last.
        match folded::read(&text, limits, &mut skipped) {
            Err(ReadError::Unknown(_)) if first().any(bcc::is_banner) => return Err(bcc::EMPTY),
            Err(ReadError::Unknown(_)) if first().any(bpftrace::is_banner) => {
                return Err(bpftrace::EMPTY);
            }
            contents => contents?,
        }
    };
    if contents.kind == Kind::StackDump && text.ends_with(|c: char| c.is_ascii_digit()) {
        contents.notes.push("its last line has no end, so that count may be cut short".into());
    }
    contents.notes.extend(skipped.note());
    if replaced {
        let note = "some bytes are not UTF-8, and were replaced (save the file as UTF-8)";
        contents.notes.push(note.into());
    }
    Ok(contents)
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
