//! Folded stacks: `root;caller;leaf 42`.

use super::text::{Skipped, lines};
use super::{Limits, ReadError, Result, check_depth, timeless};
use crate::{Block, Frame, FrameKind, ProfileType, Sample, StackId, Stacks};

/// Prose and code have lines that end in a number too. With more bad lines than this, and more
/// than good ones, the file is something else.
const FEW_LINES: usize = 4;

pub(super) fn read(
    text: &str,
    limits: Limits,
    skipped: &mut Skipped,
    notes: &mut Vec<String>,
) -> Result<Block> {
    // A function's name can end in a number, but hardly on every line.
    let stacks_of_lines = || lines(text).filter_map(|line| split(line.0));
    let is_difference = stacks_of_lines().all(|(rest, _)| split(rest).is_some())
        && stacks_of_lines().nth(1).is_some();
    let (mut stacks, mut samples) = (Stacks::default(), Vec::new());
    for (line, number) in lines(text).filter(|line| !line.0.is_empty()) {
        let Some((mut names, count)) = split(line) else {
            skipped.add(number);
            continue;
        };
        if is_difference && let Some((rest, _)) = split(names) {
            names = rest;
        }
        let mut stack = StackId::ROOT;
        for (name, depth) in names.split(';').map(str::trim).filter(|it| !it.is_empty()).zip(1..) {
            check_depth(depth)?;
            let frame = stacks.frame(&frame_named(name));
            stack = stacks.push(stack, frame);
        }
        samples.push(Sample::new(stack, count, count.into()));
        limits.check_rows(stacks.stack_count().max(samples.len()), "stacks")?;
    }
    if samples.is_empty() || skipped.count > samples.len().max(FEW_LINES) {
        return Err(ReadError::Unknown("folded stacks have lines like `main;work 42`"));
    }
    if is_difference {
        notes.push("each line has two counts, as a difference does; the second is taken".into());
    }
    Ok(Block { stacks, slices: vec![timeless(ProfileType::named("samples"), 1, samples)] })
}

/// What comes before the number that ends a line, and that number.
fn split(line: &str) -> Option<(&str, u64)> {
    let (rest, number) = line.rsplit_once(char::is_whitespace)?;
    Some((rest.trim_end(), number.parse().ok()?))
}

/// FlameGraph's scripts and async-profiler mark a frame's kind with a suffix.
fn frame_named(function: &str) -> Frame<'_> {
    let kind = match function.as_bytes() {
        [.., b'_', b'[', b'k', b']'] => FrameKind::Kernel,
        [.., b'_', b'[', b'j' | b'i' | b'0' | b'1', b']'] => FrameKind::Jvm,
        _ => FrameKind::Unknown,
    };
    Frame { function, kind, ..Frame::default() }
}
