//! The unwinders of language runtimes. Each is a pure function of some settings, which the agent
//! works out for one process, and a reader of that process's words, which gives 0 where it fails.
//!
//! They name nothing. For each frame they give a [`Reference`], which the agent looks up.

pub mod go;
pub mod hotspot;
pub mod python;
pub mod v8;

use bytemuck::{Pod, Zeroable};

use crate::maps::{FileId, Mapping};

/// A runtime's programs.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Unwinder {
    Python,
    HotSpot,
    V8,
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
    V8,
}

impl Unwinder {
    pub const ALL: [Self; 3] = [Self::Python, Self::HotSpot, Self::V8];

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
    /// One that keeps its frames apart from the native stack, as an interpreter does. `first` takes
    /// those, and `jit` walks anonymous code.
    pub fn beside_the_stack(first: Stage, jit: Stage, settings: impl Pod) -> Self {
        let walker = Self::on_the_stack(jit, settings, (FileId::ANONYMOUS, 0..0));
        Self { first_stage: first as u64, ..walker }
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
}

/// Reads neighbouring words at one go, which costs the kernel little more than reading one.
pub trait ReadWords: Copy {
    /// All are 0 if any cannot be read.
    fn at<const N: usize>(self, address: u64) -> [u64; N];
}

/// The first `N` words of an object.
struct Header<const N: usize> {
    address: u64,
    words: [u64; N],
}

impl<const N: usize> Header<N> {
    #[inline(always)]
    fn read(address: u64, words: impl ReadWords) -> Self {
        Self { address, words: words.at(address) }
    }

    /// The field at `offset`, in the lowest bits.
    #[inline(always)]
    fn field(&self, offset: u32) -> u64 {
        self.words[(offset as usize / 8).min(N - 1)] >> (8 * (offset % 8))
    }
}

/// The word at `offset` from `base`.
#[inline(always)]
fn field(read: impl Fn(u64) -> u64, base: u64, offset: u32) -> u64 {
    read(base.wrapping_add(offset.into()))
}
