//! Parses perf's records of fork, exec, exit and executable mappings.
//!
//! They arrive for the whole machine, with PIDs in the agent's namespace. With them the agent knows
//! a process's code without reading /proc, and still knows it once the process is gone.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

use crate::binary::CodeRange;

/// What has happened to a process.
#[derive(Debug)]
pub(crate) enum Change {
    Fork {
        pid: u32,
        parent: u32,
    },
    Exec {
        pid: u32,
    },
    Map {
        pid: u32,
        range: CodeRange,
    },
    Exit {
        pid: u32,
    },
    /// Of a thread that is not its main one. It may have been the last.
    ThreadExit {
        pid: u32,
    },
    /// Some changes were not reported.
    Lost,
}

/// An event that counts nothing, and wakes its reader when `wakeup_bytes` of records wait.
pub(crate) fn attributes(wakeup_bytes: u32) -> perf_event_attr {
    let mut attr = perf_event_attr::default();
    (attr.config, attr.clockid) = (perf::PERF_COUNT_SW_DUMMY.into(), libc::CLOCK_MONOTONIC);
    attr.sample_type = perf::PERF_SAMPLE_TIME.into();
    attr.wakeup_watermark = wakeup_bytes;
    attr.set_watermark(1);
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_task(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr
}

/// The changes in a run of records, each with its time in `CLOCK_MONOTONIC` nanoseconds.
pub(crate) fn parse(mut bytes: &[u8]) -> impl Iterator<Item = (u64, Change)> {
    std::iter::from_fn(move || {
        let size = u16::from_ne_bytes(field(bytes, 6)?).max(8);
        bytes.split_off(..usize::from(size))
    })
    .filter_map(parse_one)
}

fn parse_one(record: &[u8]) -> Option<(u64, Change)> {
    let (record, time) = record.split_last_chunk()?;
    let u32_at = |offset: usize| field(record, offset).map(u32::from_ne_bytes);
    let u64_at = |offset: usize| field(record, offset).map(u64::from_ne_bytes);
    let flags = u32::from(u16::from_ne_bytes(field(record, 4)?));
    let pid = u32_at(8)?;
    let change = match u32_at(0)? {
        perf::PERF_RECORD_LOST => Change::Lost,
        _ if pid == 0 => return None,
        // Threads come and go with the same records, but with an ID of their own.
        perf::PERF_RECORD_FORK if u32_at(16)? == pid => Change::Fork { pid, parent: u32_at(12)? },
        perf::PERF_RECORD_EXIT if u32_at(16)? == pid => Change::Exit { pid },
        perf::PERF_RECORD_EXIT => Change::ThreadExit { pid },
        perf::PERF_RECORD_COMM if flags & perf::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Change::Exec { pid }
        }
        perf::PERF_RECORD_MMAP2 => {
            let start = u64_at(16)?;
            let path = record.get(72..)?.split(|&byte| byte == 0).next()?;
            let range = CodeRange {
                start,
                end: start.checked_add(u64_at(24)?)?,
                file_offset: u64_at(32)?,
                inode: u64_at(48)?,
                is_shared: u32_at(68)?.cast_signed() & libc::MAP_SHARED != 0,
                path: OsStr::from_bytes(path).into(),
            };
            Change::Map { pid, range }
        }
        _ => return None,
    };
    Some((u64::from_ne_bytes(*time), change))
}

fn field<const N: usize>(record: &[u8], offset: usize) -> Option<[u8; N]> {
    record.get(offset..)?.first_chunk().copied()
}
