//! Keeps glibc's heap close to what is in use, which the collector's budget of memory counts on.

/// Has glibc give freed memory back to the kernel. Call it before any other thread starts.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "glibc has no other way to set these once it runs")]
pub(crate) fn return_freed_memory() {
    use std::time::Duration;

    crate::huge_pages::enable();
    // Each batch is decoded into many smaller blocks, which should not be mapped anew every time.
    let settings = [
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
        // What one arena has freed, another cannot use.
        (libc::M_ARENA_MAX, 4),
        // Fast bins would be swept at each larger allocation, of which every batch has many.
        (libc::M_MXFAST, 0),
    ];
    for (setting, value) in settings {
        // SAFETY: it takes two integers, and no other thread allocates yet.
        unsafe { libc::mallopt(setting, value) };
    }
    // By itself, glibc gives back only the free end of a heap.
    _ = std::thread::Builder::new().name("trim".into()).spawn(|| {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            // SAFETY: it takes the allocator's own locks, and touches only free pages.
            unsafe { libc::malloc_trim(0) };
        }
    });
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn return_freed_memory() {}
