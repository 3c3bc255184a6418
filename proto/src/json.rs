//! Fields in protobuf's JSON. Any number may be read from a string, and 64-bit ones are written as one.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

use crate::querier::ProfileFormat;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a number is not of its field's type")]
enum Written<T> {
    Bare(T),
    Quoted(String),
}

pub(crate) fn number<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + FromStr<Err: Display> + Default,
{
    match Option::<Written<T>>::deserialize(from)? {
        None => Ok(T::default()),
        Some(Written::Bare(number)) => Ok(number),
        Some(Written::Quoted(text)) => text.parse().map_err(Error::custom),
    }
}

/// Takes a name or a number. A name that is not known becomes a number that is not known.
pub(crate) fn profile_format<'de, D: Deserializer<'de>>(from: D) -> Result<i32, D::Error> {
    Ok(match Option::<Written<i32>>::deserialize(from)? {
        None => 0,
        Some(Written::Bare(number)) => number,
        Some(Written::Quoted(name)) => ProfileFormat::from_str_name(&name).map_or(-1, i32::from),
    })
}

pub(crate) fn quoted<S: Serializer>(number: &impl Display, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(number)
}

pub(crate) fn each_quoted<S: Serializer>(
    numbers: &[impl Display],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(numbers.iter().map(ToString::to_string))
}

/// For bytes that other copies of the message declare as strings.
pub(crate) fn each_as_text<S: Serializer>(texts: &[Vec<u8>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(texts.iter().map(|text| String::from_utf8_lossy(text)))
}
