//! Finds debug files on this machine, and sends a collector those that it lacks.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use futures_util::stream;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object as _, ObjectSection as _, ReadCache};
use pilotlight_profile::debug_files::{MAX_FILE_BYTES, is_build_id};
use pilotlight_proto::v1::symbol_service_client::SymbolServiceClient;
use pilotlight_proto::v1::{DebugFile, DebugFilePiece, FindDebugFileRequest};
use tokio::io::AsyncReadExt as _;
use tonic::{Code, Status};

use crate::connection::{Collector, Connection};

const PIECE_BYTES: u64 = 256 << 10;
/// Of the entries of all the directories that one command walks.
const MAX_ENTRIES: usize = 1_000_000;

/// A file that is to be offered.
#[derive(Debug)]
pub struct Candidate {
    pub path: PathBuf,
    /// What its headers say, if they can be read. Only the collector judges it.
    headers: io::Result<Option<DebugFile>>,
}

/// What became of a file.
#[derive(Debug)]
pub enum Outcome {
    Stored(DebugFile),
    /// The collector has this one, which is no poorer.
    Known(DebugFile),
    /// What is wrong with it, and what to do.
    Refused(String),
}

/// The files that are named, and the programs, libraries and debug files in the directories that
/// are. Of one build, the best comes first. A link to a directory is followed only if it is named.
pub fn find(paths: &[PathBuf]) -> Result<Vec<Candidate>> {
    let (mut directories, files): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|path| path.is_dir());
    let mut found = Vec::from_iter(files.into_iter().map(Candidate::new));
    let mut seen = 0;
    while let Some(directory) = directories.pop() {
        let entries = fs::read_dir(&directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.unwrap_or_else(|error| {
            found.push(Candidate { path: directory, headers: Err(error) });
            Vec::new()
        });
        seen += entries.len();
        if seen > MAX_ENTRIES {
            bail!("the directories have over a million files (name only those of the build)");
        }
        for entry in entries {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push(path);
            } else if path.is_file() && is_linked_elf(&path).unwrap_or(true) {
                found.push(Candidate::new(path));
            }
        }
    }
    // A stripped program is then not refused, as the collector has its debug file already.
    found.sort_by_cached_key(|file| {
        let lacks_lines = !matches!(&file.headers, Ok(Some(headers)) if headers.has_lines);
        (lacks_lines, !has_symbol_table(&file.path), file.path.clone())
    });
    Ok(found)
}

/// Whether it is an ELF file, and no object file or core dump.
fn is_linked_elf(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(18).read_to_end(&mut start)?;
    Ok(start.starts_with(b"\x7fELF") && !matches!(start.get(16..), Some([1 | 4, 0])))
}

impl Candidate {
    fn new(path: PathBuf) -> Self {
        let headers = read_headers(&path, |elf| {
            let id = elf.build_id().ok()??.iter().map(|byte| format!("{byte:02x}"));
            let build_id = Some(String::from_iter(id)).filter(|id| is_build_id(id))?;
            let has = |name| elf.section_by_name(name).is_some_and(|section| section.size() > 0);
            // DWARF that depends on a further file, as that of `dwz` does, is of no use.
            let links = [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"];
            Some(DebugFile {
                build_id,
                has_lines: has(".debug_info") && !links.into_iter().any(has),
            })
        });
        Self { path, headers }
    }
}

fn has_symbol_table(path: &Path) -> bool {
    matches!(read_headers(path, |elf| elf.section_by_name(".symtab").map(drop)), Ok(Some(())))
}

/// `None` if they cannot be made out.
fn read_headers<T>(
    path: &Path,
    read: impl FnOnce(&ElfFile64<'_, LittleEndian, &ReadCache<File>>) -> Option<T>,
) -> io::Result<Option<T>> {
    // Opening a pipe would wait for its writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let contents = Some(ReadCache::new(File::open(path)?));
    let contents = contents.filter(|_| metadata.len() <= MAX_FILE_BYTES);
    Ok(contents.and_then(|contents| read(&ElfFile64::parse(&contents).ok()?)))
}

/// A connection that takes debug files.
#[derive(Debug)]
pub struct Uploader {
    collector: Collector,
    client: SymbolServiceClient<Connection>,
    /// The builds whose files have been replaced, if stored files are to be.
    replaced: Option<HashSet<String>>,
}

impl Uploader {
    /// With `replace`, the first sound file of each build takes the place of the stored one.
    pub async fn connect(collector: Collector, replace: bool) -> Result<Self> {
        let client = SymbolServiceClient::new(collector.connect_to_upload().await?);
        Ok(Self { collector, client, replaced: replace.then(HashSet::new) })
    }

    /// An error is not this file's fault, so the next would meet it too.
    pub async fn offer(&mut self, file: &Candidate) -> Result<Outcome> {
        match self.try_offer(file).await {
            Ok(outcome) => Ok(outcome),
            Err(status) if status.code() == Code::InvalidArgument => {
                Ok(Outcome::Refused(status.message().to_owned()))
            }
            Err(status) => bail!("{}", self.collector.explain(&status)),
        }
    }

    async fn try_offer(&mut self, file: &Candidate) -> Result<Outcome, Status> {
        let unreadable = |error: &io::Error| {
            Status::invalid_argument(format!("it cannot be read: {error} (check the path)"))
        };
        let headers = file.headers.as_ref().map_err(unreadable)?.as_ref();
        let is_first =
            |done: &HashSet<String>| headers.is_some_and(|own| !done.contains(&own.build_id));
        let replace = self.replaced.as_ref().is_some_and(is_first);
        if let Some(own) = headers.filter(|_| !replace) {
            let request = FindDebugFileRequest { build_id: own.build_id.clone() };
            let stored = self.client.find_debug_file(request).await?.into_inner().file;
            if let Some(stored) = stored.filter(|stored| stored.has_lines >= own.has_lines) {
                return Ok(Outcome::Known(stored));
            }
        }
        let contents = tokio::fs::File::open(&file.path).await.map_err(|e| unreadable(&e))?;
        let file_bytes = contents.metadata().await.map_err(|e| unreadable(&e))?.len();
        // A read that fails ends the stream early, and the collector then refuses what is short.
        let pieces = stream::unfold(contents, move |mut contents| async move {
            let mut data = Vec::with_capacity(PIECE_BYTES as usize);
            let read = (&mut contents).take(PIECE_BYTES).read_to_end(&mut data).await;
            read.ok().filter(|&bytes| bytes > 0)?;
            Some((DebugFilePiece { file_bytes, data: data.into(), replace }, contents))
        });
        let answer = self.client.upload_debug_file(pieces).await?.into_inner();
        let stored = answer.file.unwrap_or_default();
        self.replaced.iter_mut().for_each(|done| _ = done.insert(stored.build_id.clone()));
        Ok(if answer.is_new { Outcome::Stored(stored) } else { Outcome::Known(stored) })
    }
}
