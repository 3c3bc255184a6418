//! Finds where a process keeps labels of its own, and tells the kernel, which reads them at each sample.
//!
//! A Go program's file says where its goroutines' labels are. Any other process is looked at now and
//! then for OpenTelemetry's process context, which says that a tracer keeps thread contexts.

mod ddtrace;
mod go;
mod loaded;
mod process_context;
mod sources;
mod thread_local;
mod tracer;

pub(crate) use self::go::GoProgram;
pub(crate) use self::sources::{LabelSources, Search};
