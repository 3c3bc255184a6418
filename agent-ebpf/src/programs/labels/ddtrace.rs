//! Finds the endpoint in Datadog's tracer for Python, whose thread context has only the spans' IDs.
//!
//! ```text
//! PyThreadState ─► Context ─► hamt ─► nodes ─► the open Span ─► its local root ─► resource
//! ```
//!
//! An object is taken for a span only if it has the ID that the thread context gives. The layouts
//! are those of CPython's `pycore_hamt.h` and of ddtrace's `src/native/span/span_data.rs`.

use pilotlight_agent_ebpf::labels::PairHeader;
use pilotlight_agent_ebpf::runtimes::ReadMemory as _;

use super::thread_context::OpenSpan;
use super::{Pairs, read};
use crate::memory::UserMemory;
use crate::scratch::reload;

const CONTEXT_VARIABLES: u32 = 24;
const HAMT_ROOT: u32 = 16;
/// A bitmap node has its length here, where an array node has the first of its children.
const NODE_BODY: u32 = 16;
/// Pairs of a variable and its value, or of null and a child.
const BITMAP_ENTRIES: u64 = 32;
const NODE_WORDS: usize = 32;
/// Enough for a context of some 60 variables.
const MAX_NODES: usize = 40;

/// A text is its address, the `str` that holds it, and its length in 32 bits.
const SPAN_RESOURCE: u64 = 176;
const SPAN_TYPE: u64 = 200;
const SPAN_ID: u32 = 248;
/// Null in the root itself.
const SPAN_LOCAL_ROOT: u32 = 296;
const STRING_LENGTH: u32 = 16;
/// An ASCII `str` has its characters right after a header of at most this size.
const MAX_STRING_HEADER_BYTES: u64 = 48;
const WEB: u64 = u32::from_le_bytes(*b"web\0") as u64;

/// A breadth-first search of a context's values.
#[repr(C)]
pub struct Search {
    span: u64,
    /// The nodes that have been come across.
    count: u64,
    nodes: [u64; MAX_NODES.next_power_of_two()],
    /// The words of one node, and how many they are if it is a bitmap node.
    length: u64,
    words: [u64; 2 * NODE_WORDS],
}

impl Search {
    /// `context` is the address of the thread's pointer to its `contextvars.Context`.
    #[inline(always)]
    pub fn take_endpoint(
        &mut self,
        context: u64,
        open: &OpenSpan,
        memory: UserMemory,
        pairs: &mut Pairs,
    ) -> Option<()> {
        if reload(&open.id) == 0 || reload(&open.root_id) == 0 {
            return None;
        }
        let context @ 1.. = memory.word(context) else { return None };
        self.find_span(context, open, memory);
        let span @ 1.. = reload(&self.span) else { return None };
        let root = match memory.field(span, SPAN_LOCAL_ROOT) {
            0 => span,
            root => root,
        };
        if memory.field(root, SPAN_ID) != reload(&open.root_id) {
            return None;
        }
        // Any other root's resource is no endpoint, and may be the text of a query.
        if memory.word(memory.word(root.wrapping_add(SPAN_TYPE))) as u32 as u64 != WEB {
            return None;
        }
        // These three disagree while the resource is being replaced.
        let [text, string, length] = memory.words(root.wrapping_add(SPAN_RESOURCE));
        let bytes = length & 0xffff_ffff;
        if text.wrapping_sub(string) > MAX_STRING_HEADER_BYTES
            || memory.field(string, STRING_LENGTH) != bytes
        {
            return None;
        }
        pairs.begin(0);
        pairs.take_text(text, bytes)?;
        pairs.finish(PairHeader::new(PairHeader::ENDPOINT, 0, bytes), false);
        Some(())
    }

    #[inline(always)]
    fn find_span(&mut self, context: u64, open: &OpenSpan, memory: UserMemory) {
        self.span = 0;
        self.count = 1;
        self.nodes[0] = memory.field(memory.field(context, CONTEXT_VARIABLES), HAMT_ROOT);
        for index in 0..MAX_NODES {
            if index as u64 >= reload(&self.count) || reload(&self.span) != 0 {
                break;
            }
            let node = reload(&self.nodes[index]);
            self.length = memory.field(node, NODE_BODY);
            if (1..=NODE_WORDS as u64).contains(&self.length) {
                self.visit_bitmap_node(node, open, memory);
            } else if index == 0 {
                // Below the root it would take hundreds of variables to make one.
                self.visit_array_node(node);
            }
        }
    }

    #[inline(always)]
    fn visit_bitmap_node(&mut self, node: u64, open: &OpenSpan, memory: UserMemory) -> Option<()> {
        let bytes = 8 * (reload(&self.length) % (2 * NODE_WORDS as u64));
        read(&mut self.words, bytes, node.wrapping_add(BITMAP_ENTRIES))?;
        for entry in 0..NODE_WORDS / 2 {
            if 2 * entry as u64 >= reload(&self.length) {
                break;
            }
            let value = reload(&self.words[2 * entry + 1]);
            if reload(&self.words[2 * entry]) == 0 {
                self.come_across(value);
            } else if memory.field(value, SPAN_ID) == reload(&open.id) {
                self.span = value;
                break;
            }
        }
        Some(())
    }

    #[inline(always)]
    fn visit_array_node(&mut self, node: u64) -> Option<()> {
        read(&mut self.words, 8 * NODE_WORDS as u64, node.wrapping_add(NODE_BODY.into()))?;
        for index in 0..NODE_WORDS {
            if let child @ 1.. = reload(&self.words[index]) {
                self.come_across(child);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn come_across(&mut self, node: u64) {
        let count = reload(&self.count) as usize % self.nodes.len();
        self.nodes[count] = node;
        self.count = (count + 1).min(MAX_NODES) as u64;
    }
}
