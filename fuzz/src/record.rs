//! The decoder of kernel records.

use arbitrary::{Arbitrary, Unstructured};
use calor_perf_event::{Layout, PerfRecord};

type Input<'a> = (u32, u8, u8, u32, bool, &'a [u8]);

pub fn run(data: &[u8]) {
    let Ok(input) = Input::arbitrary_take_rest(Unstructured::new(data)) else { return };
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
        Ok(PerfRecord::Sample(sample)) => {
            assert!(sample.kernel_chain().count() * 8 + sample.stack.len() <= bytes.len())
        }
        Ok(PerfRecord::Map { mapping, .. }) => assert!(mapping.start <= mapping.end),
        _ => {}
    }
}
