//! Keeps glibc's allocator from holding on to freed memory.
#![expect(unsafe_code, reason = "the agent's system-call edge")]

/// Makes glibc hand large freed blocks back at once, and share two arenas between our threads.
pub(crate) fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these calls take no pointers, and lock the allocator themselves.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        // Each job of a worker would otherwise give its pages back, and fault them in again.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Returns the free pages in the middle of the heap to the kernel.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers, and locks the allocator itself.
    unsafe {
        libc::malloc_trim(0);
    }
}
