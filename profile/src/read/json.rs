//! Tells apart the profiles that are saved as JSON.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Contents, Limits, ReadError, Result, cpuprofile, speedscope, within};
use crate::meter;

/// Parsed JSON takes several times its size, so it gets this part of the limit on bytes.
const PART_OF_LIMIT: usize = 4;

#[derive(Deserialize)]
struct Outline {
    nodes: Option<IgnoredAny>,
    profiles: Option<IgnoredAny>,
}

/// A folded stack can start with a brace too, as `{main}` does in PHP.
pub(super) fn starts_object(text: &str) -> bool {
    let inside = text.trim_start().strip_prefix('{');
    inside.is_some_and(|inside| inside.trim_start().starts_with(['"', '}']))
}

pub(super) fn read(text: &str, limits: Limits) -> Result<Contents> {
    within(text.len(), limits.bytes / PART_OF_LIMIT, "bytes of JSON")?;
    // A number of one digit, with its comma, becomes 8 bytes in a vector that may be half empty.
    meter::charge(text.len() * 8)?;
    match parse(text)? {
        Outline { nodes: Some(_), .. } => cpuprofile::read(parse(text)?, limits),
        Outline { profiles: Some(_), .. } => speedscope::read(parse(text)?, limits),
        Outline { .. } => Err(ReadError::Unknown("it is JSON with no `nodes` or `profiles`")),
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| ReadError::Json(error.to_string()))
}

pub(super) fn invalid(why: &str) -> ReadError {
    ReadError::Json(why.into())
}
