//! Finds the offsets of a few kernel fields in BTF.
//!
//! General BTF libraries build every one of the kernel's 100,000 types in memory, which alone would
//! outgrow the agent's budget. This indexes the raw bytes.

use pilotlight_agent_ebpf::maps::KernelLayout;

use super::Error;

pub(super) const PATH: &str = "/sys/kernel/btf/vmlinux";

/// On arm64 it is the first field of `uw`.
const THREAD_POINTER: &str = if cfg!(target_arch = "aarch64") { "uw" } else { "fsbase" };
const MAGIC: u32 = 0xeb9f;
// The `BTF_KIND_*` of `include/uapi/linux/btf.h`.
const INT: u32 = 1;
const PTR: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FWD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// Unnamed structs and unions nest only a few deep.
const MAX_NESTING: u32 = 8;

pub(crate) fn running_kernel() -> Result<KernelLayout, Error> {
    kernel_layout(&std::fs::read(PATH).map_err(Error::NoBtf)?).map_err(Error::Layout)
}

/// The ID of a function of the running kernel, and whether that kernel has a tracepoint.
pub(crate) fn function_and_tracepoint(
    function: &str,
    tracepoint: &str,
) -> Result<(u32, bool), Error> {
    let bytes = std::fs::read(PATH).map_err(Error::NoBtf)?;
    let found = Btf::parse(&bytes).and_then(|btf| {
        let has_it = btf.index_of(TYPEDEF, &format!("btf_trace_{tracepoint}")).is_some();
        Some((btf.index_of(FUNC, function)? as u32 + 1, has_it))
    });
    found.ok_or_else(|| Error::Layout(function.into()))
}

/// The layout of the kernel that `bytes` describe, or the name of what they lack.
fn kernel_layout(bytes: &[u8]) -> Result<KernelLayout, String> {
    let btf = Btf::parse(bytes).ok_or("a valid header")?;
    let offset = |name: &str, field: &str| {
        btf.struct_named(name)
            .and_then(|start| btf.member_offset(start, field, MAX_NESTING))
            .ok_or_else(|| format!("{name}.{field}"))
    };
    let optional = |outer: [&str; 2], field: &str| {
        offset(outer[0], outer[1])
            .and_then(|start| Ok(start + offset(outer[1], field)?))
            .unwrap_or(0)
    };
    let of_bandwidth = |field| optional(["task_group", "cfs_bandwidth"], field);
    Ok(KernelLayout {
        task_cgroups: offset("task_struct", "cgroups")?,
        task_comm: offset("task_struct", "comm")?,
        task_flags: offset("task_struct", "flags")?,
        task_group_leader: offset("task_struct", "group_leader")?,
        task_mm: offset("task_struct", "mm")?,
        task_on_cpu: offset("task_struct", "on_cpu")?,
        task_real_parent: offset("task_struct", "real_parent")?,
        task_self_exec_id: offset("task_struct", "self_exec_id")?,
        task_start_time: offset("task_struct", "start_time")?,
        task_thread_pid: offset("task_struct", "thread_pid")?,
        task_thread_pointer: offset("task_struct", "thread")?
            + offset("thread_struct", THREAD_POINTER)?,
        mm_start_code: offset("mm_struct", "start_code")?,
        mm_start_stack: offset("mm_struct", "start_stack")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        pid_namespace_inum: offset("pid_namespace", "ns")? + offset("ns_common", "inum")?,
        css_set_cgroup: offset("css_set", "dfl_cgrp")?,
        // `self` is a cgroup's first field, so its parent's address is the parent cgroup's.
        cgroup_parent: offset("cgroup_subsys_state", "parent")?,
        cgroup_node: offset("cgroup", "kn")?,
        kernfs_node_id: offset("kernfs_node", "id")?,
        task_run_delay: optional(["task_struct", "sched_info"], "run_delay"),
        task_group: offset("task_struct", "sched_task_group").unwrap_or(0),
        group_parent: offset("task_group", "parent").unwrap_or(0),
        group_periods: of_bandwidth("nr_periods"),
        group_throttled_periods: of_bandwidth("nr_throttled"),
        group_throttled_nanos: of_bandwidth("throttled_time"),
    })
}

struct Btf<'a> {
    /// Each type is a name, its kind and member count, and a size; then what its kind adds.
    words: &'a [[u8; 4]],
    strings: &'a [u8],
    /// Where each type starts in `words`, from ID 1 on.
    starts: Vec<u32>,
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = |index: usize| Some(u32::from_ne_bytes(*bytes.as_chunks().0.get(index)?));
        let section = |index: usize| {
            let start = header(1)? as usize + header(index)? as usize;
            bytes.get(start..start + header(index + 1)? as usize)
        };
        if header(0)? & 0xffff != MAGIC {
            return None;
        }
        let mut btf =
            Self { words: section(2)?.as_chunks().0, strings: section(4)?, starts: vec![] };
        let mut start = 0;
        while let Some((kind, members)) = btf.kind_and_members(start) {
            btf.starts.push(start);
            start += 3 + match kind {
                PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => 0,
                INT | VAR | DECL_TAG => 1,
                ARRAY => 3,
                ENUM | FUNC_PROTO => 2 * members,
                STRUCT | UNION | DATASEC | ENUM64 => 3 * members,
                // A newer kind has no known size. The core structs come early, so go on without the rest.
                _ => break,
            };
        }
        Some(btf)
    }

    fn word(&self, index: u32) -> Option<u32> {
        self.words.get(index as usize).copied().map(u32::from_ne_bytes)
    }

    fn kind_and_members(&self, start: u32) -> Option<(u32, u32)> {
        self.word(start + 1).map(|info| (info >> 24 & 0x1f, info & 0xffff))
    }

    fn name(&self, index: u32) -> Option<&[u8]> {
        self.strings.get(self.word(index)? as usize..)?.split(|&byte| byte == 0).next()
    }

    fn struct_named(&self, name: &str) -> Option<u32> {
        self.index_of(STRUCT, name).map(|index| self.starts[index])
    }

    fn index_of(&self, kind: u32, name: &str) -> Option<usize> {
        self.starts.iter().position(|&start| {
            self.kind_and_members(start).is_some_and(|found| found.0 == kind)
                && self.name(start) == Some(name.as_bytes())
        })
    }

    fn member_offset(&self, start: u32, field: &str, nesting: u32) -> Option<u32> {
        let (STRUCT | UNION, members) = self.kind_and_members(start)? else { return None };
        (0..members).map(|index| start + 3 + 3 * index).find_map(|member| {
            let offset = (self.word(member + 2)? & 0xff_ffff) / 8;
            match self.name(member)? {
                b"" => {
                    let inner = *self.starts.get(self.word(member + 1)?.checked_sub(1)? as usize)?;
                    Some(offset + self.member_offset(inner, field, nesting.checked_sub(1)?)?)
                }
                name => (name == field.as_bytes()).then_some(offset),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fields are found in the running kernel, also inside the unnamed struct that wraps `mm_struct`.
    #[test]
    fn running_kernel_has_every_field() {
        let layout = kernel_layout(&std::fs::read(PATH).unwrap()).unwrap();
        assert_eq!(layout.pid_level, 4);
        assert!(layout.mm_start_stack > layout.mm_start_code, "{layout:?}");
    }

    /// Bytes that are not BTF, or are cut short, are refused.
    #[test]
    fn damaged_btf_is_refused() {
        assert!(kernel_layout(b"not BTF at all, but long enough").is_err());
        assert!(kernel_layout(&std::fs::read(PATH).unwrap()[..4096]).is_err());
    }
}
