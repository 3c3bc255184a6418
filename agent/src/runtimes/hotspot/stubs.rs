//! HotSpot's hand-written routines, such as its ciphers, digests and array copies. They keep frames in
//! ways of their own, so they are made into images, whose instructions are read.

use std::ops::Range;

use pilotlight_agent_ebpf::runtimes::hotspot::Settings;

use crate::binary::Image;
use crate::runtimes::{Memory, image};

const MODULE: &str = "[JVM stubs]";
const MAX_STUBS: usize = 2048;
const MAX_IMAGES: usize = 16;
const MAX_NAME_BYTES: u32 = 100;
/// Parts of the names of stubs that enter or leave Java's frames, which HotSpot's unwinder walks.
const TRANSITIONS: [&str; 5] = ["call_stub", "exception", "cont ", "cont_", "upcall"];

/// The images of the stubs in a list of `StubCodeDesc`, from `first` up to `known`. The newest is first.
/// It gives `None` while one of them is being generated.
pub(super) fn images(
    first: u64,
    known: u64,
    settings: &Settings,
    memory: &Memory,
) -> Option<Vec<Image>> {
    let mut stubs = Vec::<(Range<u64>, String)>::new();
    let mut at = first;
    for _ in 0..MAX_STUBS {
        if at == known || at == 0 {
            break;
        }
        // The first fields of `StubCodeDesc`, in HotSpot's `runtime/stubCodeGenerator.hpp`.
        let [next, group, name, start, end] = memory.get::<[u64; 5]>(at, 0)?;
        if end < start {
            return None;
        }
        if start < end && memory.c_string(group, MAX_NAME_BYTES)? == "StubRoutines" {
            stubs.push((start..end, memory.c_string(name, MAX_NAME_BYTES)?));
        }
        at = next;
    }
    stubs.sort_by_key(|(code, _)| code.start);

    let is_transition =
        |(_, name): &(_, String)| TRANSITIONS.iter().any(|part| name.to_lowercase().contains(part));
    let blob = |code: &Range<u64>| settings.find_blob(code.start, memory);
    let runs =
        stubs.split(is_transition).flat_map(|run| run.chunk_by(|a, b| blob(&a.0) == blob(&b.0)));
    let image = |run: &[(Range<u64>, String)]| {
        let start = run.first()?.0.start;
        let end = run.iter().map(|(code, _)| code.end).max()?;
        image::write(MODULE, start, &memory.bytes(start, 0, (end - start) as usize)?, run).ok()
    };
    Some(runs.filter_map(image).take(MAX_IMAGES).collect())
}
