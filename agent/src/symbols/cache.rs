//! The names of the offsets that have been sampled, for each distinct file, under a budget.

use std::fs::File;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_profile::debug_files::CodeAddress;
use pilotlight_profile::{Frame, FrameKind};

use super::debuginfod::Downloader;
use crate::backoff::Backoff;
use crate::binary::files::{CodeFile, OpenFile};
use crate::binary::reader::{self, Detail, Position, Reader, Symbol};
use crate::stack::Unnamed;

/// So that one answer stays well under the limit on a message.
const OFFSETS_IN_A_REQUEST: usize = 256;
const NO_DWARF: Detail = Detail { file_bytes: 0, total_bytes: 0 };
/// A file that fails twice in a row is left alone for longer each time.
const FAILURE_PAUSES: Backoff = Backoff::new(Duration::from_secs(15), LONGEST_PAUSE);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A debug file may be uploaded after its program is deployed, so servers are asked again.
const DOWNLOAD_PAUSES: Backoff = Backoff::new(Duration::from_secs(20), LONGEST_PAUSE);

pub(super) struct Cache {
    reader: Reader,
    downloader: Option<Downloader>,
    /// With no budget, DWARF is always read and downloads are waited for.
    budget_bytes: Option<u64>,
    files: HashMap<FileId, FileNames>,
}

pub(super) struct FileNames {
    file: Weak<CodeFile>,
    module: String,
    build_id: String,
    detail: Detail,
    download: Download,
    download_pauses: Backoff,
    known: Known,
    /// The tallies that were named ahead of their time. The file may be closed, so `known` has to
    /// stay while one of them lives.
    kept_for: Vec<Weak<()>>,
    /// If it last failed to be read: when it is tried again, and the pauses after that.
    failed: Option<(Instant, Backoff)>,
}

enum Download {
    NotAsked,
    Asked(Receiver<File>),
    /// No server had it, or none answered. They are asked again from this time.
    Missed(Instant),
    Arrived(File),
}

/// The names that have been read from one file. A better source of names replaces all of this.
#[derive(Default)]
struct Known {
    strings: IndexSet<Box<str>, RandomState>,
    by_offset: HashMap<u32, Position<u32>>,
    /// Whether they were read without a debug file. A container that has ended may have lost the
    /// mount that its debug file is on, and the next copy then names more.
    lacked_debug_info: bool,
    bytes: usize,
}

impl Cache {
    pub(super) fn new(
        reader: Reader,
        downloader: Option<Downloader>,
        budget_bytes: Option<u64>,
    ) -> Self {
        Self { reader, downloader, budget_bytes, files: HashMap::default() }
    }

    pub(super) fn get(&self, file: FileId) -> Option<&FileNames> {
        self.files.get(&file)
    }

    /// Looks up those of `offsets` that are new.
    pub(super) fn learn(&mut self, file: &Arc<CodeFile>, offsets: &HashSet<u32>) {
        let budget = self.budget_bytes.unwrap_or(u64::MAX);
        let names = self.files.entry(file.id).or_insert_with(|| FileNames {
            file: Arc::downgrade(file),
            module: file.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            build_id: String::new(),
            // Parsed DWARF takes about twice its size.
            detail: Detail { file_bytes: budget / 8, total_bytes: budget / 4 },
            download: Download::NotAsked,
            download_pauses: DOWNLOAD_PAUSES,
            known: Known::default(),
            kept_for: Vec::new(),
            failed: None,
        });
        if !file.is_open() {
            return;
        }
        if let (Download::Missed(due), Some(downloader)) = (&names.download, &self.downloader)
            && *due <= Instant::now()
        {
            names.download = Download::Asked(downloader.ask(&names.build_id));
        }
        let wait = self.budget_bytes.is_none();
        names.take_download(wait, file.id, &mut self.reader);
        names.learn(file, offsets, &mut self.reader, self.downloader.as_ref());
        if names.take_download(wait, file.id, &mut self.reader) {
            names.learn(file, offsets, &mut self.reader, None);
        }
    }

    /// Keeps the names of a file for as long as `tally` lives, whatever the budget.
    pub(super) fn keep(&mut self, file: FileId, tally: &Weak<()>) {
        if let Some(names) = self.files.get_mut(&file) {
            names.kept_for.retain(|kept| !kept.ptr_eq(tally));
            names.kept_for.push(Weak::clone(tally));
        }
    }

    /// Takes a file back from the reader, and closes it. Its names stay.
    pub(super) fn close(&mut self, file: &OpenFile) {
        self.reader.give_back(file);
        file.close();
    }

    /// Forgets the files that are no longer known, and gets back under the budget. Returns the bytes held.
    pub(super) fn evict(&mut self) -> u64 {
        for (file, _) in self.files.extract_if(|_, names| names.file.strong_count() == 0) {
            self.reader.forget(file);
        }
        for names in self.files.values_mut() {
            names.kept_for.retain(|tally| tally.strong_count() > 0);
        }
        let bytes = self.bytes();
        let Some(budget) = self.budget_bytes else { return bytes };
        self.reader.end_if_over(budget - budget / 4);
        if bytes <= budget / 4 {
            return bytes;
        }
        // What is still hot is looked up again in one interval, which costs less than keeping an order.
        let spare = self.files.values_mut().filter(|names| names.kept_for.is_empty());
        spare.for_each(|names| names.known = Known::default());
        self.bytes()
    }

    fn bytes(&self) -> u64 {
        self.files.values().map(|names| names.known.bytes as u64).sum()
    }
}

impl FileNames {
    fn learn(
        &mut self,
        file: &CodeFile,
        offsets: &HashSet<u32>,
        reader: &mut Reader,
        downloader: Option<&Downloader>,
    ) {
        if self.failed.as_ref().is_some_and(|(due, _)| Instant::now() < *due) {
            return;
        }
        let mut new: Vec<u32> = offsets
            .iter()
            .copied()
            .filter(|offset| !self.known.by_offset.contains_key(offset))
            .collect();
        new.sort_unstable();
        for asked in new.chunks(OFFSETS_IN_A_REQUEST) {
            let downloaded =
                if let Download::Arrived(file) = &self.download { Some(file) } else { None };
            let mut answer = reader.names(file, downloaded, self.detail, asked);
            if answer.as_ref().is_err_and(|error| !reader::was_closed(error))
                && self.detail.file_bytes > 0
            {
                // DWARF is what a reader most often dies of.
                self.detail = NO_DWARF;
                answer = reader.names(file, downloaded, self.detail, asked);
            }
            let names = match answer {
                Ok(names) => names,
                Err(error) if reader::was_closed(&error) => return,
                Err(error) => {
                    match &mut self.failed {
                        Some((due, pauses)) => *due = Instant::now() + pauses.pause(),
                        None => self.failed = Some((Instant::now(), FAILURE_PAUSES)),
                    }
                    return tracing::debug!("cannot name frames in {:?}: {error}", file.path);
                }
            };
            if let (Download::NotAsked, Some(downloader), Some(build_id), true) =
                (&self.download, downloader, &names.build_id, names.lacks_debug_info)
            {
                self.download = Download::Asked(downloader.ask(build_id));
            }
            self.failed = None;
            self.build_id = names.build_id.unwrap_or_default();
            if self.known.lacked_debug_info && !names.lacks_debug_info {
                self.known = Known::default();
                return self.learn(file, offsets, reader, None);
            }
            self.known.lacked_debug_info = names.lacks_debug_info;
            for (&offset, position) in asked.iter().zip(names.positions) {
                self.known.insert(offset, position);
            }
        }
    }

    /// If a debug file has arrived, forgets what was named without it and returns true.
    fn take_download(&mut self, wait: bool, file: FileId, reader: &mut Reader) -> bool {
        let Download::Asked(answer) = &self.download else { return false };
        match if wait { answer.recv().map_err(Into::into) } else { answer.try_recv() } {
            Err(TryRecvError::Empty) => {}
            Err(_) => {
                self.download = Download::Missed(Instant::now() + self.download_pauses.pause())
            }
            Ok(downloaded) => {
                self.download = Download::Arrived(downloaded);
                self.known = Known::default();
                reader.forget(file);
            }
        }
        matches!(self.download, Download::Arrived(_))
    }

    /// Calls `emit` with the function at `offset`, and then each call that is inlined in it. If it
    /// has no name, that is one frame such as `[libc.so.6+0x1f00]`, and the reason is returned.
    pub(super) fn frames(&self, offset: u32, mut emit: impl FnMut(&Frame<'_>)) -> Option<Unnamed> {
        let Self { module, build_id, .. } = self;
        let blank = Frame { module, build_id, kind: FrameKind::Native, ..Frame::default() };
        let (address, to_instruction, reason) = match self.known.by_offset.get(&offset) {
            None => (offset.into(), None, Unnamed::UnreadableFile),
            Some(&Position::Unnamed { address, to_instruction }) => {
                (address, to_instruction, Unnamed::NoSymbols)
            }
            Some(Position::Named(symbols)) => {
                for (depth, symbol) in symbols.iter().enumerate() {
                    emit(&Frame {
                        function: &self.known.strings[symbol.function as usize],
                        file: &self.known.strings[symbol.file as usize],
                        line: symbol.line,
                        start_line: symbol.start_line,
                        inlined: depth > 0,
                        kind: if symbol.is_go { FrameKind::Go } else { FrameKind::Native },
                        ..blank
                    });
                }
                return None;
            }
        };
        let function = &format!("[{}+{address:#x}]", module.trim_matches(['[', ']']));
        // Only a file with a build ID can be named later, and is worth a frame for each instruction.
        emit(&match to_instruction.filter(|_| !build_id.is_empty()) {
            Some(bytes) => Frame {
                function,
                address: address.wrapping_add(bytes.into()),
                start_line: CodeAddress::INSTRUCTION_MARK,
                ..blank
            },
            None => Frame { function, address, ..blank },
        });
        Some(reason)
    }
}

impl Known {
    /// About what a hash table and the allocator add to each item.
    const OVERHEAD_BYTES: usize = 56;

    fn insert(&mut self, offset: u32, position: Position) {
        let entry = match position {
            Position::Unnamed { address, to_instruction } => {
                Position::Unnamed { address, to_instruction }
            }
            Position::Named(symbols) => {
                self.bytes += symbols.len() * size_of::<Symbol<u32>>();
                let interned = |Symbol { function, file, line, start_line, is_go }| {
                    let [function, file] = [function, file].map(|text| self.intern(text));
                    Symbol { function, file, line, start_line, is_go }
                };
                Position::Named(symbols.into_iter().map(interned).collect())
            }
        };
        self.bytes += Self::OVERHEAD_BYTES;
        self.by_offset.insert(offset, entry);
    }

    fn intern(&mut self, text: String) -> u32 {
        let bytes = text.len() + Self::OVERHEAD_BYTES;
        let (index, is_new) = self.strings.insert_full(text.into());
        self.bytes += if is_new { bytes } else { 0 };
        index as u32
    }
}
