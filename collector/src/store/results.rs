//! The results of captures: an object for each target, with its blocks, original files and timeline end to end.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutPayload};
use pilotlight_profile::timeline::Timeline;
use pilotlight_profile::{Block, BlockError};
use pilotlight_proto::v1::CaptureTarget;
use prost::Message;

use super::catalog::{PAGE_BYTES, StoredResult};
use super::deadline::{if_found, in_time};
use super::{CaptureId, Result, Store};
use crate::memory;

pub(super) const PREFIX: &str = "captures";

impl CaptureId {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self(pilotlight_proto::capture::id(now.as_millisecond(), rand::random()))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = Some(text.trim()).filter(|text| text.len() == 16)?;
        i64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for CaptureId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One target of one capture.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TargetKey {
    pub(crate) capture: CaptureId,
    pub(crate) index: u32,
}

impl TargetKey {
    /// Each upload has its own name, so one that is late cannot overwrite the one that was kept.
    fn path(self, upload: i64) -> Path {
        let Self { capture, index } = self;
        Path::from(match upload {
            0 => format!("{PREFIX}/{capture}-{index}"),
            _ => format!("{PREFIX}/{capture}-{index}.{upload}"),
        })
    }
}

impl Store {
    async fn delete_uploads(&self, key: TargetKey, uploads: Range<i64>) -> Result<(), Error> {
        for upload in uploads {
            self.delete_path(&key.path(upload)).await?;
        }
        Ok(())
    }

    /// Stores a target's result durably, unless it has one or is not this node's. `fill` gets the
    /// target and the bytes that are left of `budget`, and gives the pieces of its object.
    pub(crate) async fn settle_target(
        &self,
        key: TargetKey,
        node: &str,
        budget: u64,
        fill: impl FnOnce(&mut CaptureTarget, u64) -> Vec<Bytes>,
    ) -> Result<Option<CaptureTarget>> {
        let _changing = self.changing_results.lock().await;
        let Some(mut target) = self.catalog.awaited_target(key, node).await? else {
            return Ok(None);
        };
        // A page is for rounding up, and the rest for the row to grow by.
        let taken = self.catalog.pinned_bytes(key.capture).await? + 4 * PAGE_BYTES;
        let bare = target.encoded_len();
        let pieces = fill(&mut target, budget.saturating_sub(taken));
        let sizes: Vec<_> = pieces.iter().map(|piece| piece.len() as u64).collect();
        let bytes = sizes.iter().sum::<u64>().next_multiple_of(PAGE_BYTES);
        // No transaction is open during the upload, since ingest would wait for it.
        let Some(upload) = self.catalog.begin_upload(key).await? else { return Ok(None) };
        if bytes > 0 {
            let payload = PutPayload::from_iter(pieces);
            in_time(self.objects.put(&key.path(upload), payload)).await?;
        }
        let added = bytes + target.encoded_len().saturating_sub(bare) as u64;
        let result = StoredResult { upload, sizes };
        let settled = self.catalog.settle_target(key, &target, &result, added).await?;
        self.grown.notify_one();
        // Whatever is left here, or by an error above, is deleted with the capture.
        let unused = if settled { 0..upload } else { upload..upload + 1 };
        _ = self.delete_uploads(key, unused).await;
        Ok(settled.then_some(target))
    }

    /// Reads one piece of a target's object, if it has that piece. They are numbered in this order:
    /// its results, its original files, its timeline.
    pub(crate) async fn read_piece(&self, key: TargetKey, piece: usize) -> Result<Option<Bytes>> {
        let StoredResult { upload, sizes } = self.catalog.stored_result(key).await?;
        let Some(size) = sizes.get(piece).filter(|size| **size > 0) else { return Ok(None) };
        let start = sizes[..piece].iter().sum();
        let charge = memory::charge(*size as usize)?;
        let read = if_found(self.objects.get_range(&key.path(upload), start..start + size)).await?;
        Ok(read.map(|bytes| memory::attach(bytes, charge)))
    }

    /// Reads every piece of every result, and gives their size and what is wrong with them.
    pub(super) async fn verify_results(&self) -> Result<(u64, Vec<String>)> {
        let mut bytes = 0;
        let mut problems = Vec::new();
        for key in self.catalog.stored_targets().await? {
            let StoredResult { upload, sizes } = self.catalog.stored_result(key).await?;
            for (piece, &size) in sizes.iter().enumerate().filter(|(_, size)| **size > 0) {
                bytes += size;
                let cause = match self.read_piece(key, piece).await {
                    Ok(Some(read)) if read.len() as u64 == size => match Block::decode(&read) {
                        // An original file has no checksum.
                        Ok(_) | Err(BlockError::NotABlock) => continue,
                        Err(_) if Timeline::decode(&read).is_ok() => continue,
                        Err(error) => error.to_string(),
                    },
                    Ok(_) if self.catalog.stored_result(key).await?.sizes.is_empty() => break,
                    Ok(_) => "it is missing or too short".to_owned(),
                    Err(error) => error.to_string(),
                };
                problems.push(format!("{}: {cause}", key.path(upload)));
                break;
            }
        }
        Ok((bytes, problems))
    }

    /// Objects go first: after a crash in between, the capture is still the oldest and goes again.
    pub(super) async fn delete_capture(&self, capture: CaptureId) -> Result<()> {
        let _changing = self.changing_results.lock().await;
        // A full disk may refuse this, and only other collectors could race with the deletion.
        if !self.sole {
            self.catalog.close_targets(capture).await?;
        }
        for (key, uploads) in self.catalog.uploads(capture).await? {
            // A result from before uploads were counted has the first one's name.
            self.delete_uploads(key, 0..uploads.max(1)).await?;
        }
        self.catalog.delete_capture(capture).await
    }
}
