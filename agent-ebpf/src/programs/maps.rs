//! The maps and constants. The agent sets the sizes that are 1 here, from the number of CPUs.

use aya_ebpf::Global;
use aya_ebpf::btf_maps::{
    Array, HashMap, HashOfMaps, LruHashMap, PerCpuArray, ProgramArray, RingBuf,
};
use aya_ebpf::macros::btf_map;
use pilotlight_agent_ebpf::allocations::{HeapEvent, Probed};
use pilotlight_agent_ebpf::budget::Budget;
use pilotlight_agent_ebpf::labels::LabelSource;
use pilotlight_agent_ebpf::maps::{
    Control, CountKey, FileId, KernelLayout, MAX_STREAMS, Mappings, ProcessKey, RecentTicks,
    TABLE_FLAGS, TargetKey, TargetState,
};
use pilotlight_agent_ebpf::record::Header;
use pilotlight_agent_ebpf::runtimes::Runtime;
use pilotlight_agent_ebpf::waits::{Site, Thread, WaitControl};

use crate::allocations::Call;
use crate::scratch::Scratch;
use crate::sleepers::Sleeper;
use crate::waits::Switches;

pub type Counts = HashMap<CountKey, u64, 1>;

#[unsafe(no_mangle)]
// SAFETY: the layout is made of integers.
pub static KERNEL_LAYOUT: Global<KernelLayout> = Global::new(unsafe { core::mem::zeroed() });

/// The inode number of the agent's PID namespace.
#[unsafe(no_mangle)]
pub static PID_NAMESPACE: Global<u32> = Global::new(0);

/// The size of a page, as a power of two.
#[unsafe(no_mangle)]
pub static PAGE_SHIFT: Global<u32> = Global::new(0);

/// The size of `RECORDS`.
#[unsafe(no_mangle)]
pub static RING_BYTES: Global<u32> = Global::new(0);

#[btf_map]
pub static STAGES: ProgramArray<32> = ProgramArray::new();

#[btf_map]
pub static TARGETS: HashMap<TargetKey, TargetState, 1> = HashMap::new();

#[btf_map]
pub static CONTROL: Array<Control, 1> = Array::new();

#[btf_map]
pub static COUNTS_EVEN: Counts = HashMap::new();

#[btf_map]
pub static COUNTS_ODD: Counts = HashMap::new();

/// A capture's stream has maps of its own, which take memory only while it is open.
#[btf_map]
pub static STREAM_COUNTS: HashOfMaps<u32, Counts, { MAX_STREAMS as usize }> = HashOfMaps::new();

/// This and the next two stand for maps that the agent makes once it follows waits.
#[btf_map]
pub static THREADS: HashMap<u64, Thread, 1> = HashMap::new();

#[btf_map]
pub static WAIT_SITES: Array<Site, 1> = Array::new();

#[btf_map]
pub static WAIT_CONTROL: Array<WaitControl, 1> = Array::new();

/// The node's budget for waits, and one that is `MOST_OVERSPENDING` times as large.
#[btf_map]
pub static NODE_BUDGETS: Array<[Budget; 2], 1> = Array::new();

#[btf_map]
pub static SWITCHES: PerCpuArray<Switches, 1> = PerCpuArray::new();

/// `sleepers` can be interrupted by a tick, so it cannot use its CPU's scratch.
#[btf_map]
pub static SLEEPER: Array<Sleeper, 1> = Array::new();

/// A process that is pushed out costs one copied stack, after which the agent puts it back.
#[btf_map]
pub static PROCESSES: LruHashMap<ProcessKey, Mappings, 1> = LruHashMap::new();

#[btf_map]
pub static RUNTIMES: HashMap<ProcessKey, Runtime, 1> = HashMap::new();

/// The processes that have labels of their own.
#[btf_map]
pub static LABEL_SOURCES: HashMap<ProcessKey, LabelSource, 1> = HashMap::new();

#[btf_map]
pub static TABLES: HashOfMaps<FileId, Array<u64, 1, { TABLE_FLAGS as usize }>, 1> =
    HashOfMaps::new();

/// Indexed by CPU: a per-CPU map's values cannot be this large.
#[btf_map]
pub static SCRATCH: Array<Scratch, 1> = Array::new();

/// By a hash of a page: more of that hash, and how many of its stacks this interval has taken.
#[btf_map]
pub static HOT_PAGES: Array<u32, 4096> = Array::new();

/// Indexed by CPU.
#[btf_map]
pub static TICKS: Array<RecentTicks, 1> = Array::new();

#[btf_map]
pub static RECORDS: RingBuf<Header, 4096> = RingBuf::new();

/// This and the next two stand for maps that each capture of leaks makes for itself.
#[btf_map]
pub static PROBED: Array<Probed, 1> = Array::new();

/// By thread.
#[btf_map]
pub static CALLS: HashMap<u64, Call, 1> = HashMap::new();

#[btf_map]
pub static HEAP_EVENTS: RingBuf<HeapEvent, 4096> = RingBuf::new();
