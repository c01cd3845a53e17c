//! The reader of hiperf's protobuf report.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| check::reader(data, |detail| calor_formats::hiperf::proto::read(
    data, detail
)));
