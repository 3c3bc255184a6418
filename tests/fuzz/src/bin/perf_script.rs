//! The first line of a sample, and anything after it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pilotlight_fuzz::read_file(
    &[b"web 7 1.5: 9 cpu-clock:\n", bytes].concat()
));
