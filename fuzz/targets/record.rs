//! The decoder of kernel records.
#![no_main]

use calor_perf_event::{Layout, Record};

libfuzzer_sys::fuzz_target!(|input: (u32, u8, u8, u32, bool, &[u8])| {
    let (sample_type, read_format, registers, branches, trailer, bytes) = input;
    let layout = Layout {
        sample_type: sample_type.into(),
        read_format: read_format.into(),
        registers: registers.into(),
        branches: branches.into(),
        trailer,
    };
    layout.time(bytes).and(layout.id(bytes)).ok();
    match layout.decode(bytes) {
        Ok(Record::Sample(sample)) => {
            assert!(sample.kernel_chain().count() * 8 + sample.stack.len() <= bytes.len())
        }
        Ok(Record::Map { mapping, .. }) => assert!(mapping.start <= mapping.end),
        _ => {}
    }
});
