//! Walks the outermost message of a pprof file. Decoded whole, two bytes of it could take a hundred
//! in memory before any limit was checked.

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::{ReadError, Result, within};

pub(super) const SAMPLE_TYPE: u32 = 1;
pub(super) const SAMPLE: u32 = 2;
pub(super) const MAPPING: u32 = 3;
pub(super) const LOCATION: u32 = 4;
pub(super) const FUNCTION: u32 = 5;
pub(super) const STRING: u32 = 6;
pub(super) const DROP_FRAMES: u32 = 7;
pub(super) const KEEP_FRAMES: u32 = 8;
pub(super) const TIME: u32 = 9;
pub(super) const DURATION: u32 = 10;
pub(super) const PERIOD_TYPE: u32 = 11;
pub(super) const PERIOD: u32 = 12;
pub(super) const DEFAULT_TYPE: u32 = 14;

const MAX_ENTRY_BYTES: usize = 1 << 20;
const BROKEN: ReadError = ReadError::Pprof("its protobuf is broken");

pub(super) enum Value<'a> {
    Number(i64),
    Bytes(&'a [u8]),
    Other,
}

/// Takes the next field, with its tag, off the front.
fn next<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let (tag, wire_type) = decode_key(rest).ok()?;
    let value = match wire_type {
        WireType::Varint => Value::Number(decode_varint(rest).ok()?.cast_signed()),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Value::Bytes(rest.split_off(..length)?)
        }
        _ => {
            skip_field(wire_type, tag, rest, DecodeContext::default()).ok()?;
            Value::Other
        }
    };
    Some((tag, value))
}

pub(super) fn for_each_field<'a>(
    mut bytes: &'a [u8],
    mut visit: impl FnMut(u32, Value<'a>) -> Result<()>,
) -> Result<()> {
    while !bytes.is_empty() {
        let (tag, value) = next(&mut bytes).ok_or(BROKEN)?;
        visit(tag, value)?;
    }
    Ok(())
}

/// Visits the messages of one repeated field, which all use the same memory.
pub(super) fn for_each<M: Message + Default>(
    bytes: &[u8],
    wanted: u32,
    mut visit: impl FnMut(&M) -> Result<()>,
) -> Result<()> {
    let mut message = M::default();
    for_each_field(bytes, |tag, value| match value {
        Value::Bytes(bytes) if tag == wanted => {
            within(bytes.len(), MAX_ENTRY_BYTES, "bytes in a sample or location")?;
            message.clear();
            message.merge(bytes).map_err(|_| BROKEN)?;
            visit(&message)
        }
        _ => Ok(()),
    })
}

/// For a message that has only numbers in it.
pub(super) fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|_| BROKEN)
}

/// Tells a damaged profile from another kind of file.
pub(super) fn starts_like_pprof(mut bytes: &[u8]) -> bool {
    (0..3).all(|_| match next(&mut bytes) {
        Some((1..=6 | 11 | 13, Value::Bytes(_)) | (7..=10 | 12..=15, Value::Number(_))) => true,
        Some(_) | None => false,
    })
}
