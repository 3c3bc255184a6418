//! Numbers in protobuf's JSON: any may be read from a string, and 64-bit ones are written as one.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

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

pub(crate) fn quoted<S: Serializer>(number: &i64, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(number)
}

pub(crate) fn each_quoted<S: Serializer>(numbers: &[i64], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(numbers.iter().map(i64::to_string))
}
