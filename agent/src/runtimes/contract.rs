//! All that a language has to provide.
//!
//! | step | runs | method |
//! |---|---|---|
//! | recognise | in a reader process, once for each distinct file | [`Language::recognise`] |
//! | attach | on a worker, once for each process that maps that file | [`Language::attach`] |
//! | interleave | on the sampler's thread, for each new stack | [`Language::interleave`] |
//! | follow mappings | on a worker, before each batch of names | [`Runtime::catch_up`] |
//! | name | on a worker, for each new frame | [`Runtime::name`] |
//! | correct the unwinder | on a worker, after each batch of names | [`Runtime::new_settings`] |
//! | walk a stuck thread | on a worker, for each that is found | [`Runtime::frames_of`] or [`Runtime::step`] |

use std::ops::Range;
use std::path::Path;

use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::runtimes::{self as kernel, Reference, Unwinder};
use pilotlight_agent_ebpf::unwind::{End, Registers};

use super::{Functions, Memory};
use crate::binary::Image;
use crate::binary::elf::Elf;
use crate::stack::{Line, Record, Unnamed};

/// What an executable file says of the runtime in it. It is sent from the reader with serde.
pub(super) trait Language {
    /// `None` unless the file holds this language's runtime.
    fn recognise(elf: &Elf<'_>) -> Option<Self>
    where
        Self: Sized;

    /// Reads from a process what its unwinder needs. An address in the file is `bias` lower than in
    /// the process, where `mapping` holds its code.
    fn attach(&self, bias: u64, mapping: &Mapping, memory: &Memory) -> Result<Attached, Refusal>;

    /// Whether some code of a file, which has no unwind table, is known to have frame pointers.
    fn keeps_frame_pointers(_elf: &Elf<'_>, _code: &Range<u64>) -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Whether a file should be looked at although no stack reaches it. A stack that is cut in a
    /// JIT's code may never get as far as the JIT.
    fn is_worth_a_look(_path: &Path) -> bool
    where
        Self: Sized,
    {
        false
    }

    /// The offsets in its file of code whose frames it walks itself, as it does those of generated code.
    fn own_code(&self) -> Range<u32> {
        0..0
    }

    /// The offsets in its file of code that is mapped apart, and treated as if it had been generated.
    fn bundled_code(&self) -> Range<u32> {
        0..0
    }

    /// Whether its frames are apart from the native stack, as most interpreters' are. If so, it needs
    /// [`Self::interleave`] and [`Runtime::frames_of`].
    fn keeps_frames_apart(&self) -> bool {
        false
    }

    /// Makes one stack of the runtime's frames and the native ones. `file` is this binary, and `lack`
    /// is the reason to give where the runtime's frames are missing.
    fn interleave(&self, _file: FileId, _record: &mut Record, _lack: Unnamed) {}
}

/// A runtime in one process. Nothing that it reads can be trusted, or be expected to stay.
pub(super) trait Runtime: Send {
    /// The functions that a frame stands for, outermost first: most often its own, and then each call
    /// that is inlined in it. It is asked again, a few times in each interval, after `None` or a
    /// [provisional](Line::provisional) line.
    fn name(
        &mut self,
        reference: Reference,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Vec<Line>>;

    /// What the unwinder is to be told from now on, if naming has shown that it needs something new.
    fn new_settings(&mut self) -> Option<kernel::Runtime> {
        None
    }

    /// Whether a name that cannot be read may be back in its place a moment later.
    fn has_fleeting_names(&self) -> bool {
        false
    }

    /// The memory of what it keeps for [`Self::name`], apart from the functions.
    fn cache_bytes(&self) -> usize {
        0
    }

    fn clear_cache(&mut self) {}

    /// The frames of a thread that is asleep, if they are kept apart from the native stack.
    fn frames_of(&self, _thread_pointer: u64, _memory: &Memory) -> Vec<Reference> {
        Vec::new()
    }

    /// One step in the stack of a thread that is asleep, if its frames are on the native stack.
    fn step(&self, _at: &Registers, _is_in_file: bool, _memory: &Memory) -> Option<Stepped> {
        None
    }

    /// Reads what has changed since the last call. It returns the code that has been generated for
    /// good meanwhile, and that is walked as a library's is.
    fn catch_up(&mut self, _memory: &Memory) -> Vec<Image> {
        Vec::new()
    }
}

/// A frame, or [`Reference::NONE`] for the runtime's book-keeping, and its caller's registers.
pub(super) type Stepped = (Reference, Result<Registers, End>);

/// What a process's unwinder has to be told, and what names its frames.
pub(super) struct Attached {
    pub(super) unwinder: Unwinder,
    pub(super) settings: kernel::Runtime,
    pub(super) runtime: Box<dyn Runtime>,
}

/// Why a process could not be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Unsupported,
    /// It is still starting, or its memory is out of reach.
    NotYet,
}
