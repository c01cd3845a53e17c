//! The file reader, and the reports on whatever it accepts.

use calor_analysis::{Digest, TreeShape, function_costs, quality_lines, short_name};
use calor_profile::{Detail, Profile};

pub const SEGMENT_MARK: &[u8] = b"\x89CALSEG\n";

pub fn run(data: &[u8]) {
    // Also as a payload with the right checksums, which the fuzzer would never find.
    let packed = zstd::bulk::compress(data, -5).unwrap();
    let head = [SEGMENT_MARK, &(packed.len() as u32).to_le_bytes(), &crc32fast::hash(&packed).to_le_bytes()]
        .concat();
    let segment = [&head[..], &crc32fast::hash(&head).to_le_bytes(), &packed].concat();
    let version = 1 + data.len() as u32 % calor_store::VERSION;
    let file = [&b"\x89CALOR\r\n"[..], &version.to_le_bytes(), &segment, data].concat();
    let Ok(profile) = calor_store::read(&file[..]) else { return };

    let coarse = calor_store::Reader::new(&file[..]).and_then(|reader| reader.read_all(Detail::Functions));
    let weight = |profile: &Profile| profile.samples.iter().map(|sample| sample.weight).sum::<u64>();
    // It looks at fewer columns, so it may accept more segments.
    assert!(coarse.map_or(true, |coarse| weight(&coarse) >= weight(&profile)));

    let digest = Digest::of(&profile);
    quality_lines(&digest);
    let tree = TreeShape::of(&profile).weigh(&profile.samples);
    assert_eq!(tree.total, digest.events.iter().map(|event| event.weight).sum::<u64>());
    for cost in function_costs(&tree) {
        assert!(cost.self_weight <= cost.total && cost.total <= tree.total);
        short_name(&profile.functions[cost.function].name);
    }
}
