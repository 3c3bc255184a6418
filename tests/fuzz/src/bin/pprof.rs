//! The empty string at the end makes any bytes go to the reader of pprof.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pilotlight_fuzz::read_file(
    &[bytes, b"\x32\0"].concat()
));
