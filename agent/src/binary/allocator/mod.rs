//! Finds the instructions at which a file's code allocates and frees memory.

mod pymalloc;

use std::collections::BTreeMap;

use object::{Object as _, ObjectSymbol as _};
use pilotlight_agent_ebpf::allocations::Action;
use pilotlight_agent_ebpf::unwind::Arch;
use serde::{Deserialize, Serialize};

use super::elf::{Elf, go};

/// Real files have under 1,000.
const MAX_SITES: usize = 4096;
/// jemalloc, as it is built for Rust and by default, then mimalloc and tcmalloc.
const PREFIXES: [&str; 4] = ["_rjem_", "je_", "mi_", "tc_"];

/// What a capture of leaks has to know of a file. Sent from the reader with serde.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Allocator {
    pub(crate) sites: Vec<Site>,
    pub(crate) runtime: Option<Runtime>,
}

/// The language runtime in a file, whose own heap is not that of `malloc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Runtime {
    Go,
    /// `minor` is 0 before 3.11, which first tells its version.
    Python {
        minor: u8,
        has_pools: bool,
    },
    /// With the entry of the function in which V8 samples an object, if it has that symbol.
    Node {
        sampler: Option<Site>,
    },
    HotSpot,
}

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Site {
    /// In the file.
    pub(crate) offset: u32,
    /// As in a [`Probe`](pilotlight_agent_ebpf::allocations::Probe).
    pub(crate) action: u8,
    pub(crate) operands: [u8; 2],
}

/// An action, with the numbers of the arguments that are its operands.
type Step = (Action, [usize; 2]);

impl Allocator {
    pub(crate) fn of(elf: &Elf<'_>) -> Self {
        let has = |name| elf.export(name).is_some();
        let mut sites = functions(elf);
        let runtime = if has("PyObject_Malloc") {
            let pools = pymalloc::sites(elf);
            let minor = elf.exported("Py_Version").map_or(0, |version| (version >> 16) as u8);
            let has_pools = !pools.is_empty();
            sites.extend(pools);
            Some(Runtime::Python { minor, has_pools })
        } else if has("node_module_register") {
            Some(Runtime::Node { sampler: v8_sampler(elf) })
        } else if has("gHotSpotVMStructs") {
            Some(Runtime::HotSpot)
        } else {
            go::minor_version(elf).map(|_| Runtime::Go)
        };
        sites.truncate(MAX_SITES);
        Self { sites, runtime }
    }
}

/// The entries of an allocator's functions. C++'s operators count only beside the others, as those of
/// its own library just call them.
fn functions(elf: &Elf<'_>) -> Vec<Site> {
    let mut found = BTreeMap::new();
    let mut is_allocator = false;
    for symbol in elf.file.dynamic_symbols().chain(elf.file.symbols()) {
        let is_function = symbol.kind() == object::SymbolKind::Text && symbol.is_definition();
        let Some(name) = symbol.name().ok().filter(|_| is_function) else { continue };
        let name = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let address = symbol.address();
        if let (Some(step), Some(code)) = (step_of(name), elf.offsets_of(address..address)) {
            is_allocator |= name == "malloc";
            found.insert(code.start, step);
        }
    }
    let is_glibc = elf.export("gnu_get_libc_version").is_some();
    let site = |(offset, (action, arguments))| {
        let action = if is_glibc && action == Action::FREE { Action::FREE_CHUNK } else { action };
        site(elf, offset, (action, arguments))
    };
    found.into_iter().filter(|_| is_allocator).map(site).collect()
}

fn v8_sampler(elf: &Elf<'_>) -> Option<Site> {
    const NAME: &str = "_ZN2v88internal20SamplingHeapProfiler12SampleObjectEmm";
    let mut symbols = elf.file.dynamic_symbols().chain(elf.file.symbols());
    let address = symbols.find(|it| it.is_definition() && it.name() == Ok(NAME))?.address();
    Some(site(elf, elf.offsets_of(address..address)?.start, (Action::SAMPLE_OBJECT, [1, 2])))
}

fn site(elf: &Elf<'_>, offset: u32, (action, arguments): Step) -> Site {
    // Where `pt_regs` has the first three arguments.
    let registers = match elf.arch {
        Arch::X86_64 => [14, 13, 12],
        Arch::Arm64 => [0, 1, 2],
    };
    Site { offset, action: action.0, operands: arguments.map(|argument| registers[argument]) }
}

fn step_of(name: &str) -> Option<Step> {
    // Parts that the compiler has split off, such as `_Znwm.cold`, are not entries.
    let is_operator =
        |starts: [&str; 2]| !name.contains('.') && starts.iter().any(|it| name.starts_with(it));
    match name {
        "malloc" | "valloc" | "mallocx" | "zalloc" | "malloc_aligned" | "zalloc_aligned" => {
            Some((Action::ALLOCATE, [0, 0]))
        }
        "aligned_alloc" | "memalign" => Some((Action::ALLOCATE, [1, 1])),
        "calloc" => Some((Action::ALLOCATE_ARRAY, [0, 1])),
        "posix_memalign" => Some((Action::ALLOCATE_INTO, [2, 0])),
        "realloc" | "rallocx" | "realloc_aligned" => Some((Action::RESIZE, [1, 0])),
        "free" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => {
            Some((Action::FREE, [0, 0]))
        }
        // Placement `new` and `delete` allocate and free nothing.
        "_ZnwmPv" | "_ZnamPv" | "_ZdlPvS_" | "_ZdaPvS_" => None,
        _ if is_operator(["_Znwm", "_Znam"]) => Some((Action::ALLOCATE, [0, 0])),
        _ if is_operator(["_ZdlPv", "_ZdaPv"]) => Some((Action::FREE, [0, 0])),
        _ => None,
    }
}
