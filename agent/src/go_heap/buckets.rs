//! Walks the list of a Go process's profiling buckets, as `src/runtime/mprof.go` lays them out.
//!
//! ```text
//! next in hash | next in list | type | hash | object size | depth | addresses… | published | 3 pending
//! ```
//!
//! Each of the last four is allocations, frees, bytes allocated and bytes freed. The published one is
//! as of the last collection, and so holds no garbage.

use pilotlight_agent_ebpf::maps::Mapping;
use pilotlight_agent_ebpf::record::RawFrame;
use pilotlight_profile::reasons::{HEAP_PROFILER_OFF, Reason, TOO_LARGE, UNREADABLE_HEAP};

use super::program::Variables;
use crate::runtimes::Memory;
use crate::stack::HeapOutcome;

const MEMORY_PROFILE: u64 = 1;
const MAX_BUCKETS: usize = 500_000;
/// Of the stacks that hold memory, together.
const MAX_FRAMES: usize = 500_000;
/// The most that `GODEBUG=profstackdepth` allows.
const MAX_DEPTH: u64 = 1024;

/// A bucket's counts of sampled objects.
struct Bucket {
    stack: u64,
    depth: usize,
    object_bytes: u64,
    objects: u64,
}

/// `code` is the mapping of the program's code.
pub(super) fn read(
    variables: Variables,
    code: &Mapping,
    memory: &Memory,
) -> HeapOutcome<Vec<RawFrame>> {
    let base = code.start.wrapping_sub(code.file_offset.into());
    let word =
        |offset: u64| memory.get::<u64>(base.wrapping_add(offset), 0).ok_or(&UNREADABLE_HEAP);
    let rate = word(variables.rate)?.cast_signed();
    if rate <= 0 {
        return Err(&HEAP_PROFILER_OFF);
    }
    let buckets = holding(word(variables.first_bucket)?, memory)?;
    if buckets.iter().map(|bucket| bucket.depth).sum::<usize>() > MAX_FRAMES {
        return Err(&TOO_LARGE);
    }
    let row = |Bucket { stack, depth, object_bytes, objects }| {
        let words = memory.bytes(stack, 0, 8 * depth).ok_or(&UNREADABLE_HEAP)?;
        // Each points after a call.
        let calls =
            words.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word).wrapping_sub(1));
        let frame = |at| if code.contains(at) { RawFrame::user(code, at) } else { RawFrame(0) };
        let objects = objects as f64 / chance(object_bytes, rate);
        Ok((calls.map(frame).collect(), objects as u64, (objects * object_bytes as f64) as u64))
    };
    buckets.into_iter().map(row).collect()
}

/// The buckets that have objects in use.
fn holding(mut next: u64, memory: &Memory) -> Result<Vec<Bucket>, &'static Reason> {
    let (mut holding, mut has_collected) = (Vec::new(), false);
    for _ in 0..MAX_BUCKETS {
        if next == 0 {
            return Ok(holding);
        }
        let header: [u64; 6] = memory.get(next, 0).ok_or(&UNREADABLE_HEAP)?;
        let [_, following, kind, _, object_bytes, depth] = header;
        if kind != MEMORY_PROFILE || depth > MAX_DEPTH {
            return Err(&UNREADABLE_HEAP);
        }
        let stack = next.wrapping_add(size_of_val(&header) as u64);
        let records: [[u64; 4]; 4] = memory.get(stack, 8 * depth as u32).ok_or(&UNREADABLE_HEAP)?;
        // Until the first collection nothing is published, and Go's own profile has all that is pending.
        if !has_collected && records[0][0] > 0 {
            has_collected = true;
            holding.clear();
        }
        let counted = if has_collected { &records[..1] } else { &records[..] };
        let sum =
            |column: usize| counted.iter().fold(0, |sum: u64, it| sum.wrapping_add(it[column]));
        let objects = sum(0).saturating_sub(sum(1));
        if objects > 0 && object_bytes > 0 {
            holding.push(Bucket { stack, depth: depth as usize, object_bytes, objects });
        }
        next = following;
    }
    Err(&TOO_LARGE)
}

/// The probability that Go samples an object, when it takes one in every `rate` bytes on average.
fn chance(object_bytes: u64, rate: i64) -> f64 {
    if rate == 1 { 1.0 } else { -(-(object_bytes as f64) / rate as f64).exp_m1() }
}
