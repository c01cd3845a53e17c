//! The reader of ftrace text.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |detail| calor_formats::ftrace::read(
    data, detail
)));
