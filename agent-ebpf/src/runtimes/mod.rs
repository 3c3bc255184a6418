//! The unwinders of language runtimes. Each is a pure function of some settings, which the agent
//! works out for one process, and of that process's [memory](ReadMemory).
//!
//! They name nothing. For each frame they give a [`Reference`], which the agent looks up.

pub mod dotnet;
pub mod go;
pub mod hotspot;
pub mod interpreter;
pub mod php;
pub mod python;
pub mod ruby;
mod thread_local;
pub mod v8;

use bytemuck::{Pod, Zeroable};

pub use self::thread_local::ThreadLocal;
use crate::maps::{FileId, Mapping};

/// A runtime's programs.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Unwinder {
    Python,
    HotSpot,
    V8,
    Php,
    Ruby,
    Dotnet,
}

/// A program of a runtime, by its slot in `STAGES`.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Python = crate::maps::GOROUTINE_STAGE + 1,
    UnderPython,
    PythonJit,
    Spills,
    HotSpot,
    Frozen,
    Php,
    Ruby,
    Dotnet,
    V8,
}

impl Unwinder {
    pub const ALL: [Self; 6] =
        [Self::Python, Self::HotSpot, Self::V8, Self::Php, Self::Ruby, Self::Dotnet];

    /// Each with its name in the object.
    pub fn stages(self) -> &'static [(Stage, &'static str)] {
        match self {
            Self::Python => &[
                (Stage::Python, "python"),
                (Stage::UnderPython, "under_python"),
                (Stage::PythonJit, "python_jit"),
            ],
            Self::HotSpot => {
                &[(Stage::Spills, "spills"), (Stage::HotSpot, "hotspot"), (Stage::Frozen, "frozen")]
            }
            Self::V8 => &[(Stage::V8, "v8")],
            Self::Php => &[(Stage::Php, "php")],
            Self::Ruby => &[(Stage::Ruby, "ruby")],
            Self::Dotnet => &[(Stage::Dotnet, "dotnet")],
        }
    }
}

/// The value of `RUNTIMES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[non_exhaustive]
pub struct Runtime {
    /// The stage that runs before the native walk, or 0.
    pub first_stage: u64,
    pub claim: Claim,
    settings: [u64; 26],
}

impl Runtime {
    /// Has `first` run before the native walk, to take frames that are kept apart from that stack.
    #[must_use]
    pub fn beginning_with(self, first: Stage) -> Self {
        Self { first_stage: first as u64, ..self }
    }

    /// One whose frames are on the native stack: those of anonymous code, and of a part of a file.
    pub fn on_the_stack(
        stage: Stage,
        settings: impl Pod,
        (file, offsets): (FileId, core::ops::Range<u32>),
    ) -> Self {
        let bytes = offsets.end.saturating_sub(offsets.start);
        let claim = Claim { stage: stage as u32, file, offset: offsets.start, bytes };
        Self { claim, ..Self::with(settings) }
    }

    fn with<T: Pod>(settings: T) -> Self {
        let mut runtime = Self::zeroed();
        let room: &mut [u8] = bytemuck::cast_slice_mut(&mut runtime.settings);
        room[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&settings));
        runtime
    }

    /// `T` is made of whole words.
    #[inline(always)]
    pub fn settings<T: Pod>(&self) -> Option<&T> {
        let words = self.settings.get(..size_of::<T>() / 8)?;
        bytemuck::try_cast_slice(words).ok()?.first()
    }
}

/// The code whose frames a runtime's stage walks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[non_exhaustive]
pub struct Claim {
    /// 0 if there is none.
    pub stage: u32,
    file: FileId,
    offset: u32,
    bytes: u32,
}

impl Claim {
    #[inline(always)]
    pub fn covers(&self, mapping: &Mapping, address: u64) -> bool {
        let in_part = || mapping.offset_of(address).wrapping_sub(self.offset) < self.bytes;
        self.stage != 0
            && (mapping.file == FileId::ANONYMOUS || mapping.file == self.file && in_part())
    }
}

/// A frame of a runtime. In a record it takes three words, the first with [`Self::TAG`].
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Reference {
    /// Of what describes the function.
    pub address: u64,
    /// Where in the function the frame is.
    pub position: u64,
    /// Tells the function from any other that has had, or will have, its address.
    pub check: u64,
}

impl Reference {
    pub const TAG: u64 = 0x2 << 60;
    /// On one word that follows the frames of a thread found asleep: its thread pointer.
    pub const THREAD_TAG: u64 = 0x3 << 60;
    pub const TAG_MASK: u64 = 0xf << 60;
    /// Stands for callers past the limit.
    pub const CUT: Self = Self { address: 0, position: 0, check: 0 };
    /// Stands for no frame, where an older verifier would see an `Option`'s unset words being copied.
    pub const NONE: Self = Self { address: u64::MAX, position: 0, check: 0 };

    #[inline(always)]
    pub fn is_some(&self) -> bool {
        self.address != Self::NONE.address
    }
}

/// An odd number that spreads a word's bits upwards when it is multiplied by it.
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Adds a word to a hash that makes a key.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(32) ^ word).wrapping_mul(SPREAD)
}

/// The words of a [`ReadMemory::pair`] are less than this far apart.
pub const MAX_PAIR_BYTES: u32 = 512;

/// A process's memory. The agent needs only [`Self::words`]. The other methods say how words are
/// used, which lets the kernel get them with fewer calls of its helper.
pub trait ReadMemory: Copy {
    /// All are 0 if any cannot be read.
    fn words<const N: usize>(self, address: u64) -> [u64; N];

    #[inline(always)]
    fn word(self, address: u64) -> u64 {
        let [word] = self.words(address);
        word
    }

    /// The word at `offset` from `base`.
    #[inline(always)]
    fn field(self, base: u64, offset: u32) -> u64 {
        self.word(base.wrapping_add(offset.into()))
    }

    /// Aligned words of a stack that is walked upwards, as the native one is.
    #[inline(always)]
    fn stack<const N: usize>(self, address: u64) -> [u64; N] {
        self.words(address)
    }

    /// Says that what lies below `address` will be asked of [`Self::prefetched`].
    #[inline(always)]
    fn prefetch_below(self, _address: u64) {}

    #[inline(always)]
    fn prefetched<const N: usize>(self, address: u64) -> [u64; N] {
        self.words(address)
    }

    /// An aligned word, and the field `distance` bytes further on. Only that field's own bits are
    /// sure to be right.
    #[inline(always)]
    fn pair(self, address: u64, distance: u32) -> [u64; 2] {
        [self.word(address), self.field(address, distance)]
    }

    /// At most three words that `find` works out. They depend only on `key`, for as long as a
    /// thread stands still.
    #[inline(always)]
    fn once<const N: usize>(self, _key: u64, find: impl FnOnce() -> [u64; N]) -> [u64; N] {
        find()
    }

    /// A word that `find` works out. Under a key, it is the same in every sample of the process, if
    /// `find` also says that all its reads went well.
    #[inline(always)]
    fn kept(self, _key: Option<u64>, find: impl FnOnce() -> (u64, bool)) -> u64 {
        find().0
    }

    /// Returns `word`, in a way that makes a verifier forget how that was found.
    #[inline(always)]
    fn settle(self, word: u64) -> u64 {
        word
    }
}

/// Some neighbouring words of an object.
struct Fields<const N: usize>([u64; N]);

impl<const N: usize> Fields<N> {
    /// The field at `offset` from the first, in the lowest bits.
    #[inline(always)]
    fn at(&self, offset: u32) -> u64 {
        self.0[(offset as usize / 8).min(N - 1)] >> (8 * (offset % 8))
    }
}
