//! Reads the stacks of threads that were found asleep. A process can stall that, so it has a thread.

use std::fs::File;
use std::os::unix::fs::FileExt as _;
use std::sync::mpsc::{self, SyncSender};

use pilotlight_agent_ebpf::record::{End, LEAF_COPY_BYTES};

use super::MAX_STREAMS;
use crate::sampler::{Error, Event, Mailbox, Record, spawn};

pub(super) struct StackReader(SyncSender<Vec<Record>>);

impl StackReader {
    pub(super) fn start(mailbox: Mailbox) -> Result<Self, Error> {
        let (sender, queue) = mpsc::sync_channel::<Vec<Record>>(MAX_STREAMS);
        spawn("sleepers", move || {
            for mut record in queue.into_iter().flatten() {
                if record.end == End::Pending && read_stack(&mut record).is_err() {
                    record.end = End::BadStack;
                }
                mailbox.post(Event::Sleeper(Box::new(record)));
            }
        })?;
        Ok(Self(sender))
    }

    /// If the reader is stalled, these threads keep their time and go without their stacks.
    pub(super) fn read(&self, sleepers: Vec<Record>) {
        let _ = self.0.try_send(sleepers);
    }
}

fn read_stack(record: &mut Record) -> std::io::Result<()> {
    let header = &mut record.header;
    // The outermost frame's return address may be the very word at the top.
    let bytes = header.root_address.saturating_sub(header.leaf_address).saturating_add(8);
    let mut words = vec![0; bytes.min(LEAF_COPY_BYTES as u64) as usize / 8];
    let memory = File::open(format!("/proc/{}/mem", header.thread))?;
    let read = memory.read_at(bytemuck::cast_slice_mut(&mut words), header.leaf_address)?;
    words.truncate(read / 8);
    record.copy = words.into();
    Ok(())
}
