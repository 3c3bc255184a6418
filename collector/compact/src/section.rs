//! A section is one zstd frame with its size and checksum, which can be fetched alone.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use pilotlight_profile::{BlockError, meter};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use zstd::bulk::Decompressor;
use zstd::zstd_safe::{CParameter, get_frame_content_size};

/// Far above what compaction writes. It keeps a damaged size from being allocated.
const MAX_INFLATED_BYTES: u64 = 1 << 30;
pub(super) const MALFORMED: BlockError = BlockError::Corrupt("a section is malformed");

/// The version of the format. It is the first byte of an outline, and of every section but runs and
/// numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    First = 1,
    #[default]
    Second = 2,
}

/// Where a section lies, from the start of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SectionRange {
    pub offset: u64,
    pub length: u64,
}

impl SectionRange {
    /// The section, out of the whole block.
    pub fn within(self, block: &[u8]) -> Result<&[u8], BlockError> {
        let rest = block.get(self.offset as usize..);
        let section = rest.and_then(|rest| rest.get(..self.length as usize));
        section.ok_or(BlockError::Corrupt("it is shorter than the catalog says"))
    }
}

/// Sections, end to end.
pub(super) struct Sections {
    compressor: zstd::bulk::Compressor<'static>,
    pub(super) bytes: Vec<u8>,
}

impl Sections {
    pub(super) fn new() -> Result<Self, BlockError> {
        // Varints gain from entropy coding alone, which the higher levels do no better.
        let mut compressor = zstd::bulk::Compressor::new(1).map_err(BlockError::Compress)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true)).map_err(BlockError::Compress)?;
        Ok(Self { compressor, bytes: Vec::new() })
    }

    pub(super) fn add(&mut self, inflated: &[u8]) -> Result<SectionRange, BlockError> {
        if inflated.len() as u64 > MAX_INFLATED_BYTES {
            let limit = MAX_INFLATED_BYTES as usize;
            return Err(BlockError::Limit { what: "inflated bytes in a section", limit });
        }
        let stored = self.compressor.compress(inflated).map_err(BlockError::Compress)?;
        let place = SectionRange { offset: self.bytes.len() as u64, length: stored.len() as u64 };
        self.bytes.extend_from_slice(&stored);
        Ok(place)
    }
}

/// A value as a section that stands alone.
pub(super) fn compress(value: &impl Serialize) -> Result<Vec<u8>, BlockError> {
    let mut sections = Sections::new()?;
    sections.add(&encode(value))?;
    Ok(sections.bytes)
}

/// The section's contents, once they have passed its checksum.
pub fn inflate(stored: &[u8]) -> Result<Vec<u8>, BlockError> {
    const FAILS: BlockError = BlockError::Corrupt("a section fails its checksum");
    let size = get_frame_content_size(stored).ok().flatten();
    let size = size.filter(|&size| size <= MAX_INFLATED_BYTES).ok_or(FAILS)? as usize;
    meter::charge(size)?;
    thread_local! {
        /// Making one costs as much as a small section does.
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }
    DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(stored, size)).map_err(|_| FAILS)
}

pub(super) fn put(value: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a vector grows, and every sequence has a length")
}

/// The format's version, then the value.
pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    put(value, vec![Version::Second as u8])
}

/// That of what [`encode`] gave.
pub(super) fn version(bytes: &[u8]) -> Result<Version, BlockError> {
    match bytes.first() {
        None | Some(0) => Err(MALFORMED),
        Some(1) => Ok(Version::First),
        Some(2) => Ok(Version::Second),
        Some(&newer) => Err(BlockError::NewerVersion(newer.into())),
    }
}

pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, BlockError> {
    version(bytes)?;
    let decoded = postcard::from_bytes(&bytes[1..]);
    // postcard drops the cause of an error, and a want of memory is no sign of damage.
    meter::charge(0)?;
    decoded.map_err(|_| MALFORMED)
}

/// For a field of bytes, which serde would otherwise take one at a time.
pub(super) mod bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytes)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        <&[u8]>::deserialize(from).map(Vec::from)
    }
}

/// Deserializes a vector, and charges for it before it is allocated.
pub(super) fn column<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct Column<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Column<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a column")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<Vec<T>, A::Error> {
            // postcard gives no length that is above the bytes that are left.
            let length = rows.size_hint().ok_or_else(|| A::Error::custom("it is cut short"))?;
            meter::charge(length * size_of::<T>()).map_err(A::Error::custom)?;
            let mut column = Vec::with_capacity(length);
            while let Some(row) = rows.next_element()? {
                column.push(row);
            }
            Ok(column)
        }
    }

    deserializer.deserialize_seq(Column(PhantomData))
}
