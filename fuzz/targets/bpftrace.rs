//! The reader of bpftrace's stacks.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |detail| {
    calor_formats::aggregation::bpftrace::read(data, detail)
}));
