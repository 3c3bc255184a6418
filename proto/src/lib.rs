//! The pilotlight.v1 protocol.

/// Pilotlight's messages, and with the `grpc` feature its services.
#[expect(clippy::allow_attributes, clippy::allow_attributes_without_reason, reason = "generated")]
#[cfg_attr(feature = "grpc", expect(unused_qualifications, reason = "generated"))]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/pilotlight.v1.rs"));
}

/// The messages of a pprof file.
#[expect(clippy::allow_attributes, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod pprof {
    include!(concat!(env!("OUT_DIR"), "/pprof.rs"));
}

/// The messages of Pyroscope's query API that Grafana uses.
#[expect(clippy::allow_attributes, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod querier {
    include!(concat!(env!("OUT_DIR"), "/querier.v1.rs"));
}

pub mod capture;
pub mod go;
mod json;

/// The encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The most that the payload of one batch may weigh.
pub const MAX_BATCH_BYTES: usize = 16 << 20;

/// The most that a message to a collector may weigh: a batch and its envelope.
pub const MAX_REQUEST_BYTES: usize = MAX_BATCH_BYTES + 1024;

/// The most that one target's result in a capture may weigh: its profiles and its original files.
pub const MAX_DELIVERY_BYTES: usize = 48 << 20;

/// The sequence number of a batch that is an imported file, whose spool ID is a hash of it.
pub const IMPORT_SEQUENCE: u64 = i64::MAX.cast_unsigned();

/// The header in which a collector tells an agent its time, as it opens a stream.
pub const TIME_HEADER: &str = "pilotlight-unix-nanos";
