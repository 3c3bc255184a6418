//! Looks in one process for a tracer that publishes thread contexts. A process can stall that, so
//! it runs on a worker.

use std::fs::File;
use std::hash::BuildHasher as _;

use foldhash::quality::FixedState;
use pilotlight_agent_ebpf::labels::ThreadContext;
use pilotlight_profile::SampleLabels;
use pilotlight_profile::sample_labels::ROOT_SPAN_ID;

use super::process_context::{self, ProcessContext, Publication};
use super::{ddtrace, thread_local};
use crate::binary::CodeRange;
use crate::binary::files::list_named;
use crate::runtimes::Memory;
use crate::stack::AttributeNames;

const VARIABLE: &str = "otel_thread_ctx_v1";

/// What has been found of a process's tracer.
#[derive(Clone, Debug)]
pub(super) struct Tracer {
    pub(super) settings: ThreadContext,
    pub(super) names: AttributeNames,
    /// The address of the process context, and what was there.
    address: u64,
    publication: Publication,
}

/// What a look at one process gave.
#[derive(Debug)]
pub(super) enum Finding {
    Tracer(Tracer),
    /// None of its code has thread contexts, so there is no tracer until it loads more.
    NoLibrary,
    /// A later look may find more.
    Nothing,
}

/// `task` is the ID of any of the process's threads.
pub(super) fn search(task: u32) -> Finding {
    let (Ok(mappings), Some(file)) = (list_named(&task.to_string()), open_memory(task)) else {
        return Finding::Nothing;
    };
    let memory = Memory::new(Some(&file));
    match Tracer::find(&mappings, &memory) {
        Some(tracer) => Finding::Tracer(tracer),
        None if thread_local::is_exported(VARIABLE, &mappings, &memory) => Finding::Nothing,
        None => Finding::NoLibrary,
    }
}

impl Tracer {
    fn find(mappings: &[CodeRange], memory: &Memory) -> Option<Self> {
        let address = process_context::find(mappings)?;
        let (publication, context) = ProcessContext::read(address, memory)?;
        if !context.has_thread_contexts() {
            return None;
        }
        let names: AttributeNames = context.attribute_names().map(str::to_owned).collect();
        let mut settings = ThreadContext {
            variable: thread_local::locate(VARIABLE, mappings, memory)?,
            names_hash: FixedState::default().hash_one(&names),
            ids: 0,
            names: names.len() as u16,
            root_span_index: u16::MAX,
            python_context: ddtrace::python_context(&context, mappings).unwrap_or(0),
        };
        for (index, name) in names.iter().enumerate() {
            let label = SampleLabels::conventional([(&**name, "1")]);
            settings.ids |= u64::from(label.has_ids()) << index;
            if !label.get(ROOT_SPAN_ID).is_empty() {
                settings.root_span_index = index as u16;
            }
        }
        Some(Self { settings, names, address, publication })
    }

    /// Whether the process context is as it was. That costs one read, and finding it again hundreds.
    pub(super) fn is_current(&self, task: u32) -> bool {
        Memory::new(open_memory(task).as_ref()).get(self.address, 0) == Some(self.publication)
    }
}

fn open_memory(task: u32) -> Option<File> {
    File::open(format!("/proc/{task}/mem")).ok()
}
