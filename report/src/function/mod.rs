//! The one idea of a function, for tables, graphs, comparisons and regressions.
//!
//! Two frames are in the same function if they have the same [`Key`]: a name and a place. `names`
//! drops what is numbered anew, `numbering` lists the functions of a profile and its base, and
//! `label` writes and reads the text by which people tell namesakes apart.

mod label;
mod names;
mod numbering;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use pilotlight_profile::{Frame, FrameKind};

pub use self::label::{Pattern, labels};
pub use self::names::lasting;
pub(crate) use self::numbering::{Function, Functions, Usage};

/// The place of a function of which only the name is known.
const NOWHERE: &str = "unknown";
const PROCESS: &str = "process";
/// A file such as pprof's does not say which language a frame is in.
const SCRIPT_EXTENSIONS: [&str; 7] = ["py", "js", "mjs", "cjs", "ts", "rb", "php"];

/// What tells one function from another.
#[derive(Clone, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key<'a> {
    pub name: Cow<'a, str>,
    /// A script's file, a binary's name, `kernel` or `process`.
    pub place: &'a str,
}

/// How far apart the frames may be that are taken for one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Across {
    Runs,
    Builds,
}

impl Across {
    fn name(self, spelling: &str) -> Cow<'_, str> {
        match self {
            Self::Runs => names::of_any_run(spelling),
            Self::Builds => lasting(spelling),
        }
    }
}

impl<'a> Key<'a> {
    pub fn of(frame: &Frame<'a>) -> Self {
        Self { name: Across::Runs.name(frame.name()), place: place(frame) }
    }

    /// As one text, which is how a compacted block's lists hold it.
    pub fn encode(&self) -> String {
        format!("{}\0{}", self.name, self.place)
    }

    /// `None` for a text that [`Self::encode`] did not give.
    pub fn decode(text: &'a str) -> Option<Self> {
        text.rsplit_once('\0').map(|(name, place)| Self { name: name.into(), place })
    }
}

/// Lines of one compiled function can lie in many files, but scripts reuse names in every file.
pub(crate) fn is_scripted(frame: &Frame<'_>) -> bool {
    let extension = || frame.file.rsplit_once('.').map_or("", |(_, extension)| extension);
    match frame.kind {
        FrameKind::Python | FrameKind::Js | FrameKind::Php | FrameKind::Ruby => true,
        FrameKind::Unknown => SCRIPT_EXTENSIONS.contains(&extension()),
        _ => false,
    }
}

fn place<'a>(frame: &Frame<'a>) -> &'a str {
    let place = match frame.kind {
        FrameKind::Process => PROCESS,
        _ if frame.name().starts_with('[') => "",
        FrameKind::Kernel => "kernel",
        // A method's name holds its class and package.
        FrameKind::Jvm | FrameKind::Dotnet => "",
        // So do most of these, whose files move with each release of a gem or of the application.
        FrameKind::Php if !frame.name().starts_with('{') => "php",
        FrameKind::Ruby if frame.file.is_empty() || frame.name().contains(['#', '.']) => "ruby",
        FrameKind::Python if frame.file.is_empty() => "python",
        FrameKind::Js if frame.file.is_empty() => "js",
        _ if is_scripted(frame) => frame.file,
        _ => without_version(last_component(frame.module)),
    };
    if place.is_empty() { NOWHERE } else { place }
}

fn last_component(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, last)| last)
}

fn without_version(library: &str) -> &str {
    library.find(".so.").map_or(library, |end| &library[..end + ".so".len()])
}
