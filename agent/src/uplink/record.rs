//! One batch as a file in the spool. `docs/storage.md` describes it.

use bytes::{Buf, BufMut, Bytes};
use pilotlight_proto::v1::Batch;
use pilotlight_proto::v1::batch::Payload;

use crate::clock::Origin;

const MAGIC: &[u8; 4] = b"PLSP";
const VERSION: u16 = 2;
/// The magic, the version, the spool ID, the sequence number and the checksum.
const OVERHEAD_BYTES: usize = 4 + 2 + 16 + 8 + 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum RecordError {
    #[error("it is torn or corrupt")]
    Corrupt,
    #[error("it has format version {0}, which a newer Pilotlight wrote")]
    NewerVersion(u16),
}

pub(super) fn encode(spool_id: &[u8; 16], sequence: u64, origin: Origin, block: &[u8]) -> Bytes {
    let mut record = Vec::with_capacity(OVERHEAD_BYTES + Origin::BYTES + block.len());
    record.put_slice(MAGIC);
    record.put_u16_le(VERSION);
    record.put_slice(spool_id);
    record.put_u64_le(sequence);
    record.put_slice(&origin.encode());
    record.put_slice(block);
    record.put_u32_le(crc32fast::hash(&record));
    record.into()
}

/// The batch and the clock that stamped it, which version 1 does not name.
pub(super) fn decode(mut record: Bytes) -> Result<(Batch, Option<Origin>), RecordError> {
    if record.len() < OVERHEAD_BYTES || !record.starts_with(MAGIC) {
        return Err(RecordError::Corrupt);
    }
    let stored = record.split_off(record.len() - 4).get_u32_le();
    let intact = stored == crc32fast::hash(&record);
    record.advance(MAGIC.len());
    match record.get_u16_le() {
        version if version > VERSION => Err(RecordError::NewerVersion(version)),
        _ if !intact => Err(RecordError::Corrupt),
        version => {
            let (spool_id, sequence) = (record.split_to(16), record.get_u64_le());
            let origin_bytes = if version == 1 { 0 } else { Origin::BYTES.min(record.len()) };
            let origin = Origin::decode(&record.split_to(origin_bytes));
            Ok((Batch { spool_id, sequence, payload: Some(Payload::Block(record)) }, origin))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::CollectorClock;

    const FIRST_VERSION: &[u8] =
        b"PLSP\x01\x000123456789abcdef\x07\0\0\0\0\0\0\0block\x85\xb5\xf5\x7d";

    /// A record as the first release wrote it opens in every later one.
    #[test]
    fn first_version_still_opens() {
        let (batch, origin) = decode(Bytes::from_static(FIRST_VERSION)).unwrap();
        assert_eq!(origin, None);
        assert_eq!((&*batch.spool_id, batch.sequence), (&b"0123456789abcdef"[..], 7));
        assert_eq!(batch.payload, Some(Payload::Block("block".into())));
    }

    /// A record cut anywhere, or with any bit flipped, is never taken for a batch.
    #[test]
    fn damage_is_always_noticed() {
        let record = encode(&[1; 16], 7, CollectorClock::default().origin(), b"block");
        for end in 0..record.len() {
            assert_eq!(decode(record.slice(..end)), Err(RecordError::Corrupt));
        }
        for bit in 0..record.len() * 8 {
            let mut damaged = record.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(damaged.into()).is_err());
        }
    }

    /// A record from a newer release is named as such.
    #[test]
    fn newer_version_is_named() {
        let mut record = encode(&[1; 16], 7, CollectorClock::default().origin(), b"block").to_vec();
        record[4] = 3;
        assert_eq!(decode(record.into()), Err(RecordError::NewerVersion(3)));
    }
}
