//! The frames that a file asks its readers to drop, such as an allocator's own.

use regex::{Regex, RegexBuilder};

use super::tables::Tables;
use crate::limits::MAX_NAME_BYTES;
use crate::read::{ReadError, Result};

/// Memory for one compiled pattern, which bounds the time that it takes on a name.
const MAX_PATTERN_BYTES: usize = 256 << 10;

/// A file's `drop_frames`, and the exceptions in its `keep_frames`.
pub(super) struct Pruning {
    drop: Option<Regex>,
    keep: Option<Regex>,
}

impl Pruning {
    pub(super) fn of(tables: &Tables<'_>) -> Result<Self> {
        let compile = |index: i64| {
            let pattern =
                if index == 0 { "".into() } else { tables.text(index, MAX_NAME_BYTES)? };
            if pattern.is_empty() {
                return Ok(None);
            }
            let whole = format!("^(?:{pattern})$");
            let regex = RegexBuilder::new(&whole).size_limit(MAX_PATTERN_BYTES).build();
            regex.map(Some).map_err(|_| ReadError::Pprof("drop_frames or keep_frames is unusable"))
        };
        Ok(Self { drop: compile(tables.drop_frames)?, keep: compile(tables.keep_frames)? })
    }

    /// Whether a stack ends before this function. Patterns name it without its arguments.
    pub(super) fn drops(&self, function: &str) -> bool {
        let Some(drop) = &self.drop else { return false };
        let opens_arguments = |&(at, _): &(usize, &str)| {
            !function[..at].ends_with("operator") && !function[at..].starts_with("(anonymous ")
        };
        let end = function.match_indices('(').find(opens_arguments).map(|(at, _)| at);
        let name = &function[..end.unwrap_or(function.len())];
        drop.is_match(name) && !self.keep.as_ref().is_some_and(|keep| keep.is_match(name))
    }
}
