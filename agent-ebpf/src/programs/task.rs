//! Reads the kernel's `task_struct`, at the offsets that the agent found in BTF.

use core::mem::{MaybeUninit, offset_of};

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_get_current_task};
use pilotlight_agent_ebpf::maps::{INITIAL_PID_NAMESPACE, KernelLayout, ProcessKey};

use crate::maps::{KERNEL_LAYOUT, PID_NAMESPACE};

/// How many PID namespaces deep the agent may run.
const MAX_AGENT_LEVELS: u64 = 4;
/// `struct upid` is a number and then a pointer to its namespace.
const UPID_BYTES: u64 = 16;
const PF_EXITING: u32 = 4;

/// One field of the layout. Loading all of it for each would fill the BPF stack.
macro_rules! offset {
    ($field:ident) => {{
        let field = (&raw const KERNEL_LAYOUT).wrapping_byte_add(offset_of!(KernelLayout, $field));
        // SAFETY: a `Global` is laid out as its value, and every field is a `u32`.
        u64::from(unsafe { field.cast::<u32>().read_volatile() })
    }};
}

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no pointers.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(read(self.0, offset!(task_group_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(read(self.0, offset!(task_real_parent)))
    }

    #[inline(always)]
    pub fn name(self) -> [u64; 2] {
        read(self.0, offset!(task_comm))
    }

    /// The task's ID in the agent's PID namespace, or 0 if it has none there.
    ///
    /// `bpf_get_ns_current_pid_tgid` would fail for a task in a namespace below the agent's.
    #[inline(always)]
    pub fn id(self) -> u32 {
        let pid: u64 = read(self.0, offset!(task_thread_pid));
        let deepest: u32 = read(pid, offset!(pid_level));
        for level in 0..MAX_AGENT_LEVELS {
            if level > deepest.into() {
                break;
            }
            let upid = offset!(pid_numbers) + level * UPID_BYTES;
            let namespace: u64 = read(pid, upid + 8);
            if read::<u32>(namespace, offset!(pid_namespace_inum)) == PID_NAMESPACE.load() {
                return read(pid, upid);
            }
        }
        0
    }

    /// The same for the current task, in less time.
    #[inline(always)]
    pub fn current_id(self) -> u32 {
        match PID_NAMESPACE.load() {
            INITIAL_PID_NAMESPACE => bpf_get_current_pid_tgid() as u32,
            _ => self.id(),
        }
    }

    /// An ID of the first PID namespace, or 0 if that is not the agent's.
    #[inline(always)]
    pub fn id_here(id: u32) -> u32 {
        if PID_NAMESPACE.load() == INITIAL_PID_NAMESPACE { id } else { 0 }
    }

    /// The current process, given its leader.
    #[inline(always)]
    pub fn current_process(leader: Self) -> ProcessKey {
        let pid = if PID_NAMESPACE.load() == INITIAL_PID_NAMESPACE {
            (bpf_get_current_pid_tgid() >> 32) as u32
        } else {
            leader.id()
        };
        leader.process(pid)
    }

    /// The process that this task leads, whose ID is `pid`.
    #[inline(always)]
    pub fn process(self, pid: u32) -> ProcessKey {
        ProcessKey {
            start_nanos: read(self.0, offset!(task_start_time)),
            exec_id: read::<u64>(self.0, offset!(task_self_exec_id)) as u32,
            pid,
        }
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        read::<u8>(self.0, offset!(task_on_cpu)) != 0
    }

    /// All the time that it has been ready to run without a CPU.
    #[inline(always)]
    pub fn run_delay_nanos(self) -> u64 {
        read_optional(self.0, offset!(task_run_delay))
    }

    /// Its cgroup in the hierarchy of the CPU controller.
    #[inline(always)]
    pub fn group(self) -> TaskGroup {
        TaskGroup(read_optional(self.0, offset!(task_group)))
    }

    /// Its cgroup in the v2 hierarchy.
    #[inline(always)]
    pub fn cgroup(self) -> Cgroup {
        Cgroup(read(read(self.0, offset!(task_cgroups)), offset!(css_set_cgroup)))
    }

    /// False for a kernel thread, in an exit, and in an exec until the new program is loaded. The
    /// saved user registers mean nothing then, or the agent has let go of the mappings.
    #[inline(always)]
    pub fn has_program(self) -> bool {
        let mm: u64 = read(self.0, offset!(task_mm));
        let is_exiting = read::<u32>(self.0, offset!(task_flags)) & PF_EXITING != 0;
        mm != 0 && !is_exiting && read::<u64>(mm, offset!(mm_start_code)) != 0
    }

    /// At most how much stack is above `address`. The main thread's ends where the kernel began it,
    /// and libc keeps any other thread's own data right above its stack.
    #[inline(always)]
    pub fn stack_bytes_above(self, address: u64) -> u64 {
        let main_top: u64 = read(read(self.0, offset!(task_mm)), offset!(mm_start_stack));
        main_top.wrapping_sub(address).min(self.thread_pointer().wrapping_sub(address))
    }

    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        read(self.0, offset!(task_thread_pointer))
    }
}

#[derive(Clone, Copy)]
pub struct Cgroup(u64);

impl Cgroup {
    /// 0 above the root.
    #[inline(always)]
    pub fn id(self) -> u64 {
        read(read(self.0, offset!(cgroup_node)), offset!(kernfs_node_id))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(read(self.0, offset!(cgroup_parent)))
    }
}

#[derive(Clone, Copy)]
pub struct TaskGroup(u64);

impl TaskGroup {
    /// The throttled time of the group and its parent, which are a container and its pod.
    #[inline(always)]
    pub fn throttled_nanos(self) -> u64 {
        let of = |group: u64| read_optional::<u64>(group, offset!(group_throttled_nanos));
        of(self.0).wrapping_add(of(read_optional(self.0, offset!(group_parent))))
    }

    /// The low bits of its `nr_periods` and `nr_throttled`.
    #[inline(always)]
    pub fn periods(self) -> [u16; 2] {
        let of = |offset: u64| read_optional::<u32>(self.0, offset) as u16;
        [of(offset!(group_periods)), of(offset!(group_throttled_periods))]
    }
}

/// Zeros for a field that this kernel lacks. A read that faults would be slow.
#[inline(always)]
fn read_optional<T: bytemuck::Pod>(base: u64, offset: u64) -> T {
    if base == 0 || offset == 0 { T::zeroed() } else { read(base, offset) }
}

/// The value at `base + offset`, or zeros if it cannot be read.
#[inline(always)]
fn read<T: bytemuck::Pod>(base: u64, offset: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let source = base.wrapping_add(offset) as *const _;
    // SAFETY: the helper checks the source and fills the value, and any bits are a valid `T`.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source);
        value.assume_init()
    }
}
