//! Reads another process's memory, a page at a time.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt as _;

use bytemuck::Pod;
use pilotlight_agent_ebpf::runtimes::ReadMemory;

/// A whole page costs little more to read than a word of it.
const PAGE_BYTES: usize = 4096;
/// Few enough to stay in the CPU's cache. Reading into a buffer that is not there costs half as much again.
const MAX_PAGES: usize = 16;
/// The most that one call reads.
const MAX_BYTES: usize = 4 << 20;

/// A process's memory. It keeps the pages that it has read last, so it is for one short piece of work.
pub(crate) struct Memory<'a> {
    /// `/proc/PID/mem`. It stays with the program that it was opened on, and never waits for a
    /// process's own handler of page faults.
    file: Option<&'a File>,
    pages: RefCell<Pages>,
}

/// The pages that were read last, each with its address. The most recently used is at the end.
#[derive(Default)]
struct Pages(Vec<(u64, Box<[u8; PAGE_BYTES]>)>);

impl Pages {
    fn get_or_read(&mut self, start: u64, file: &File) -> Option<&[u8; PAGE_BYTES]> {
        let page = match self.0.iter().rposition(|page| page.0 == start) {
            Some(index) => self.0.remove(index).1,
            None => {
                let is_full = self.0.len() == MAX_PAGES;
                let mut page = if is_full { self.0.remove(0).1 } else { Box::new([0; PAGE_BYTES]) };
                file.read_exact_at(&mut *page, start).ok()?;
                page
            }
        };
        self.0.push((start, page));
        self.0.last().map(|page| &*page.1)
    }
}

impl ReadMemory for &Memory<'_> {
    fn words<const N: usize>(self, address: u64) -> [u64; N] {
        self.get(address, 0).unwrap_or([0; N])
    }
}

impl<'a> Memory<'a> {
    pub(crate) fn new(file: Option<&'a File>) -> Self {
        Self { file, pages: RefCell::default() }
    }

    /// The same memory, with none of the pages that were read before.
    pub(crate) fn afresh(&self) -> Self {
        Self::new(self.file)
    }

    pub(crate) fn get<T: Pod>(&self, base: u64, offset: u32) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(base.wrapping_add(offset.into()), bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    pub(crate) fn bytes(&self, base: u64, offset: u32, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(length).filter(|&length| length <= MAX_BYTES)?];
        let address = base.wrapping_add(offset.into());
        if length > PAGE_BYTES {
            return self.file?.read_exact_at(&mut bytes, address).ok().map(|()| bytes);
        }
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// Up to `limit` bytes of a string that ends in a zero.
    pub(crate) fn c_string(&self, address: u64, limit: u32) -> Option<String> {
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
