//! The reader of .cpuprofile files and Chrome traces.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |detail| calor_formats::cpuprofile::read(
    data, detail
)));
