//! Copies a sample's labels from its process. The agent could not: they may be gone a moment later.

mod ddtrace;
mod go;
mod pairs;
mod thread_context;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use pilotlight_agent_ebpf::labels::LabelSource;

pub use self::pairs::Pairs;
use crate::maps::LABEL_SOURCES;
use crate::memory::UserMemory;
use crate::scratch::Scratch;

/// The labels of the sample in the making, and room for what is read on the way to them.
#[repr(C)]
pub struct Labels {
    pub pairs: Pairs,
    go: go::Strings,
    attributes: thread_context::Attributes,
    search: ddtrace::Search,
}

/// Has the walk end in the stage that reads the process's labels, if it has any.
#[inline(always)]
pub fn begin(scratch: &mut Scratch) {
    if let Some(source) = source_of(scratch) {
        scratch.last_stage = source.stage as u32;
    }
}

#[inline(always)]
pub fn of_goroutine(scratch: &mut Scratch) {
    let Some(source) = source_of(scratch) else { return };
    let memory = UserMemory::of(scratch);
    let Labels { pairs, go, .. } = &mut scratch.labels;
    go.take(&source.go, &scratch.header.general, memory, pairs);
    pairs.add_hashes_to(&mut scratch.header);
}

#[inline(always)]
pub fn of_thread_context(scratch: &mut Scratch) {
    let Some(LabelSource { thread_context: settings, .. }) = source_of(scratch) else { return };
    let memory = UserMemory::of(scratch);
    let Labels { pairs, attributes, search, .. } = &mut scratch.labels;
    if attributes.take(settings, memory, pairs).is_some()
        && settings.python_context != 0
        && scratch.python_thread != 0
    {
        let context = scratch.python_thread.wrapping_add(settings.python_context.into());
        search.take_endpoint(context, &attributes.open, memory, pairs);
    }
    pairs.add_hashes_to(&mut scratch.header);
}

#[inline(always)]
fn source_of(scratch: &Scratch) -> Option<&'static LabelSource> {
    // SAFETY: an update replaces the whole entry, which stays readable until the program ends.
    unsafe { LABEL_SOURCES.get(scratch.header.process) }
}

/// Fills the first `bytes` of `words` from the process. The caller bounds `bytes` in a way that the
/// verifier can see.
#[inline(always)]
fn read(words: &mut [u64], bytes: u64, address: u64) -> Option<()> {
    // SAFETY: the helper checks the source, and each caller's `words` has room for its `bytes`.
    let outcome =
        unsafe { bpf_probe_read_user(words.as_mut_ptr().cast(), bytes as u32, address as _) };
    (outcome == 0).then_some(())
}
