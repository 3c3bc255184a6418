//! Checks the objects for the systems that CI does not boot: Linux 5.15, and arm64.

use std::path::{Path, PathBuf};

use aya_obj::Object;
use aya_obj::generated::bpf_func_id::{self as id};
use aya_obj::generated::bpf_map_type::{self as kind};
use pilotlight_agent_ebpf::labels::LabelStage;
use pilotlight_agent_ebpf::runtimes::Unwinder;

/// The helpers that 5.15 gives to tracing programs, of those that a profiler could want.
const HELPERS: &[id] = &[
    id::BPF_FUNC_map_lookup_elem,
    id::BPF_FUNC_map_update_elem,
    id::BPF_FUNC_map_delete_elem,
    id::BPF_FUNC_ktime_get_ns,
    id::BPF_FUNC_get_prandom_u32,
    id::BPF_FUNC_get_smp_processor_id,
    id::BPF_FUNC_tail_call,
    id::BPF_FUNC_get_current_pid_tgid,
    id::BPF_FUNC_get_current_comm,
    id::BPF_FUNC_get_current_task,
    id::BPF_FUNC_get_stack,
    id::BPF_FUNC_get_current_cgroup_id,
    id::BPF_FUNC_probe_read_user,
    id::BPF_FUNC_probe_read_kernel,
    id::BPF_FUNC_ringbuf_output,
    id::BPF_FUNC_ringbuf_reserve,
    id::BPF_FUNC_ringbuf_submit,
    id::BPF_FUNC_ringbuf_discard,
    id::BPF_FUNC_ringbuf_query,
    id::BPF_FUNC_get_current_task_btf,
    id::BPF_FUNC_get_task_stack,
    id::BPF_FUNC_seq_write,
    // Tracing programs have had these three since 5.15 itself.
    id::BPF_FUNC_get_current_ancestor_cgroup_id,
    id::BPF_FUNC_get_attach_cookie,
    id::BPF_FUNC_task_pt_regs,
];

const MAP_KINDS: &[kind] = &[
    kind::BPF_MAP_TYPE_HASH,
    kind::BPF_MAP_TYPE_ARRAY,
    kind::BPF_MAP_TYPE_PROG_ARRAY,
    kind::BPF_MAP_TYPE_PERCPU_ARRAY,
    kind::BPF_MAP_TYPE_LRU_HASH,
    kind::BPF_MAP_TYPE_HASH_OF_MAPS,
    kind::BPF_MAP_TYPE_RINGBUF,
];
/// `RDONLY_PROG`, `MMAPABLE` and `INNER_MAP`. Until 6.1 a perf event program needs preallocated maps.
const MAP_FLAGS: u32 = 1 << 7 | 1 << 10 | 1 << 12;

pub(super) const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

pub(super) fn path(architecture: &str) -> PathBuf {
    let objects = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("agent-ebpf/objects");
    objects.join(architecture).with_extension("o")
}

fn objects() -> [Object; 2] {
    ARCHITECTURES.map(|name| Object::parse(&std::fs::read(path(name)).unwrap()).unwrap())
}

/// Every call is to a helper that 5.15 has, and no instruction is a later one.
#[test]
fn programs_fit_linux_5_15() {
    for object in objects() {
        assert_eq!(object.programs.len(), 23);
        let mut calls = 0;
        for program in object.programs.values() {
            let function = &object.functions[&program.function_key()];
            for it in &function.instructions {
                let (class, operation) = (it.code & 0x07, it.code & 0xf0);
                let fits = match it.code {
                    // A call to a function of our own cannot be mixed with tail calls on arm64.
                    0x85 => it.src_reg() == 0 && HELPERS.iter().any(|&id| id as i32 == it.imm),
                    // arm64 had no atomic operation but a plain add.
                    0xc3 | 0xdb => it.imm == 0,
                    // 6.6 brought long jumps, byte swaps and signed loads; 6.9 brought `may_goto`.
                    0x06 | 0xd7 | 0x81 | 0x89 | 0x91 | 0xe5 => false,
                    // It also gave arithmetic an offset, for signed division and moves.
                    _ if matches!(class, 0x04 | 0x07) && operation != 0xd0 => it.off == 0,
                    _ => true,
                };
                assert!(fits, "{}: {it:?}", function.name);
                calls += usize::from(it.code == 0x85);
            }
        }
        assert!(calls > 20);
    }
}

/// Every map, inner ones too, is of a kind that 5.15 has, and is preallocated.
#[test]
fn maps_fit_linux_5_15() {
    for object in objects() {
        assert!(object.maps["TABLES"].inner().is_some());
        for (name, outer) in &object.maps {
            for map in outer.inner().iter().chain([outer]) {
                assert!(MAP_KINDS.iter().any(|&kind| kind as u32 == map.map_type()), "{name}");
                assert_eq!(map.map_flags() & !MAP_FLAGS, 0, "{name}");
            }
        }
    }
}

/// arm64's unwinders and counter pass this kernel's verifier. Only `sample` reads the CPU's registers.
#[test]
fn arm64_stages_pass_the_verifier() {
    let mut programs = aya::EbpfLoader::new().btf(None).load_file(path("aarch64")).unwrap();
    let runtimes = Unwinder::ALL.into_iter().flat_map(Unwinder::stages).map(|stage| stage.1);
    let labels = LabelStage::ALL.map(LabelStage::program);
    for name in ["unwind", "goroutine", "count"].into_iter().chain(runtimes).chain(labels) {
        super::programs::load_program(&mut programs, name).unwrap();
    }
}
