//! Segments: objects that hold the blocks of one commit, end to end.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, future};
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload};

use super::BlockRange;

pub(super) const PREFIX: &str = "segments";

/// Unix milliseconds, then 20 random bits.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentId(pub(super) i64);

impl SegmentId {
    pub(super) fn new() -> Self {
        Self(Timestamp::now().as_millisecond() << 20 | i64::from(rand::random::<u32>() >> 12))
    }

    fn path(self) -> Path {
        Path::from(self.to_string())
    }

    fn of_path(path: &Path) -> Option<Self> {
        let id = Self(i64::from_str_radix(path.filename()?, 16).ok()?);
        (id.path() == *path).then_some(id)
    }
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}/{:016x}", self.0)
    }
}

#[derive(Debug)]
pub(crate) struct Segments(Arc<dyn ObjectStore>);

impl Segments {
    pub(super) fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self(objects)
    }

    /// Returns once the segment is durable.
    pub(super) async fn write(&self, id: SegmentId, blocks: Vec<Bytes>) -> Result<(), Error> {
        self.0.put_opts(&id.path(), PutPayload::from_iter(blocks), PutMode::Create.into()).await?;
        Ok(())
    }

    pub(crate) async fn read(&self, block: BlockRange) -> Result<Bytes, Error> {
        self.0.get_range(&block.segment.path(), block.offset..block.offset + block.length).await
    }

    pub(super) async fn delete(&self, id: SegmentId) -> Result<(), Error> {
        match self.0.delete(&id.path()).await {
            Err(Error::NotFound { .. }) => Ok(()),
            deleted => deleted,
        }
    }

    /// Leaves out objects that are not named as segments are.
    pub(super) fn list(&self) -> impl Stream<Item = Result<SegmentId, Error>> + use<> {
        let objects = self.0.list(Some(&Path::from(PREFIX)));
        objects.try_filter_map(|object| future::ok(SegmentId::of_path(&object.location)))
    }
}
