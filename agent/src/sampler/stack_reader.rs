//! Reads the stacks of threads that were found stuck. A process can stall that, so it has a thread.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::sync::mpsc::{self, SyncSender};

use pilotlight_agent_ebpf::record::{LEAF_COPY_BYTES, ROOT_COPY_BYTES};
use pilotlight_agent_ebpf::unwind::End;

use crate::stack::Record;
use crate::sys::{Error, Mailbox, spawn};

/// A top that is further away is that of another stack, as it is for a goroutine.
const MAX_STACK_BYTES: u64 = 64 << 20;

/// The searches whose threads may wait to be read.
const MAX_QUEUED: usize = 8;

pub(super) struct StackReader(SyncSender<Vec<Record>>);

impl StackReader {
    pub(super) fn start(mailbox: Mailbox<Box<Record>>) -> Result<Self, Error> {
        let (sender, queue) = mpsc::sync_channel::<Vec<Record>>(MAX_QUEUED);
        spawn("stuck", move || {
            for mut record in queue.into_iter().flatten() {
                if record.end == End::Pending && read_stack(&mut record).is_err() {
                    record.end = End::BadStack;
                }
                mailbox.post(Box::new(record));
            }
        })?;
        Ok(Self(sender))
    }

    /// If the reader is stalled, these threads keep their time until they are found again.
    pub(super) fn read(&self, sleepers: Vec<Record>) {
        let _ = self.0.try_send(sleepers);
    }
}

/// Copies both ends of the stack, as the kernel does for a thread that is running.
fn read_stack(record: &mut Record) -> io::Result<()> {
    let header = &mut record.header;
    let memory = File::open(format!("/proc/{}/mem", header.thread))?;
    let read = |address: u64, bytes: u64| -> io::Result<Vec<u64>> {
        let mut words = vec![0_u64; bytes as usize / 8];
        let read = memory.read_at(bytemuck::cast_slice_mut(&mut words), address)?;
        words.truncate(read / 8);
        Ok(words)
    };
    // The outermost frame's return address may be the very word at the top.
    let bytes = header.root_address.saturating_sub(header.leaf_address).saturating_add(8) & !7;
    let mut words = read(header.leaf_address, bytes.min(LEAF_COPY_BYTES as u64))?;
    if words.len() == LEAF_COPY_BYTES / 8 && bytes <= MAX_STACK_BYTES {
        let offset = bytes.saturating_sub(ROOT_COPY_BYTES as u64).max(LEAF_COPY_BYTES as u64);
        header.root_address = header.leaf_address.saturating_add(offset);
        words.extend(read(header.root_address, bytes - offset).unwrap_or_default());
    }
    record.copy = words.into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable as _;
    use pilotlight_agent_ebpf::record::{Header, MAX_COPY_BYTES};

    use super::*;

    /// Of a stack that is longer than a copy, the root end follows the leaf end.
    #[test]
    fn long_stack_is_read_at_both_ends() {
        let stack: Vec<u64> = (0..50_000).collect();
        let leaf_address = std::hint::black_box(stack.as_ptr()) as u64;
        let (root_address, thread) = (leaf_address + 8 * 49_999, std::process::id());
        let header = Header { leaf_address, root_address, thread, ..Header::zeroed() };
        let (frames, labels, copy) = Default::default();
        let mut record = Record { header, frames, labels, end: End::Pending, copy, asleep: None };
        read_stack(&mut record).unwrap();
        assert_eq!(record.copy.len(), MAX_COPY_BYTES / 8);
        let (leaf, root) = record.copy.split_at(LEAF_COPY_BYTES / 8);
        assert!(stack.starts_with(leaf) && stack.ends_with(root));
        assert_eq!(record.header.root_address, leaf_address + 8 * root[0]);
    }
}
