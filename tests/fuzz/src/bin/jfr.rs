//! Anything that starts as a Flight Recorder file does.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pilotlight_fuzz::read_file(
    &[b"FLR\0", bytes.get(4..).unwrap_or_default()].concat()
));
