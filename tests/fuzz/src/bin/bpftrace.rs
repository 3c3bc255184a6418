//! The start of an entry in a bpftrace map, and anything after it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pilotlight_fuzz::read_file(&[b"@[\n", bytes].concat()));
