//! The printer of a tracepoint's fields. An input is a `format` file, a NUL, and a hit.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (format, hit) = data.split_at(data.iter().position(|&byte| byte == 0).unwrap_or(data.len()));
    calor_formats::tracepoint::Printer::new(&String::from_utf8_lossy(format)).print(hit);
});
