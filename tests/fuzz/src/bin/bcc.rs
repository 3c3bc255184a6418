//! One of bcc's stacks, and anything after it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pilotlight_fuzz::read_file(
    &[b"main\n- app (1)\n1\n", bytes].concat()
));
