//! Builds a file's unwind table: from `.eh_frame`, from Go's own table, and for code that has
//! neither, from its instructions.

mod arm64;
mod eh_frame;
mod gaps;
mod go;
mod roots;
mod rows;
#[cfg(test)]
mod tests;
mod x86;

use std::ops::Range;

use gimli::UnwindContext;
use pilotlight_agent_ebpf::unwind::Rule;

use self::gaps::Gaps;
use self::rows::Rows;
use super::elf::{self, CallFrames, Elf};

/// The largest table, in bytes. Chromium's takes 15 MiB.
pub(crate) const MAX_TABLE_BYTES: usize = 64 << 20;

/// Says whether some code that no table describes is known to have frame pointers.
type KeepsFramePointers = fn(&Elf<'_>, &Range<u64>) -> bool;

/// A function, and what describes it.
struct Span {
    start: u64,
    bytes: u32,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    EhFrame { offset: u32 },
    Go { index: u32 },
}

/// A table with one rule for all of a file.
pub(crate) fn uniform(rule: Rule) -> Vec<u64> {
    vec![0, 0, rule.pack()]
}

/// The table of `elf`, or `None` if it would be over the limits.
pub(crate) fn build(elf: &Elf<'_>, keeps_frame_pointers: KeepsFramePointers) -> Option<Vec<u64>> {
    let frames = elf.call_frames();
    let go = elf::go::TableAddresses::find(elf).and_then(|addresses| addresses.table(elf));
    let mut spans = frames.as_ref().map(eh_frame_spans).unwrap_or_default();
    // C code that Go's linker listed has no stack offsets.
    let go_functions = go.iter().flat_map(elf::go::Table::functions);
    spans.extend(go_functions.filter_map(|(index, function)| {
        function.stack_offsets().next()?;
        let bytes = function.end.checked_sub(function.entry)?.try_into().ok()?;
        Some(Span { start: function.entry, bytes, source: Source::Go { index } })
    }));
    // They are nearly in order, which this sort makes use of.
    spans.sort_by_key(|span| span.start);

    let mut rows = Rows::new(roots::find(elf));
    let mut gaps = Gaps::new(elf, keeps_frame_pointers);
    let mut context = UnwindContext::new();
    for segment in elf.segments.iter().filter(|segment| segment.executable) {
        let Range { start: mut covered, end } = segment.addresses();
        rows.enter(segment);
        let first = spans.partition_point(|span| span.start < covered);
        for span in spans[first..].iter().take_while(|span| span.start < end) {
            if span.start < covered {
                continue;
            }
            gaps.fill(covered..span.start, &mut rows);
            rows.push(span.start, Rule::Unknown);
            covered = span.start.saturating_add(span.bytes.into()).min(end);
            let mut says_nothing = true;
            let push = |address: u64, rule: Rule| {
                if address < covered {
                    says_nothing &= rule == gaps::on_entry(elf.arch);
                    rows.push(address, rule);
                }
            };
            match (span.source, &frames, &go) {
                (Source::EhFrame { offset }, Some(frames), _) => {
                    eh_frame::rules(elf.arch, frames, offset, &mut context, push);
                    if says_nothing {
                        gaps.check(span.start..covered, &mut rows);
                    }
                }
                (Source::Go { index }, _, Some(go)) => go::rules(elf, &go.function(index)?, push),
                _ => {}
            }
        }
        gaps.fill(covered..end, &mut rows);
        rows.push(end, Rule::Unknown);
    }
    drop(spans);
    rows.finish()
}

fn eh_frame_spans(frames: &CallFrames<'_>) -> Vec<Span> {
    let span = |(offset, Range { start, end }): (usize, Range<u64>)| {
        let bytes = end.checked_sub(start)?.try_into().ok().filter(|&bytes| bytes > 0)?;
        Some(Span { start, bytes, source: Source::EhFrame { offset: offset.try_into().ok()? } })
    };
    frames.functions().filter_map(span).collect()
}
