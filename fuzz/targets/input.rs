//! Unpacking and telling the format, and then whichever reader that leads to.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |detail| calor_formats::open(data)
    .and_then(|opened| opened.read(detail))));
