//! What the agent tells the kernel of where a process keeps its labels.

use bytemuck::{Pod, Zeroable};

use crate::runtimes::{Stage, ThreadLocal};

/// A program that reads a sample's labels and then counts it, by its slot in `STAGES`. It runs in
/// place of `count`, and so takes no tail call from the deepest stacks.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum LabelStage {
    Go = Stage::V8 as u32 + 1,
    ThreadContext,
}

impl LabelStage {
    pub const ALL: [Self; 2] = [Self::Go, Self::ThreadContext];

    /// Its name in the object.
    pub fn program(self) -> &'static str {
        match self {
            Self::Go => "count_go",
            Self::ThreadContext => "count_traced",
        }
    }
}

/// The value of `LABEL_SOURCES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LabelSource {
    /// A [`LabelStage`], which says which of the other fields is set.
    pub stage: u64,
    pub go: GoLabels,
    pub thread_context: ThreadContext,
}

/// The way from a thread to its goroutine's pprof labels.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct GoLabels {
    /// On x86-64, where the pointer to the running `g` is, from the thread pointer.
    pub tls_offset: i32,
    /// The offsets of `m.curg` and `g.labels`.
    pub m_curg: u32,
    pub g_labels: u32,
    /// 1 if the labels are a map, and 0 if they are a slice.
    pub is_map: u32,
}

/// How to read OpenTelemetry's thread context in one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadContext {
    /// `otel_thread_ctx_v1`.
    pub variable: ThreadLocal,
    /// A hash of the attributes' names, as an index means another name in another process.
    pub names_hash: u64,
    /// A bit for each attribute that is an ID.
    pub ids: u64,
    /// How many names the agent has, up to 64. An attribute with a later index is left out.
    pub names: u16,
    /// The index of the attribute that is the local root span's ID, or one past any index.
    pub root_span_index: u16,
    /// The offset of `PyThreadState.context` if ddtrace's spans can be read, and else 0.
    pub python_context: u32,
}
