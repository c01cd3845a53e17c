//! The reader of JSON. `scripts/fuzz` starts it from a file of each format.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |detail| calor_formats::json::read(
    data, detail
)));
