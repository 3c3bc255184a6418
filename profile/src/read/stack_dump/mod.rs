//! Stacks as bcc's tools and bpftrace print them: a frame on each line, from the leaf up.

pub(super) mod bcc;
pub(super) mod bpftrace;

use super::{Result, stack_of};
use crate::{Frame, StackId, Stacks};

/// The stack of `roots`, from the outermost, and under them `lines`, which start at the leaf.
fn intern<'a>(
    stacks: &mut Stacks,
    roots: &[&'a str],
    lines: impl DoubleEndedIterator<Item = (&'a str, usize)>,
) -> Result<StackId> {
    let roots = roots.iter().copied().map(Frame::process);
    stack_of(stacks, roots.chain(lines.rev().map(|(line, _)| frame(line))))
}

/// `[address] function[+offset] [(module)]`
fn frame(line: &str) -> Frame<'_> {
    let is_hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).is_ok();
    let is_address = |word: &str| is_hex(word) && word.contains(|c: char| c.is_ascii_digit());
    let line = match line.split_once(char::is_whitespace) {
        Some((address, rest)) if address.len() >= 6 && is_address(address) => rest.trim_start(),
        _ => line,
    };
    let (place, module) = match line.strip_suffix(')').and_then(|bare| bare.rsplit_once(" (")) {
        Some((place, module)) if module.starts_with(['/', '[']) => (place.trim_end(), module),
        _ => (line, ""),
    };
    let function = match place.rsplit_once('+') {
        Some((name, offset)) if is_address(offset) => name,
        _ => place,
    };
    Frame { function, module, ..Frame::default() }
}
