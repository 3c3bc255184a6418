//! The parts of `pilotlight capture`: following a capture, and fetching, naming and saving its files.

pub(crate) mod follow;
pub(crate) mod names;
pub(crate) mod patch_flags;
pub(crate) mod progress;
pub(crate) mod save;
pub(crate) mod source;
pub(crate) mod upload_flags;
