//! Debug files as objects. They pass through files on disk, and are never whole in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use jiff::Timestamp;
use object_store::{Error, GetResultPayload, MultipartUpload, ObjectStoreExt};
use pilotlight_profile::BlockError;
use pilotlight_profile::debug_files::{DebugInfo, MAX_FILE_BYTES};
use tokio::io::AsyncWriteExt as _;
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::Xxh3;

use super::catalog::{DebugFileRow, nanos};
use super::deadline::in_time;
use super::{ObjectId, ReadError, Result, Retention, Store, ago};

/// The least that S3 takes as a part of an object.
const PART_BYTES: u64 = 5 << 20;
const MAX_FILES: u64 = 50_000;
/// A file is kept this much longer than profiles are, as its program may run on with nobody looking.
const SPARE_AGE: Duration = Duration::from_secs(90 * 86_400);

/// The part of the store's size that debug files may take.
fn share(retention: Retention) -> u64 {
    retention.bytes / 4
}

impl Store {
    /// The size of the largest debug file that it would keep.
    pub(crate) fn max_debug_file_bytes(&self) -> u64 {
        share(self.retention()).min(MAX_FILE_BYTES)
    }

    /// A file with no name, which is gone once it is closed.
    pub(crate) fn scratch_file(&self) -> io::Result<File> {
        self.disk.data_dir.as_ref().map_or_else(tempfile::tempfile, tempfile::tempfile_in)
    }

    /// Stores a file durably, unless its build has one that is no poorer. Says whether it did.
    pub(crate) async fn add_debug_file(&self, file: Arc<File>, info: &DebugInfo) -> Result<bool> {
        let bytes = file.metadata().map_err(on_disk)?.len();
        let object = ObjectId::debug_file(ObjectId::new_number());
        let mut upload = in_time(self.objects.put_multipart(&object.path())).await?;
        let checksum = match write_parts(&mut *upload, file, bytes).await {
            Ok(checksum) => checksum,
            Err(error) => {
                _ = in_time(upload.abort()).await;
                self.abandon(vec![object]);
                return Err(error.into());
            }
        };
        let row = DebugFileRow {
            build_id: info.build_id.clone(),
            object,
            bytes,
            checksum,
            has_lines: info.has_lines,
            used_at: nanos(Timestamp::now()),
        };
        let listed = self.catalog.list_debug_file(&row).await;
        if !matches!(listed, Ok(true)) {
            self.discard_unlisted(vec![object], listed.is_err()).await;
        }
        self.grown.notify_one();
        listed
    }

    /// The object itself if that is a file, or else a copy. Its checksum has been checked.
    pub(crate) async fn open_debug_file(&self, row: &DebugFileRow) -> Result<File, ReadError> {
        let file = match in_time(self.objects.get(&row.object.path())).await?.payload {
            GetResultPayload::File(file, _) => file,
            GetResultPayload::Stream(mut pieces) => {
                let mut copy = tokio::fs::File::from_std(self.scratch_file().map_err(on_disk)?);
                while let Some(piece) = in_time(async { pieces.next().await.transpose() }).await? {
                    copy.write_all(&piece).await.map_err(on_disk)?;
                }
                copy.flush().await.map_err(on_disk)?;
                copy.into_std().await
            }
        };
        let (bytes, checksum) = (row.bytes, row.checksum);
        let check = move || {
            if file.metadata().map_err(on_disk)?.len() != bytes {
                return Err(BlockError::Corrupt("its size is not the catalog's").into());
            }
            let mut hash = Xxh3::new();
            for offset in (0..bytes).step_by(PART_BYTES as usize) {
                hash.update(&read_part(&file, offset, bytes)?);
            }
            match hash.digest() == checksum {
                true => Ok(file),
                false => Err(BlockError::Corrupt("its checksum is wrong").into()),
            }
        };
        spawn_blocking(check).await.map_err(Error::from)?
    }

    /// Reads every debug file, and gives their size and what is wrong with them.
    pub(super) async fn verify_debug_files(&self) -> Result<(u64, Vec<String>)> {
        let rows = self.catalog.debug_files_by_use(u32::MAX).await?;
        let mut problems = Vec::new();
        for row in &rows {
            if let Err(cause) = self.open_debug_file(row).await
                && self.catalog.is_in_use(row.object).await?
            {
                let DebugFileRow { object, build_id, .. } = row;
                problems.push(format!("{object}, the debug file of {build_id}: {cause}"));
            }
        }
        Ok((rows.iter().map(|row| row.bytes).sum(), problems))
    }

    /// Deletes those that have been unused for longest, and gives the size of the rest.
    pub(super) async fn expire_debug_files(
        &self,
        retention: Retention,
        now: Timestamp,
    ) -> Result<u64> {
        let cutoff = nanos(ago(now, retention.age.saturating_add(SPARE_AGE)));
        loop {
            let (count, bytes) = self.catalog.debug_file_totals().await?;
            let Some(oldest) = self.catalog.debug_files_by_use(1).await?.pop() else {
                return Ok(0);
            };
            let (reason, bound) = if oldest.used_at < cutoff {
                ("age", "--retention and 90 days")
            } else if bytes > share(retention) {
                ("size", "the debug files' quarter of --max-size")
            } else if count > MAX_FILES {
                ("count", "the limit of 50,000 debug files")
            } else {
                return Ok(bytes);
            };
            self.catalog.unlist_debug_file(oldest.object).await?;
            let build_id = oldest.build_id;
            tracing::info!(reason, "deleted the debug file of {build_id}, to keep within {bound}");
        }
    }
}

/// Writes an object a part at a time, and gives its checksum.
async fn write_parts(
    upload: &mut dyn MultipartUpload,
    file: Arc<File>,
    bytes: u64,
) -> Result<u64, Error> {
    let mut hash = Box::new(Xxh3::new());
    for offset in (0..bytes).step_by(PART_BYTES as usize) {
        let file = file.clone();
        let part = spawn_blocking(move || read_part(&file, offset, bytes)).await??;
        hash.update(&part);
        in_time(upload.put_part(part.into())).await?;
    }
    in_time(upload.complete()).await?;
    Ok(hash.digest())
}

fn read_part(file: &File, offset: u64, file_bytes: u64) -> Result<Bytes, Error> {
    let mut part = vec![0; PART_BYTES.min(file_bytes - offset) as usize];
    file.read_exact_at(&mut part, offset).map_err(on_disk)?;
    Ok(part.into())
}

fn on_disk(cause: io::Error) -> Error {
    Error::Generic { store: "disk", source: cause.into() }
}
