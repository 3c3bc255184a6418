//! Reads collapsed stacks, also called folded: `root;caller;leaf 42`.

use std::borrow::Cow;

use crate::limits::{MAX_DEPTH, MAX_ROWS};
use crate::{Block, Frame, FrameKind, Labels, ProfileType, Sample, Series, Slice, StackId, Stacks};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CollapsedError {
    #[error("no line is a stack followed by a space and a count, as in `main;work 42`")]
    NoStacks,
    #[error("line {line} is over the limit of {limit} {what}")]
    Limit { line: usize, what: &'static str, limit: usize },
}

#[derive(Debug)]
pub struct Collapsed {
    /// One slice, without labels or times.
    pub block: Block,
    /// How many lines were neither stacks, comments nor blank.
    pub skipped_lines: usize,
}

/// Each line's number is a count of samples worth `period` each, or with a period of 0, a value.
pub fn read(
    bytes: &[u8],
    profile_type: ProfileType,
    period: u64,
) -> Result<Collapsed, CollapsedError> {
    let (mut stacks, mut samples, mut skipped_lines) = (Stacks::default(), Vec::new(), 0);
    for (text, line) in decode(bytes).lines().map(str::trim).zip(1..) {
        if text.is_empty() || text.starts_with("# ") {
            continue;
        }
        let parts = text.rsplit_once([' ', '\t']);
        let Some((names, number)) = parts.and_then(|(a, b)| Some((a, b.parse::<u64>().ok()?)))
        else {
            skipped_lines += usize::from(!text.starts_with('#'));
            continue;
        };
        let mut stack = StackId::ROOT;
        for (depth, name) in names.trim_end().split(';').enumerate() {
            let rows = stacks.stack_count().max(samples.len());
            for (amount, limit, what) in [(depth, MAX_DEPTH, "frames"), (rows, MAX_ROWS, "stacks")]
            {
                if amount >= limit {
                    return Err(CollapsedError::Limit { line, what, limit });
                }
            }
            let frame = stacks.frame(&frame_named(name));
            stack = stacks.push(stack, frame);
        }
        samples.push(match period {
            0 => Sample::new(stack, 0, number.into()),
            _ => Sample::new(stack, number, u128::from(number) * u128::from(period)),
        });
    }
    if samples.is_empty() {
        return Err(CollapsedError::NoStacks);
    }
    let series = Series { profile_type, labels: Labels::new() };
    let (start, end, completeness) = Default::default();
    let slice = Slice { series, start, end, period, completeness, samples };
    Ok(Collapsed { block: Block { stacks, slices: vec![slice] }, skipped_lines })
}

/// UTF-8, or the UTF-16 with a byte order mark that PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = rest.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units).map(|c| c.unwrap_or('\u{fffd}')).collect()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest),
    }
}

/// FlameGraph's scripts and async-profiler mark a frame's kind with a suffix.
fn frame_named(name: &str) -> Frame<'_> {
    let (function, kind) = match name.rsplit_once("_[") {
        Some((function, "k]")) => (function, FrameKind::Kernel),
        Some((function, "j]" | "i]" | "0]" | "1]")) => (function, FrameKind::Jvm),
        _ => (name, FrameKind::Unknown),
    };
    Frame { function, kind, ..Frame::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stacks_in(bytes: &[u8]) -> (Vec<(String, u128)>, usize) {
        let Collapsed { block, skipped_lines } = read(bytes, ProfileType::cpu(), 10).unwrap();
        let named = block.slices[0].samples.iter().map(|sample| {
            let frames = block.stacks.walk(sample.stack).map(|id| block.stacks.get(id).function);
            (frames.collect::<Vec<_>>().join("<"), sample.value)
        });
        (named.collect(), skipped_lines)
    }

    /// Line endings, byte order marks, UTF-16, comments and spacing change nothing.
    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let clean = stacks_in(b"main;do work_[j];read_[k] 3\nmain 1\n");
        assert_eq!(clean, (vec![("read<do work<main".into(), 30), ("main".into(), 10)], 0));
        let saved = "\u{feff}# run 2\r\n\r\n main;do work_[j];read_[k]  3 \r\nmain\t1";
        assert_eq!(stacks_in(saved.as_bytes()), clean);
        let wide: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(stacks_in(&wide), clean);
    }

    /// Other lines are counted, and a file with no stack or an endless one is refused.
    #[test]
    fn bad_lines_are_reported() {
        assert_eq!(stacks_in(b"Profiling started\nmain -1\nmain 2").1, 2);
        let error = |text: &str| read(text.as_bytes(), ProfileType::cpu(), 1).unwrap_err();
        assert_eq!(error("<html>"), CollapsedError::NoStacks);
        let deep = format!("a 1\n{} 1", "f;".repeat(MAX_DEPTH));
        assert_eq!(error(&deep).to_string(), "line 2 is over the limit of 32768 frames");
    }
}
