//! The reader of folded stacks.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |_| calor_formats::folded::read(data)));
