//! A function's lines beside their source, for the command line and the page alike.
//!
//! A [`Version`] says which build the lines are of, and [`Files`] are that build's. `paths` finds
//! the files that a frame's path may stand for, and `fit` checks that one of them really holds the
//! function. Whatever is in doubt has no source, and says why.

mod fit;
mod link;
mod paths;
#[cfg(test)]
mod tests;
mod version;

use std::collections::BTreeSet;

use pilotlight_profile::FrameKind;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::link::{guessed_url, url};
pub use self::version::{NoSuchRevision, Version};
use crate::analysis::FunctionDetail;

/// A larger file is not read.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// Of the files that one function's lines are in, only the hottest are read.
const MAX_FILES: usize = 8;
/// Of each file, only the hottest lines are given.
const MAX_LINES: usize = 500;
const MAX_LINE_CHARS: usize = 400;
/// So many lines are given before and after each that has a cost.
const CONTEXT_LINES: u32 = 2;

/// The files of one commit, or of a directory.
pub trait Files {
    /// From the top, with `/` between their components.
    fn paths(&self) -> impl Iterator<Item = &str>;
    /// The error says what failed, and what to do.
    fn read(&self, path: &str) -> Result<Vec<u8>, String>;
}

/// The source of those lines of a function that are in one file, or why there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Excerpt {
    /// As the function's lines name it.
    pub file: String,
    /// Its path in the repository, if it was found there.
    pub path: Option<String>,
    /// The file at the revision, on the repository's host. Without `path`, it is a guess.
    pub url: Option<String>,
    /// The lines that have a cost and those around them, in order.
    pub lines: Vec<SourceLine>,
    /// Why there are no lines, and what to do.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SourceLine {
    pub line: u32,
    /// With spaces for tabs.
    pub text: String,
}

impl Excerpt {
    pub fn text_of(&self, line: u32) -> Option<&str> {
        let index = self.lines.binary_search_by_key(&line, |known| known.line).ok()?;
        Some(&self.lines[index].text)
    }
}

/// One for each file that the function has lines in, hottest first.
pub fn excerpts(function: &FunctionDetail, files: &impl Files) -> Vec<Excerpt> {
    let of_file = |file: &str| {
        excerpt(function, file, files).unwrap_or_else(|problem| without_source(file, problem))
    };
    files_of(function).into_iter().map(of_file).collect()
}

/// The same where no file can be read. A library's file still says that it is one.
pub fn no_excerpts(function: &FunctionDetail, problem: &str) -> Vec<Excerpt> {
    let of_file = |file: &str| {
        without_source(file, paths::own(function, file).err().unwrap_or_else(|| problem.into()))
    };
    files_of(function).into_iter().map(of_file).collect()
}

/// Whether any of the function's lines may be in the application's repository.
pub fn has_own_lines(function: &FunctionDetail) -> bool {
    files_of(function).into_iter().any(|file| paths::own(function, file).is_ok())
}

/// What a reader has to know of the function's lines in its language, if anything.
pub fn caveat(function: &FunctionDetail) -> Option<&'static str> {
    let lacks_lines = function.without_line.total > 0;
    Some(match function.kind {
        FrameKind::Jvm if function.own > 0 && !function.lines.is_empty() => {
            "a compiled method's self time is on its next call or loop, unless the JVM has \
             -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"
        }
        FrameKind::Js if lacks_lines => "Node has lines only in optimised code",
        FrameKind::Php | FrameKind::Ruby if lacks_lines && !function.file.is_empty() => {
            "code that a JIT has compiled has lines only at its calls"
        }
        FrameKind::Native if function.lines.is_empty() => {
            "native code has lines only with its debug information (build it with -g, and if it \
             is then stripped, give its debug file to `symbols upload`)"
        }
        FrameKind::Dotnet => ".NET's methods have no lines, which are only in PDB files",
        FrameKind::Kernel => "the kernel's functions have no lines",
        _ => return None,
    })
}

fn without_source(file: &str, problem: String) -> Excerpt {
    Excerpt { file: file.to_owned(), problem: Some(problem), ..Excerpt::default() }
}

fn files_of(function: &FunctionDetail) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    let files = function.lines.iter().map(|line| &*line.file);
    files.filter(|&file| seen.insert(file)).take(MAX_FILES).collect()
}

fn excerpt(function: &FunctionDetail, file: &str, files: &impl Files) -> Result<Excerpt, String> {
    let sampled = function.lines.iter().filter(|line| line.file == file).map(|line| line.line);
    let sampled = Vec::from_iter(sampled.take(MAX_LINES));
    let wanted = paths::own(function, file)?;
    let candidates = paths::candidates(&wanted, files.paths())?;
    let mut fitting = Vec::new();
    for &path in &candidates {
        let bytes = files.read(path)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
        if fit::holds(function, file, &sampled, &lines) {
            fitting.push((path, around(&sampled, &lines)));
        }
    }
    match fitting.pop() {
        Some((path, lines)) if fitting.is_empty() => {
            Ok(Excerpt { file: file.into(), path: Some(path.into()), lines, ..Excerpt::default() })
        }
        Some(_) => Err(paths::ambiguity(&candidates)),
        None => Err(format!(
            "{} does not have this function at these lines (check that the program was built \
             from this revision, and that its image does not have the labels of a base image)",
            candidates.join(" or ")
        )),
    }
}

fn around(sampled: &[u32], lines: &[&str]) -> Vec<SourceLine> {
    let near =
        |&line: &u32| line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES);
    let with_text = |line: u32| {
        let whole = lines.get((line as usize).checked_sub(1)?)?.trim_end();
        let mut text = String::from_iter(whole.chars().take(MAX_LINE_CHARS));
        if text.len() < whole.len() {
            text.push('…');
        }
        Some(SourceLine { line, text: text.replace('\t', "    ") })
    };
    BTreeSet::from_iter(sampled.iter().flat_map(near)).into_iter().filter_map(with_text).collect()
}
