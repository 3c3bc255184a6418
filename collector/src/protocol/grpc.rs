//! gRPC's framing and protobuf's fields, for the readers that check a limit before they decode.

use axum::http::{HeaderMap, header};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// What precedes each message: a flag for compression, and the message's length.
pub(crate) const PREFIX_BYTES: usize = 5;
/// The route of an agent's stream.
pub(crate) const ATTACH: &str = "/pilotlight.v1.AgentService/Attach";

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let media_type = headers.get(header::CONTENT_TYPE);
    media_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// Takes a field off the front of a message. Gives its tag, and its bytes if it has a length.
pub(crate) fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Option<&'a [u8]>)> {
    let (tag, wire_type) = decode_key(rest).ok()?;
    if wire_type != WireType::LengthDelimited {
        skip_field(wire_type, tag, rest, DecodeContext::default()).ok()?;
        return Some((tag, None));
    }
    let length = decode_varint(rest).ok()? as usize;
    Some((tag, Some(rest.split_off(..length)?)))
}
