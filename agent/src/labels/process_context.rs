//! Reads OpenTelemetry's process context (OTEP 4719): a small mapping with a known name, which points
//! at a protobuf message.

use std::os::unix::ffi::OsStrExt as _;

use bytemuck::{Pod, Zeroable};
use prost::Message;

use crate::binary::CodeRange;
use crate::runtimes::Memory;

const MAPPING_NAMES: [&[u8]; 3] =
    [b"/memfd:OTEL_CTX", b"[anon:OTEL_CTX]", b"[anon_shmem:OTEL_CTX]"];
const SIGNATURE: [u8; 8] = *b"OTEL_CTX";
const VERSION: u32 = 2;
const MAX_PAYLOAD_BYTES: u32 = 64 << 10;
/// The forms of thread context that the kernel reads.
const SCHEMAS: [&str; 2] = ["tlsdesc_v1_dev", "tls_v1"];
/// The kernel has a bit for each, in one word.
const MAX_ATTRIBUTES: usize = 64;
const MAX_NAME_BYTES: usize = 64;

/// What the mapping begins with. Each update changes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub(super) struct Publication {
    signature: [u8; 8],
    version: u32,
    payload_bytes: u32,
    /// 0 during an update.
    published_nanos: u64,
    payload: u64,
}

/// `opentelemetry.proto.processcontext.v1development.ProcessContext`, as far as it is used here.
#[derive(Message)]
pub(super) struct ProcessContext {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, tag = "1")]
    string_value: String,
    #[prost(message, optional, tag = "5")]
    array_value: Option<ArrayValue>,
}

#[derive(Message)]
struct ArrayValue {
    #[prost(message, repeated, tag = "1")]
    values: Vec<AnyValue>,
}

/// The address of the context among a process's mappings.
pub(super) fn find(mappings: &[CodeRange]) -> Option<u64> {
    let is_context = |mapping: &&CodeRange| {
        MAPPING_NAMES.iter().any(|name| mapping.path.as_os_str().as_bytes().starts_with(name))
    };
    mappings.iter().find(is_context).map(|mapping| mapping.start)
}

impl ProcessContext {
    /// `None` also while it is being updated.
    pub(super) fn read(address: u64, memory: &Memory) -> Option<(Publication, Self)> {
        let before: Publication = memory.get(address, 0)?;
        let Publication { signature, version, payload_bytes, published_nanos, payload } = before;
        let is_ready = (signature, version) == (SIGNATURE, VERSION) && published_nanos != 0;
        if !is_ready || payload_bytes > MAX_PAYLOAD_BYTES {
            return None;
        }
        let payload = memory.afresh().bytes(payload, 0, payload_bytes as usize)?;
        if memory.afresh().get(address, 0) != Some(before) {
            return None;
        }
        Some((before, Self::decode(&*payload).ok()?))
    }

    pub(super) fn has_thread_contexts(&self) -> bool {
        SCHEMAS.contains(&self.text("threadlocal.schema_version"))
    }

    /// The names of the thread contexts' attributes, by index. One that is too long is empty, so
    /// that its label is left out.
    pub(super) fn attribute_names(&self) -> impl Iterator<Item = &str> {
        let list =
            self.get("threadlocal.attribute_key_map").and_then(|map| map.array_value.as_ref());
        let names = list.into_iter().flat_map(|list| &list.values).take(MAX_ATTRIBUTES);
        names.map(|name| &*name.string_value).map(|name| match name.len() {
            ..=MAX_NAME_BYTES => name,
            _ => "",
        })
    }

    /// An attribute of the process or of its resource. It is empty if there is none.
    pub(super) fn text(&self, key: &str) -> &str {
        self.get(key).map_or("", |value| &value.string_value)
    }

    fn get(&self, key: &str) -> Option<&AnyValue> {
        let of_resource = self.resource.iter().flat_map(|resource| &resource.attributes);
        self.attributes.iter().chain(of_resource).find(|pair| pair.key == key)?.value.as_ref()
    }
}
