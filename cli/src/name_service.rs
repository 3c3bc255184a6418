//! Keeps a static binary from loading the machine's name service modules.
//!
//! glibc loads each module that `/etc/nsswitch.conf` lists, such as systemd's, and with it the
//! machine's own libc. In a program that already holds another libc, that is a segmentation fault.

use std::ffi::{c_char, c_int};

/// Has glibc look up hosts and users only with its built-in code. Call it before any other thread starts.
#[expect(unsafe_code, reason = "glibc has no other way to overrule nsswitch.conf")]
pub(crate) fn use_no_modules() {
    unsafe extern "C" {
        /// From glibc's public `<nss.h>`.
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // Users are looked up for the home directory, where `HOME` is not set.
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings that last for ever, and no other thread looks anything up yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
