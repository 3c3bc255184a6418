//! The main loop of a [reader process](crate::binary::reader): it answers requests on its
//! standard input until that is closed.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::{AsFd as _, OwnedFd};
use std::os::unix::net::UnixStream;

use foldhash::HashMap;
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::binary::allocator::Allocator;
use crate::binary::elf::go_build::GoBuild;
use crate::binary::elf::{self, Elf};
use crate::binary::names::upload::{self, UploadedFile};
use crate::binary::names::{FileSymbols, Origin};
use crate::binary::reader::protocol::{self, Answer, Names, Request};
use crate::binary::table;
use crate::go_heap::HeapProfiler;
use crate::labels::GoProgram;
use crate::runtimes::Binary;
use crate::sys::{keep_heap_small, trim_heap};

/// Runs as a reader for the agent or the collector that started this process as `pilotlight internal read`.
pub fn serve_reader() -> io::Result<()> {
    confine()?;
    keep_heap_small();
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut open: HashMap<u32, FileSymbols> = HashMap::default();
    let mut uploaded: Option<((u64, bool), UploadedFile)> = None;
    loop {
        let (request, fds) = match protocol::receive(&socket) {
            Err(closed) if closed.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            received => received?,
        };
        let mut fds = fds.into_iter();
        let mut next_fd = || fds.next().ok_or("a descriptor is missing".to_owned());
        match request {
            Request::Table => {
                let built = next_fd().and_then(build_table);
                let answer = built.as_ref().map(|(words, found)| (size_of_val(&**words), found));
                protocol::send(&socket, &answer, &[])?;
                socket.write_all(bytemuck::cast_slice(&built.unwrap_or_default().0))?;
                trim_heap();
            }
            Request::Names { file, path, has_root, detail, offsets } => {
                let held: u64 = open.values().map(FileSymbols::dwarf_bytes).sum();
                let dwarf_bytes = detail.file_bytes.min(detail.total_bytes.saturating_sub(held));
                let symbols = match open.entry(file) {
                    Entry::Occupied(known) => Ok(known.into_mut()),
                    Entry::Vacant(entry) => next_fd().and_then(|file| {
                        let root = has_root.then(&mut next_fd).transpose()?;
                        let downloaded = next_fd().ok().map(File::from);
                        let origin = root.map(|root| Origin { root, path: path.into() });
                        let symbols =
                            FileSymbols::open(file.into(), origin, downloaded, dwarf_bytes);
                        Ok(entry.insert(symbols.map_err(|error| error.to_string())?))
                    }),
                };
                let names: Answer<Names> = symbols
                    .and_then(|file| file.names(&offsets).map_err(|error| error.to_string()));
                protocol::send(&socket, &names, &[])?;
            }
            Request::Allocator => protocol::send(&socket, &next_fd().and_then(allocator), &[])?,
            Request::GoBuild => protocol::send(&socket, &next_fd().and_then(go_build), &[])?,
            Request::Inspect => {
                let verdict = next_fd().and_then(|file| upload::inspect(&file.into()));
                protocol::send(&socket, &verdict, &[])?;
            }
            Request::Addresses { key, with_lines, addresses } => {
                let wanted = (key, with_lines);
                let kept = uploaded.take().filter(|(held, _)| *held == wanted);
                let names = next_fd().and_then(|file| {
                    let opened = match kept {
                        Some((_, opened)) => Ok(opened),
                        None => UploadedFile::open(file.into(), with_lines),
                    };
                    let names =
                        opened.and_then(|file| uploaded.insert((wanted, file)).1.names(&addresses));
                    names.map_err(|error| error.to_string())
                });
                protocol::send(&socket, &names, &[])?;
            }
            Request::Forget(file) => drop(open.remove(&file)),
        }
    }
}

/// What a file holds that the agent has to know of, apart from its unwind table.
type Found = (Option<Binary>, Option<GoProgram>, Option<HeapProfiler>);

fn build_table(file: OwnedFd) -> Answer<(Vec<u64>, Found)> {
    let bytes = elf::map(&file.into()).map_err(|error| error.to_string())?;
    let elf = Elf::parse(&bytes).map_err(|error| error.to_string())?;
    let table = table::build(&elf, Binary::keeps_frame_pointers);
    let found = (Binary::of(&elf), GoProgram::of(&elf), HeapProfiler::of(&elf));
    elf::mark_cold(&bytes);
    Ok((table.ok_or("its table would be too large")?, found))
}

fn allocator(file: OwnedFd) -> Answer<Allocator> {
    let bytes = elf::map(&file.into()).map_err(|error| error.to_string())?;
    Ok(Allocator::of(&Elf::parse(&bytes).map_err(|error| error.to_string())?))
}

fn go_build(file: OwnedFd) -> Answer<Option<GoBuild>> {
    let bytes = elf::map(&file.into()).map_err(|error| error.to_string())?;
    Ok(Elf::parse(&bytes).ok().and_then(|elf| GoBuild::of(&elf)))
}

/// Keeps only the right to read files, and makes this the first process to go if memory runs out.
fn confine() -> io::Result<()> {
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    rustix::thread::set_name(c"pilotlight")?;
    rustix::thread::set_no_new_privs(true)?;
    let held = rustix::thread::capabilities(None)?.effective;
    let read = [CapabilitySet::DAC_READ_SEARCH, CapabilitySet::DAC_OVERRIDE];
    let kept =
        read.into_iter().find(|right| held.contains(*right)).unwrap_or(CapabilitySet::empty());
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
