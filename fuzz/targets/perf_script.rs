//! The reader of `perf script` text.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |detail| calor_formats::perf_script::read(
    data, detail
)));
