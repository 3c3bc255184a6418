//! The system calls that aya does not wrap: perf events, programs of another type, their links, and batches.
#![expect(unsafe_code, reason = "the agent's system-call edge")]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use aya::maps::{HashMap, IterableMap as _, MapData};
use aya_obj::generated::bpf_insn;
use aya_obj::generated::bpf_prog_type::{
    BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_RAW_TRACEPOINT, BPF_PROG_TYPE_TRACING,
};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr, perf_event_mmap_page};

const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_TRACE_ITER: u32 = 28;
const BPF_TRACE_UPROBE_MULTI: u32 = 48;

/// Lets aya move any plain value in and out of maps.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plain<T>(pub(crate) T);

// SAFETY: both traits promise a type with no padding for which any bits are valid.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// Opens a software event that covers every process on `cpu`.
pub(super) fn open_event(mut attr: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    attr.type_ = perf::PERF_TYPE_SOFTWARE;
    open(attr, cpu)
}

fn open(mut attr: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    attr.size = perf::PERF_ATTR_SIZE_VER5;
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is valid and at least as large as its `size` says.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(&raw mut attr, -1, cpu.cast_signed(), -1, flags)
    };
    owned(fd.into())
}

/// Makes a clock's next tick come `period_nanos` from now, and each further one as long after.
pub(super) fn restart_clock(clock: BorrowedFd<'_>, period_nanos: u64) -> io::Result<()> {
    // SAFETY: `PERF_EVENT_IOC_PERIOD` reads one `u64` through its argument.
    match unsafe { libc::ioctl(clock.as_raw_fd(), perf::PERIOD as _, &raw const period_nanos) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Runs `program` on every tick of `event`, with `cookie`, until the link is closed.
pub(super) fn link(program: BorrowedFd<'_>, event: &OwnedFd, cookie: u64) -> io::Result<OwnedFd> {
    const BPF_PERF_EVENT: u32 = 41;
    #[repr(C)]
    struct Attr {
        program: i32,
        event: i32,
        attach_type: u32,
        flags: u32,
        cookie: u64,
    }
    let (program, event) = (program.as_raw_fd(), event.as_raw_fd());
    let attr = Attr { program, event, attach_type: BPF_PERF_EVENT, flags: 0, cookie };
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and the size is its own.
    owned(unsafe { libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &attr, size_of::<Attr>()) })
}

/// Runs `program` at some offsets of the file at `path`, in one process, each with its cookie.
pub(super) fn link_uprobes(
    program: &OwnedFd,
    pid: u32,
    path: &str,
    offsets: &[u64],
    cookies: &[u64],
    at_return: bool,
) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Attr {
        program: i32,
        target: i32,
        attach_type: [u32; 2],
        path: u64,
        offsets: u64,
        semaphores: u64,
        cookies: u64,
        count: u32,
        flags: u32,
        pid: [u32; 2],
    }
    let path = CString::new(path)?;
    let attr = Attr {
        program: program.as_raw_fd(),
        target: 0,
        attach_type: [BPF_TRACE_UPROBE_MULTI, 0],
        path: path.as_ptr() as u64,
        offsets: offsets.as_ptr() as u64,
        semaphores: 0,
        cookies: cookies.as_ptr() as u64,
        count: offsets.len().min(cookies.len()) as u32,
        flags: at_return.into(),
        pid: [pid, 0],
    };
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and each array has `count` items.
    owned(unsafe { libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &attr, size_of::<Attr>()) })
}

/// What a program is loaded to be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProgramKind {
    /// See [`link_uprobes`].
    Uprobes,
    Kprobe,
    RawTracepoint,
    /// The agent leaves these to aya.
    #[cfg(test)]
    PerfEvent,
    /// With the kernel's function that says what it is run for, by its ID in BTF.
    Iterator(u32),
}

/// Loads instructions as a program. If the verifier refuses them, the error has the end of its log.
pub(super) fn load(
    name: &str,
    kind: ProgramKind,
    code: &[bpf_insn],
    license: &CStr,
) -> io::Result<OwnedFd> {
    load_with_log(name, kind, code, license, 0).0.map_err(|error| {
        let (_, log) = load_with_log(name, kind, code, license, 1);
        io::Error::new(error.kind(), format!("{log}{name}: {error}"))
    })
}

/// The same, with the verifier's log at a level. At level 0 there is none.
pub(super) fn load_with_log(
    name: &str,
    kind: ProgramKind,
    code: &[bpf_insn],
    license: &CStr,
    log_level: u32,
) -> (io::Result<OwnedFd>, String) {
    const BPF_PROG_LOAD: libc::c_int = 5;
    const LOG_BYTES: usize = 16 << 20;
    #[repr(C)]
    #[derive(Default)]
    struct Attr {
        kind: u32,
        count: u32,
        code: u64,
        license: u64,
        log_level: u32,
        log_bytes: u32,
        log: u64,
        version_and_flags: [u32; 2],
        name: [u8; 16],
        attach_type: [u32; 2],
        debug_information: [u32; 9],
        attach_to: u32,
    }
    let (kind, attach_type, attach_to) = match kind {
        ProgramKind::Uprobes => (BPF_PROG_TYPE_KPROBE, BPF_TRACE_UPROBE_MULTI, 0),
        ProgramKind::Kprobe => (BPF_PROG_TYPE_KPROBE, 0, 0),
        ProgramKind::RawTracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT, 0, 0),
        #[cfg(test)]
        ProgramKind::PerfEvent => {
            (aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT, 0, 0)
        }
        ProgramKind::Iterator(id) => (BPF_PROG_TYPE_TRACING, BPF_TRACE_ITER, id),
    };
    let mut log = vec![0_u8; if log_level == 0 { 0 } else { LOG_BYTES }];
    let mut attr = Attr {
        kind: kind as u32,
        count: code.len() as u32,
        code: code.as_ptr() as u64,
        license: license.as_ptr() as u64,
        log_level,
        log_bytes: log.len() as u32,
        log: if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
        attach_type: [0, attach_type],
        attach_to,
        ..Attr::default()
    };
    attr.name.iter_mut().zip(name.bytes()).take(15).for_each(|(to, from)| *to = from);
    // SAFETY: `attr` is the start of `bpf_attr` for this command, `code` has `count` items, and `log`
    // has `log_bytes`.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &attr, size_of::<Attr>()) };
    (owned(fd), CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned())
}

/// Runs `program` at a tracepoint, until the link is closed.
pub(super) fn link_tracepoint(program: &OwnedFd, name: &CStr) -> io::Result<OwnedFd> {
    const BPF_RAW_TRACEPOINT_OPEN: libc::c_int = 17;
    let attr = [name.as_ptr() as u64, program.as_raw_fd() as u64];
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and the size is its own.
    owned(unsafe {
        libc::syscall(libc::SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attr, size_of_val(&attr))
    })
}

/// Opens an event at the start of a function of the kernel. A program on it runs on every CPU.
pub(super) fn open_kprobe(function: &str) -> io::Result<OwnedFd> {
    let kind = std::fs::read_to_string("/sys/bus/event_source/devices/kprobe/type")?;
    let function = CString::new(function)?;
    let type_ = kind.trim().parse().map_err(io::Error::other)?;
    let mut attr = perf_event_attr { type_, ..perf_event_attr::default() };
    attr.config1 = function.as_ptr() as u64;
    open(attr, 0)
}

/// Makes an iterator's program ready for [`iterate`].
pub(super) fn link_iterator(program: &OwnedFd) -> io::Result<OwnedFd> {
    let attr = [program.as_raw_fd().cast_unsigned(), 0, BPF_TRACE_ITER, 0];
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and the size is its own.
    owned(unsafe { libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &attr, size_of_val(&attr)) })
}

/// A file whose reading runs an iterator once.
pub(super) fn iterate(link: &OwnedFd) -> io::Result<File> {
    const BPF_ITER_CREATE: libc::c_int = 33;
    let attr = [link.as_raw_fd(), 0];
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and the size is its own.
    owned(unsafe { libc::syscall(libc::SYS_bpf, BPF_ITER_CREATE, &attr, size_of_val(&attr)) })
        .map(File::from)
}

/// Makes a map of a type, whose keys and values have these sizes.
pub(super) fn create_map(kind: u32, [key, value]: [u32; 2], entries: u32) -> io::Result<OwnedFd> {
    const BPF_MAP_CREATE: libc::c_int = 0;
    let attr = [kind, key, value, entries];
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and the size is its own.
    owned(unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_CREATE, &attr, size_of_val(&attr)) })
}

/// Puts a program in a slot of an array of programs.
pub(super) fn set_program(array: &OwnedFd, slot: u32, program: &OwnedFd) -> io::Result<()> {
    const BPF_MAP_UPDATE_ELEM: libc::c_int = 2;
    let program = program.as_raw_fd();
    let attr = [array.as_raw_fd() as u64, &raw const slot as u64, &raw const program as u64];
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and such a map has 32-bit keys
    // and values.
    match unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_UPDATE_ELEM, &attr, size_of_val(&attr)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The CPU time of all of a process's threads. `None` once it has gone.
pub(crate) fn process_cpu_nanos(pid: u32) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: both calls write only through the pointers that they are given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Empties a hash map in one call, where aya would take three for each entry.
pub(super) fn drain<K: bytemuck::Pod, V: bytemuck::Pod + aya::Pod>(
    map: &HashMap<MapData, Plain<K>, V>,
) -> io::Result<Vec<(K, V)>> {
    const BPF_MAP_LOOKUP_AND_DELETE_BATCH: libc::c_int = 25;
    #[repr(C)]
    struct Attr {
        from: u64,
        next: u64,
        keys: u64,
        values: u64,
        count: u32,
        map: i32,
    }
    let room = map.map().info().map_err(io::Error::other)?.max_entries();
    // The pages that the kernel does not fill are never touched.
    let mut keys: Vec<K> = bytemuck::zeroed_vec(room as usize);
    let mut values: Vec<V> = bytemuck::zeroed_vec(room as usize);
    let mut next = 0_u32;
    let mut attr = Attr {
        from: 0,
        next: &raw mut next as u64,
        keys: keys.as_mut_ptr() as u64,
        values: values.as_mut_ptr() as u64,
        count: room,
        map: map.map().fd().as_fd().as_raw_fd(),
    };
    let command = BPF_MAP_LOOKUP_AND_DELETE_BATCH;
    // SAFETY: `attr` is the start of `bpf_attr` for this command, and each buffer has `room` items
    // of the size that aya has checked.
    let failed = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<Attr>()) };
    match io::Error::last_os_error() {
        // `ENOENT` says that the end of the map was reached.
        error if failed != 0 && error.raw_os_error() != Some(libc::ENOENT) => Err(error),
        _ => Ok(keys.into_iter().zip(values).take(attr.count as usize).collect()),
    }
}

fn owned(fd: libc::c_long) -> io::Result<OwnedFd> {
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just given us this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// The buffer into which the kernel writes a perf event's records.
#[derive(Debug)]
pub(super) struct PerfBuffer(MmapRaw);

impl PerfBuffer {
    /// `bytes` is a power of two, and at least a page.
    pub(super) fn map(event: &OwnedFd, bytes: usize) -> io::Result<Self> {
        MmapOptions::new().len(rustix::param::page_size() + bytes).map_raw(event).map(Self)
    }

    /// Appends all whole records to `out`, and frees their room.
    pub(super) fn drain_into(&mut self, out: &mut Vec<u8>) {
        let control = self.0.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the first page is the control page, and both sides use these fields atomically.
        let (head, tail) = unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*control).data_head);
            (head, AtomicU64::from_ptr(&raw mut (*control).data_tail))
        };
        let page = rustix::param::page_size();
        let size = self.0.len() - page;
        let (mut from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while from < to {
            let start = from as usize % size;
            let len = ((to - from) as usize).min(size - start);
            // SAFETY: the range is mapped, and the kernel leaves it alone until the tail moves.
            out.extend(unsafe {
                std::slice::from_raw_parts(self.0.as_ptr().add(page + start), len)
            });
            from += len as u64;
        }
        tail.store(to, Ordering::Release);
    }
}
