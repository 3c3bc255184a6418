//! Gives each large allocation a mapping of its own, which the collector has backed by huge pages.
//!
//! A query fills tens of megabytes once and frees them. In pages of 4 KiB, the faults are a quarter
//! of its time.
#![expect(unsafe_code, reason = "an allocator is unsafe by its nature")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// Every mapping is aligned to this.
const LEAST_PAGE_BYTES: usize = 4096;

static IS_WANTED: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: LargeBlocksMapped = LargeBlocksMapped;

struct LargeBlocksMapped;

/// Asks for huge pages from now on. The agent does not, as it touches little of its large tables.
pub(crate) fn enable() {
    IS_WANTED.store(true, Ordering::Relaxed);
}

fn is_mapped(size: usize, align: usize) -> bool {
    size >= HUGE_PAGE_BYTES && align <= LEAST_PAGE_BYTES
}

/// Linux aligns a mapping to huge pages if its length is a multiple of theirs. So `map` is given such
/// a length, and the mapping is then cut to `size`, which keeps it from taking more than was asked.
///
/// # Safety
///
/// `map` must give a private anonymous mapping of that length, or `MAP_FAILED`.
unsafe fn aligned(size: usize, map: impl FnOnce(usize) -> *mut libc::c_void) -> *mut u8 {
    let length = size.next_multiple_of(HUGE_PAGE_BYTES);
    let start = map(length);
    if start == libc::MAP_FAILED {
        return null_mut();
    }
    // SAFETY: the mapping is ours, and shrinks in place. Advice changes none of its contents.
    unsafe {
        libc::mremap(start, length, size, 0);
        if IS_WANTED.load(Ordering::Relaxed) {
            libc::madvise(start, size, libc::MADV_HUGEPAGE);
        }
    }
    start.cast()
}

// SAFETY: a block's layout alone says whether it is a mapping or the system allocator's, so each
// goes back to where it came from. A new mapping is zeroed, and aligned for any layout that it serves.
unsafe impl GlobalAlloc for LargeBlocksMapped {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match is_mapped(layout.size(), layout.align()) {
                true => self.alloc_zeroed(layout),
                false => System.alloc(layout),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses an address that nothing has.
        unsafe {
            match is_mapped(layout.size(), layout.align()) {
                true => {
                    aligned(layout.size(), |it| libc::mmap(null_mut(), it, access, flags, -1, 0))
                }
                false => System.alloc_zeroed(layout),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller no longer uses the block, which had this layout.
        unsafe {
            match is_mapped(layout.size(), layout.align()) {
                true => _ = libc::munmap(block.cast(), layout.size()),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (old_size, align) = (layout.size(), layout.align());
        // SAFETY: the block had this layout, and the caller promises that the new size makes one too.
        unsafe {
            match (is_mapped(old_size, align), is_mapped(size, align)) {
                (false, false) => System.realloc(block, layout, size),
                (true, true) => aligned(size, |length| {
                    libc::mremap(block.cast(), old_size, length, libc::MREMAP_MAYMOVE)
                }),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, align));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, old_size.min(size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A vector keeps its contents as it grows into a mapping, within one, and shrinks out of it.
    #[test]
    fn contents_outlast_every_move() {
        enable();
        let mut numbers = Vec::new();
        for count in [100, 600_000, 600_001, 3_000_000, 700_000, 100] {
            numbers.truncate(count);
            numbers.extend(numbers.len() as u32..count as u32);
            numbers.shrink_to_fit();
            assert!(numbers.iter().copied().eq(0..count as u32));
        }
        assert!(vec![0u8; HUGE_PAGE_BYTES + 1].iter().all(|&byte| byte == 0));
    }
}
