//! A line of folded stacks, and anything after it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pilotlight_fuzz::read_file(
    &[b"main 1 1\n", bytes].concat()
));
