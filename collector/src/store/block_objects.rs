//! The objects of continuous data, each written once under a new name.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutMode, PutPayload};
use pilotlight_compact::SectionRange;
use pilotlight_profile::BlockError;
use xxhash_rust::xxh3::Xxh3;

use super::Store;
use super::deadline::{if_found, in_time, list_in_time};
use crate::memory;

pub(super) const SEGMENTS: &str = "segments";
pub(super) const BLOCKS: &str = "blocks";
pub(super) const SYMBOLS: &str = "symbols";
/// The folders whose objects have an [`ObjectId`].
pub(super) const FOLDERS: [&str; 3] = [SEGMENTS, BLOCKS, SYMBOLS];
/// A bucket's client reads across a gap up to this size, and keeps it with the ranges.
const COALESCED_BYTES: u64 = object_store::OBJECT_STORE_COALESCE_DEFAULT;

/// The name of a segment, of an object that compaction wrote, or of a debug file.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId {
    folder: &'static str,
    /// Unix milliseconds, then 20 random bits.
    pub(super) number: i64,
}

impl ObjectId {
    /// Holds the batches of one commit, end to end.
    pub(super) fn segment(number: i64) -> Self {
        Self { folder: SEGMENTS, number }
    }

    /// Holds what compaction wrote.
    pub(super) fn compacted(number: i64) -> Self {
        Self { folder: BLOCKS, number }
    }

    pub(super) fn debug_file(number: i64) -> Self {
        Self { folder: SYMBOLS, number }
    }

    pub(super) fn new_number() -> i64 {
        Timestamp::now().as_millisecond() << 20 | i64::from(rand::random::<u32>() >> 12)
    }

    pub(super) fn created(self) -> Timestamp {
        Timestamp::from_millisecond(self.number >> 20).unwrap_or(Timestamp::MAX)
    }

    pub(super) fn parse(path: &str) -> Option<Self> {
        let (folder, name) = path.split_once('/')?;
        let folder = FOLDERS.into_iter().find(|&known| known == folder)?;
        let id = Self { folder, number: i64::from_str_radix(name, 16).ok()? };
        (id.to_string() == path).then_some(id)
    }

    pub(super) fn path(self) -> Path {
        Path::from(self.to_string())
    }
}

impl From<ObjectId> for i64 {
    fn from(id: ObjectId) -> Self {
        id.number
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:016x}", self.folder, self.number)
    }
}

/// Where a block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockRange {
    pub(crate) object: ObjectId,
    pub(crate) offset: u64,
    pub(crate) length: u64,
}

impl BlockRange {
    /// One of its sections.
    pub(crate) fn section(self, SectionRange { offset, length }: SectionRange) -> Self {
        Self { object: self.object, offset: self.offset + offset, length }
    }

    fn bytes(self) -> Range<u64> {
        self.offset..self.offset + self.length
    }
}

impl fmt::Display for BlockRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the block at byte {} of {}", self.offset, self.object)
    }
}

/// Why something that the catalog lists cannot be had.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Objects(#[from] Error),
    #[error(transparent)]
    Block(#[from] BlockError),
    #[error("its stacks, in {0}, cannot be read: {1}")]
    Dictionary(ObjectId, Box<Self>),
}

impl ReadError {
    /// Whether trying again soon is of no use.
    pub(crate) fn is_lasting(&self) -> bool {
        match self {
            Self::Objects(error) => matches!(error, Error::NotFound { .. }),
            Self::Block(_) => true,
            Self::Dictionary(_, cause) => cause.is_lasting(),
        }
    }
}

impl Store {
    /// Returns once the object is durable.
    pub(super) async fn write(&self, id: ObjectId, pieces: Vec<Bytes>) -> Result<(), Error> {
        let payload = PutPayload::from_iter(pieces);
        let path = id.path();
        match in_time(self.objects.put_opts(&path, payload.clone(), PutMode::Create.into())).await {
            // A bucket may store an object and answer 5xx. The client's next try then meets it.
            Err(Error::AlreadyExists { .. }) if in_time(self.holds(&path, &payload)).await? => {
                Ok(())
            }
            written => written.map(drop),
        }
    }

    /// Whether the object has these bytes, and so is not another collector's of the same name.
    async fn holds(&self, path: &Path, payload: &PutPayload) -> Result<bool, Error> {
        let mut expected = Xxh3::new();
        payload.iter().for_each(|piece| expected.update(piece));
        let mut found = Xxh3::new();
        let mut pieces = self.objects.get(path).await?.into_stream();
        while let Some(piece) = pieces.try_next().await? {
            found.update(&piece);
        }
        Ok(found.digest128() == expected.digest128())
    }

    pub(crate) async fn read(&self, block: BlockRange) -> Result<Bytes, Error> {
        in_time(self.objects.get_range(&block.object.path(), block.bytes())).await
    }

    /// Reads some blocks, which must all be in one object.
    pub(crate) async fn read_blocks(&self, blocks: &[BlockRange]) -> Result<Vec<Bytes>, ReadError> {
        let Some(first) = blocks.first() else { return Ok(Vec::new()) };
        let ranges: Vec<_> = blocks.iter().map(|block| block.bytes()).collect();
        Ok(in_time(self.objects.get_ranges(&first.object.path(), &ranges)).await?)
    }

    /// The same, charged to the current job until the last of the results is dropped.
    pub(crate) async fn read_charged(
        &self,
        blocks: &[BlockRange],
    ) -> Result<Vec<Bytes>, ReadError> {
        let gaps =
            blocks.array_windows().map(|[a, b]| b.offset.saturating_sub(a.offset + a.length));
        let lengths = blocks.iter().map(|block| block.length);
        let bytes: u64 = gaps.filter(|&gap| gap <= COALESCED_BYTES).chain(lengths).sum();
        let charge = Arc::new(memory::charge(bytes as usize).map_err(BlockError::from)?);
        let read = self.read_blocks(blocks).await?.into_iter();
        Ok(read.map(|bytes| memory::attach(bytes, charge.clone())).collect())
    }

    pub(super) async fn delete(&self, id: ObjectId) -> Result<(), Error> {
        self.delete_path(&id.path()).await
    }

    /// Deletes those that are not gone already, in as few requests as the store takes.
    pub(super) async fn delete_all(&self, ids: &[ObjectId]) -> Result<(), Error> {
        let paths = Vec::from_iter(ids.iter().map(|id| Ok(id.path())));
        let mut deleted = self.objects.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = in_time(async { Ok(deleted.next().await) }).await? {
            if_found(future::ready(outcome)).await?;
        }
        Ok(())
    }

    /// Deletes any object, unless it is gone already.
    pub(super) async fn delete_path(&self, path: &Path) -> Result<(), Error> {
        if_found(self.objects.delete(path)).await.map(drop)
    }

    /// Reads one of the small objects that describe the store, if it is there.
    pub(super) async fn read_named(&self, name: &str) -> Result<Option<Bytes>, Error> {
        if_found(async { self.objects.get(&name.into()).await?.bytes().await }).await
    }

    /// Gives each object with its size. Leaves out those that are not named as ours are.
    pub(super) fn list(
        &self,
        folder: &str,
    ) -> impl Stream<Item = Result<(ObjectId, u64), Error>> + use<> {
        list_in_time(&*self.objects, folder).try_filter_map(|object| {
            future::ok(ObjectId::parse(object.location.as_ref()).map(|id| (id, object.size)))
        })
    }
}
