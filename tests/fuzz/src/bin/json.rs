//! A JSON object: V8's `.cpuprofile` and speedscope's files.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| if bytes.starts_with(b"{") {
    pilotlight_fuzz::read_file(bytes)
});
