//! Takes in a debug file: onto the disk, past a reader, and into the store.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{Stream, TryStreamExt};
use pilotlight_profile::debug_files::{DebugInfo, MAX_FILE_BYTES, is_build_id};
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::{DebugFile, UploadDebugFileResponse};
use tokio::io::AsyncWriteExt as _;
use tonic::{Result, Status};

use super::Symbols;

pub(super) const NO_READER: &str =
    "this collector is built without the parser of debug files (run a build with the agent in it)";

/// What is known of a file before it has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Expected<'a> {
    pub(crate) bytes: Option<u64>,
    pub(crate) build_id: Option<&'a str>,
    /// Whether it takes the place of a stored file that is no poorer.
    pub(crate) replaces: bool,
}

impl Symbols {
    /// What is stored for a build. A file that is offered again is still wanted, so this is a use.
    /// One that is lost gives way to the offer.
    pub(crate) async fn find(&self, build_id: &str) -> Result<Option<DebugFile>> {
        if !is_build_id(build_id) {
            return Err(Status::invalid_argument("a build ID is 4 to 128 of 0-9 and a-f"));
        }
        let catalog = &self.store.catalog;
        let Some(row) = catalog.debug_files(&[build_id]).await?.pop() else { return Ok(None) };
        if self.lookup.is_lost(row.object) {
            catalog.unlist_debug_file(row.object).await?;
            return Ok(None);
        }
        catalog.note_use_of_debug_files(&[row.object]).await?;
        Ok(Some(DebugFile { build_id: row.build_id, has_lines: row.has_lines }))
    }

    /// `INVALID_ARGUMENT` says what is wrong with the file.
    pub(crate) async fn take(
        &self,
        expected: Expected<'_>,
        pieces: impl Stream<Item = Result<Bytes>>,
    ) -> Result<UploadDebugFileResponse> {
        self.check_size(expected.bytes.unwrap_or(0))?;
        let new_reader = self.new_reader.ok_or_else(|| Status::failed_precondition(NO_READER))?;
        let _turn = self.uploads.acquire().await;
        let file = Arc::new(self.receive(expected.bytes, pieces).await?);

        let inspecting = self.inspecting.lock().await;
        let (reader_bytes, lent) = (self.reader_bytes, file.clone());
        let inspect = tokio::task::spawn_blocking(move || new_reader(reader_bytes).inspect(&lent));
        let verdict = inspect.await.map_err(io::Error::other).flatten();
        drop(inspecting);
        let info = verdict.unwrap_or_else(|cause| Err(self.explain_failure(&cause)));
        let info = info.map_err(|cause| Status::invalid_argument(printable(&cause)))?;
        let DebugInfo { build_id, has_lines } = &info;
        if expected.build_id.is_some_and(|expected| expected != build_id) {
            return Err(Status::invalid_argument("it is of another build"));
        }

        if expected.replaces
            && let Some(old) = self.store.catalog.debug_files(&[build_id]).await?.pop()
        {
            self.store.catalog.unlist_debug_file(old.object).await?;
        }
        let stored = self.find(build_id).await?;
        if stored.as_ref().is_some_and(|stored| stored.has_lines >= *has_lines) {
            return Ok(UploadDebugFileResponse { file: stored, is_new: false });
        }
        // In PostgreSQL, a poorer file that another collector lists at the same moment can win the row.
        let mut is_new = self.store.add_debug_file(file.clone(), &info).await?;
        if !is_new && *has_lines && self.find(build_id).await?.is_none_or(|won| !won.has_lines) {
            is_new = self.store.add_debug_file(file, &info).await?;
        }
        if is_new {
            tracing::info!(has_lines, "stored the debug file of {build_id}");
        }
        Ok(UploadDebugFileResponse { file: self.find(build_id).await?, is_new })
    }

    async fn receive(
        &self,
        expected_bytes: Option<u64>,
        pieces: impl Stream<Item = Result<Bytes>>,
    ) -> Result<std::fs::File> {
        let no_room = |cause: io::Error| {
            Status::internal(format!(
                "the collector cannot put the file on its disk: {cause} \
                 (check that --data-dir, or with PostgreSQL its TMPDIR, has room)"
            ))
        };
        let mut file = tokio::fs::File::from_std(self.store.scratch_file().map_err(no_room)?);
        let mut pieces = pin!(pieces);
        let mut bytes = 0;
        while let Some(piece) = pieces.try_next().await? {
            bytes += piece.len() as u64;
            self.check_size(bytes)?;
            file.write_all(&piece).await.map_err(no_room)?;
        }
        file.flush().await.map_err(no_room)?;
        match expected_bytes {
            _ if bytes == 0 => Err(Status::invalid_argument("it is empty")),
            Some(expected) if expected != bytes => Err(Status::invalid_argument(format!(
                "{bytes} bytes came, of {expected} (upload it again, once it is all written)"
            ))),
            _ => Ok(file.into_std().await),
        }
    }

    fn check_size(&self, bytes: u64) -> Result<()> {
        let most = self.store.max_debug_file_bytes();
        if bytes <= most {
            return Ok(());
        }
        let remedy = match most {
            MAX_FILE_BYTES => {
                "keep only its debug information, with `objcopy --only-keep-debug \
                               --compress-debug-sections`"
            }
            _ => "debug files may take a quarter of the collector's --max-size, so raise that",
        };
        let most = ByteSize(most);
        Err(Status::invalid_argument(format!("it is over the limit of {most} ({remedy})")))
    }

    fn explain_failure(&self, cause: &io::Error) -> String {
        format!(
            "it could not be read in 60 s and {} of memory: {cause} (if it is not damaged, raise \
             the collector's memory limit, or keep only its names with `objcopy --strip-debug`)",
            ByteSize(self.reader_bytes)
        )
    }
}
