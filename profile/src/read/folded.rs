//! Folded stacks: `root;caller;leaf 42`.

use super::text::{Skipped, lines};
use super::{Contents, Kind, Limits, ReadError, Result, stack_of};
use crate::{Block, Frame, FrameKind, ProfileType, Sample, Slice, Stacks};

/// Prose and code have lines that end in a number too. With more bad lines than this, and more
/// than good ones, the file is something else.
const FEW_LINES: usize = 4;

/// The number that ends a line.
#[derive(Clone, Copy)]
struct Count {
    nearest: u64,
    /// What `nearest` leaves out, from -0.5 to 0.5.
    remainder: f64,
}

pub(super) fn read(text: &str, limits: Limits, skipped: &mut Skipped) -> Result<Contents> {
    // A function's name can end in a number, but hardly on every line.
    let stacks_of_lines = || lines(text).filter_map(|line| split(line.0));
    let is_difference = stacks_of_lines().all(|(rest, _)| split(rest).is_some())
        && stacks_of_lines().nth(1).is_some();
    let (mut stacks, mut samples) = (Stacks::default(), Vec::new());
    let (mut remainders, mut sentences) = (Vec::new(), 0);
    for (line, number) in lines(text).filter(|line| !line.0.is_empty()) {
        let Some((mut names, count)) = split(line) else {
            skipped.add(number);
            continue;
        };
        if is_difference && let Some((rest, _)) = split(names) {
            names = rest;
        }
        sentences += usize::from(is_sentence(names));
        let names = names.split(';').map(str::trim).filter(|name| !name.is_empty());
        let stack = stack_of(&mut stacks, names.map(frame_named))?;
        if count.remainder != 0.0 {
            remainders.push((samples.len(), count.remainder));
        }
        samples.push(Sample::new(stack, count.nearest, count.nearest.into()));
        limits.check_stacks(&stacks, samples.len())?;
    }
    if samples.is_empty() || skipped.count > samples.len().max(FEW_LINES) {
        return Err(ReadError::Unknown("folded stacks have lines like `main;work 42`"));
    } else if sentences * 2 > samples.len() && !stacks_of_lines().any(|line| line.0.contains(';')) {
        return Err(ReadError::Unknown("it reads like a log, with sentences and no `;`"));
    }
    let slices = vec![Slice::timeless(ProfileType::named("samples"), 1, samples)];
    let mut contents = Contents::new(Kind::Folded, Block { stacks, slices });
    if is_difference {
        let note = "each line has two counts, as a difference does; the second is taken";
        contents.notes.push(note.into());
    }
    contents.set_remainders(remainders);
    Ok(contents)
}

/// What comes before the number that ends a line, and that number.
fn split(line: &str) -> Option<(&str, Count)> {
    let (rest, number) = line.rsplit_once(char::is_whitespace)?;
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let mut count = Count { nearest: whole.parse().ok()?, remainder: 0.0 };
    if !decimals.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    } else if !decimals.is_empty() {
        let fraction: f64 = number[whole.len()..].parse().ok()?;
        count.nearest = count.nearest.checked_add(fraction.round() as u64)?;
        count.remainder = fraction - fraction.round();
    }
    Some((rest.trim_end(), count))
}

/// A function's name has few words before its arguments or its file.
fn is_sentence(names: &str) -> bool {
    let name = names.split(['(', '<']).next().unwrap_or_default();
    name.split_whitespace().nth(2).is_some()
}

/// FlameGraph's scripts and async-profiler mark a frame's kind with a suffix. A Java method is one
/// function in every tier, so it loses the mark. The kernel's stays, as libc has the same names.
fn frame_named(name: &str) -> Frame<'_> {
    let (function, kind) = match name.as_bytes() {
        [.., b'_', b'[', b'k', b']'] => (name, FrameKind::Kernel),
        [method @ .., b'_', b'[', b'j' | b'i' | b'0' | b'1', b']'] => {
            (&name[..method.len()], FrameKind::Jvm)
        }
        _ => (name, FrameKind::Unknown),
    };
    Frame { function, kind, ..Frame::default() }
}
