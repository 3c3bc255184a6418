//! What the kernel programs and the agent share: the layout of maps and records, and the unwinder.
//!
//! The programs themselves are in `programs/`, and their compiled objects in `objects/`.
#![cfg_attr(not(test), no_std)]

pub mod allocations;
pub mod budget;
pub mod labels;
pub mod maps;
pub mod pages;
pub mod record;
pub mod runtimes;
pub mod unwind;
pub mod waits;

/// The compiled programs for this machine's architecture.
#[cfg(not(target_arch = "bpf"))]
pub fn object() -> &'static [u8] {
    /// The loader reads ELF structures in place.
    #[repr(C, align(8))]
    struct Aligned<T: ?Sized>(T);

    #[cfg(target_arch = "aarch64")]
    static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../objects/aarch64.o"));
    #[cfg(not(target_arch = "aarch64"))]
    static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../objects/x86_64.o"));
    &OBJECT.0
}
