//! Reads another process's memory, in small pages.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt as _;

use bytemuck::Pod;
use foldhash::HashMap;
use pilotlight_agent_ebpf::runtimes::ReadWords;

/// Most reads are of a few scattered words, and a whole page costs more to copy than to ask for.
const PAGE_BYTES: usize = 1024;
const MAX_PAGES: usize = 256;
/// More than this is read at one go, and is not kept.
const MAX_PAGED_BYTES: usize = 16 * PAGE_BYTES;
/// The most that one call reads.
const MAX_BYTES: usize = 4 << 20;

/// A process's memory. It keeps the pages that it has read, so it is for one short piece of work.
pub(super) struct Memory<'a> {
    /// `/proc/PID/mem`. It stays with the program that it was opened on, and never waits for a
    /// process's own handler of page faults.
    file: Option<&'a File>,
    pages: RefCell<Pages>,
}

#[derive(Default)]
struct Pages {
    /// By address. `None` is a page that cannot be read.
    indexes: HashMap<u64, Option<usize>>,
    #[expect(
        clippy::vec_box,
        reason = "growing would copy the pages, and fault their memory in anew"
    )]
    contents: Vec<Box<[u8; PAGE_BYTES]>>,
    /// The entry that was used last, as most reads are next to the one before.
    last: Option<(u64, usize)>,
}

impl Pages {
    fn get_or_read(&mut self, start: u64, file: &File) -> Option<&[u8; PAGE_BYTES]> {
        if self.last.is_none_or(|(last, _)| last != start) {
            if self.indexes.len() >= MAX_PAGES {
                self.indexes.clear();
                self.contents.clear();
            }
            let index = *self.indexes.entry(start).or_insert_with(|| {
                let mut page = Box::new([0; PAGE_BYTES]);
                file.read_exact_at(&mut *page, start).ok()?;
                self.contents.push(page);
                Some(self.contents.len() - 1)
            });
            self.last = index.map(|index| (start, index));
        }
        Some(&self.contents[self.last?.1])
    }
}

impl ReadWords for &Memory<'_> {
    fn at<const N: usize>(self, address: u64) -> [u64; N] {
        self.get(address, 0).unwrap_or([0; N])
    }
}

impl<'a> Memory<'a> {
    pub(super) fn new(file: Option<&'a File>) -> Self {
        Self { file, pages: RefCell::default() }
    }

    /// The same memory, with none of the pages that were read before.
    pub(super) fn afresh(&self) -> Self {
        Self::new(self.file)
    }

    pub(super) fn get<T: Pod>(&self, base: u64, offset: u32) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(base.wrapping_add(offset.into()), bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    /// The word at an address or 0, as the kernel's unwinders read.
    pub(super) fn words(&self) -> impl Fn(u64) -> u64 + Copy {
        |address| self.get(address, 0).unwrap_or(0)
    }

    pub(super) fn bytes(&self, base: u64, offset: u32, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(length).filter(|&length| length <= MAX_BYTES)?];
        let address = base.wrapping_add(offset.into());
        if length > MAX_PAGED_BYTES {
            return self.file?.read_exact_at(&mut bytes, address).ok().map(|()| bytes);
        }
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// Up to `limit` bytes of a string that ends in a zero.
    pub(super) fn c_string(&self, address: u64, limit: u32) -> Option<String> {
        let bytes = (0..limit).map(|offset| self.get::<u8>(address, offset));
        let bytes: Option<Vec<u8>> = bytes.take_while(|&byte| byte != Some(0)).collect();
        Some(String::from_utf8_lossy(&bytes?).into_owned())
    }

    fn fill(&self, mut address: u64, mut out: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        while !out.is_empty() {
            let within = address as usize % PAGE_BYTES;
            let page = pages.get_or_read(address - within as u64, self.file?)?;
            let part = out.split_off_mut(..out.len().min(PAGE_BYTES - within))?;
            part.copy_from_slice(&page[within..][..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }
}
