//! Reads the pprof labels of the goroutine that the thread works for.
//!
//! The layouts are those of Go's `src/runtime/pprof/label.go` and, for a map, `src/runtime/map.go`.

use pilotlight_agent_ebpf::labels::{GoLabels, MAX_NAME_BYTES, MAX_PAIRS, PairHeader};
use pilotlight_agent_ebpf::runtimes::ReadMemory as _;
use pilotlight_agent_ebpf::runtimes::go::G_M;
use pilotlight_agent_ebpf::unwind::{Arch, Base, GeneralRegisters};

use super::{Pairs, read};
use crate::memory::UserMemory;
use crate::registers::ARCH;
use crate::scratch::reload;
use crate::task::Task;

/// What tracers call their IDs. One that is spelled in another way is counted as any label is.
const ID_NAMES: [u64; 6] = [
    Pairs::hash_of("span id"),
    Pairs::hash_of("local root span id"),
    Pairs::hash_of("span_id"),
    Pairs::hash_of("root_span_id"),
    Pairs::hash_of("profile_id"),
    Pairs::hash_of("trace_id"),
];

/// A bucket is a byte for each of its slots, their keys, their values, and the bucket that it
/// overflows into.
const SLOTS: usize = 8;
const BUCKET_WORDS: usize = 1 + 4 * SLOTS + 1;
const BUCKET_BYTES: u64 = 8 * BUCKET_WORDS as u64;
/// `minTopHash`: a slot whose byte is lower holds nothing.
const OCCUPIED: u8 = 5;
/// A map of [`MAX_PAIRS`] has four, and each may overflow once.
const MAX_BUCKETS: usize = 8;

/// Where the texts of a goroutine's labels are, and the state of the search for them.
#[repr(C)]
pub struct Strings {
    count: u64,
    /// For each label, the address and length of its name, and those of its value.
    labels: [[u64; 4]; 2 * MAX_PAIRS],
    is_id: u64,
    /// The bucket that is read next, and the part of the map's array that follows.
    next: u64,
    rest: [u64; 2],
    bucket: [u64; BUCKET_WORDS],
}

impl Strings {
    #[inline(always)]
    pub fn take(
        &mut self,
        settings: &GoLabels,
        general: &GeneralRegisters,
        memory: UserMemory,
        pairs: &mut Pairs,
    ) {
        let Some(set) = label_set(settings, general, memory) else { return };
        self.count = 0;
        if settings.is_map != 0 {
            self.find_in_map(set, memory);
        } else {
            self.find_in_slice(set, memory);
        }
        for index in 0..MAX_PAIRS {
            if index as u64 >= reload(&self.count) {
                break;
            }
            self.take_label(index, pairs);
        }
    }

    #[inline(always)]
    fn take_label(&mut self, index: usize, pairs: &mut Pairs) -> Option<()> {
        let [name, name_bytes, value, value_bytes] = &self.labels[index];
        if reload(name_bytes) > MAX_NAME_BYTES {
            return None;
        }
        pairs.begin(0);
        pairs.take_text(*name, reload(name_bytes))?;
        let hash = pairs.hash();
        // `contains` would be a call.
        self.is_id = ID_NAMES.iter().fold(false, |found, &id| found | (id == hash)).into();
        pairs.take_text(*value, reload(value_bytes))?;
        let header = PairHeader::new(PairHeader::NAMED, reload(name_bytes), reload(value_bytes));
        pairs.finish(header, reload(&self.is_id) != 0);
        Some(())
    }

    #[inline(always)]
    fn find_in_slice(&mut self, set: u64, memory: UserMemory) {
        let [first, length] = memory.words(set);
        self.count = length.min(MAX_PAIRS as u64);
        let bytes = 32 * (reload(&self.count) % (2 * MAX_PAIRS as u64));
        if read(self.labels.as_flattened_mut(), bytes, first).is_none() {
            self.count = 0;
        }
    }

    #[inline(always)]
    fn find_in_map(&mut self, set: u64, memory: UserMemory) {
        let [length, flags, buckets] = memory.words(memory.word(set));
        if length == 0 {
            return;
        }
        let log_buckets = flags >> 8 & 0x1f;
        self.next = buckets;
        self.rest = [BUCKET_BYTES, BUCKET_BYTES << log_buckets].map(|at| buckets.wrapping_add(at));
        for _ in 0..MAX_BUCKETS {
            if read(&mut self.bucket, BUCKET_BYTES, reload(&self.next)).is_none() {
                return;
            }
            for slot in 0..SLOTS {
                if (reload(&self.bucket[0]) >> (8 * slot)) as u8 >= OCCUPIED {
                    self.note(slot);
                }
            }
            self.next = reload(&self.bucket[BUCKET_WORDS - 1]);
            if self.next == 0 {
                self.next = reload(&self.rest[0]);
                if self.next >= reload(&self.rest[1]) {
                    return;
                }
                self.rest[0] = self.next.wrapping_add(BUCKET_BYTES);
            }
        }
    }

    #[inline(always)]
    fn note(&mut self, slot: usize) {
        let count = reload(&self.count) as usize % self.labels.len();
        let [name, value] = [1 + 2 * slot, 1 + 2 * (SLOTS + slot)];
        let bucket = &self.bucket;
        self.labels[count] = [bucket[name], bucket[name + 1], bucket[value], bucket[value + 1]];
        self.count = (count + 1).min(MAX_PAIRS) as u64;
    }
}

/// `g.m.curg.labels`. On the system stack `g` is the thread's own, and has none.
///
/// A read at a null pointer faults, which costs far more than testing for one.
#[inline(always)]
fn label_set(settings: &GoLabels, general: &GeneralRegisters, memory: UserMemory) -> Option<u64> {
    let non_null = |address: u64| (address != 0).then_some(address);
    let g = match ARCH {
        Arch::X86_64 => memory
            .word(Task::current().thread_pointer().wrapping_add_signed(settings.tls_offset.into())),
        Arch::Arm64 => Base::of_dwarf(ARCH, 28)?.value_in(general),
    };
    let thread = non_null(memory.field(non_null(g)?, G_M))?;
    let running = non_null(memory.field(thread, settings.m_curg))?;
    let set = non_null(memory.field(running, settings.g_labels))?;
    // C code may keep anything in arm64's register.
    (memory.field(running, G_M) == thread).then_some(set)
}
