//! Records laid out as `linux/perf_event.h` gives them.

use calor_perf_event::sample_type::*;
use calor_perf_event::{FileIdentity, Layout, Malformed, PerfRecord, Task};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LAYOUT: Layout = Layout {
    sample_type: IP | TID | TIME | CPU | PERIOD | CALLCHAIN | REGS_USER | STACK_USER,
    read_format: 0,
    registers: 0b101,
    branches: 0,
    trailer: true,
};

fn record(kind: u64, misc: u64, words: &[u64]) -> Vec<u8> {
    let header = kind | misc << 32 | (8 + 8 * words.len() as u64) << 48;
    [header].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect()
}

fn sample(filled: u64) -> Vec<u8> {
    let chain = [3, -128i64 as u64, 0xffff_ffff_8100_0010, 0xffff_ffff_8100_0020];
    record(
        9,
        1,
        &[&[0xabc, 5 | 6 << 32, 777, 1, 250][..], &chain, &[2, 11, 22], &[24, 1, 2, 3, filled]].concat(),
    )
}

#[test]
fn a_sample_has_only_the_stack_bytes_that_were_filled() {
    let bytes = sample(16);
    let Ok(PerfRecord::Sample(sample)) = LAYOUT.decode(&bytes) else { panic!("no sample") };
    assert_eq!((sample.task, sample.time, sample.cpu, sample.period), (Task { pid: 5, tid: 6 }, 777, 1, 250));
    assert_eq!(sample.kernel_chain().collect::<Vec<_>>(), [0xffff_ffff_8100_0010, 0xffff_ffff_8100_0020]);
    assert_eq!((sample.in_kernel, sample.registers.len(), sample.stack.len()), (true, 16, 16));
    assert_eq!(LAYOUT.time(&bytes), Ok(777));
}

#[test]
fn a_length_past_the_record_is_malformed() {
    assert_eq!(LAYOUT.decode(&sample(32)), Err(Malformed));
    assert_eq!(LAYOUT.decode(&record(9, 0, &[0, 0, 0, 0, 0, u64::MAX / 4])), Err(Malformed));
    let whole = sample(16);
    assert!((0..whole.len()).all(|len| LAYOUT.decode(&whole[..len]).is_err()));
}

#[test]
fn a_mapping_has_a_build_id_or_an_inode_and_its_time_at_the_end() {
    let path = u64::from_le_bytes(*b"/bin/a\0\0");
    for (misc, identity) in
        [(1 << 14, FileIdentity::BuildId(vec![0xaa, 0xbb])), (0, FileIdentity::Inode(8, 9))]
    {
        let bytes =
            record(10, misc, &[5 | 6 << 32, 0x1000, 0x200, 0x40, 2 | 0xbbaa << 32, 8, 9, 0, path, 5, 888, 1]);
        let Ok(PerfRecord::Map { mapping, .. }) = LAYOUT.decode(&bytes) else { panic!("no mapping") };
        assert_eq!(
            (mapping.start, mapping.end, mapping.offset, mapping.identity),
            (0x1000, 0x1200, 0x40, identity)
        );
        assert_eq!((&mapping.path[..], LAYOUT.time(&bytes)), (&b"/bin/a"[..], Ok(888)));
    }
}

#[test]
fn a_fork_lists_both_processes_before_both_threads() {
    let expected = PerfRecord::Fork { task: Task { pid: 1, tid: 3 }, parent: Task { pid: 2, tid: 4 } };
    assert_eq!(LAYOUT.decode(&record(7, 0, &[1 | 2 << 32, 3 | 4 << 32, 0])), Ok(expected));
}

#[test]
fn branches_come_after_the_counts_the_chain_and_the_raw_data() {
    use calor_perf_event::read_format;
    let layout = Layout {
        sample_type: IDENTIFIER | IP | READ | CALLCHAIN | RAW | BRANCH_STACK | REGS_USER,
        read_format: read_format::GROUP | read_format::TOTAL_TIME_ENABLED | read_format::ID,
        branches: calor_perf_event::branch_filter("any_call,u").unwrap() | 1 << 17,
        ..LAYOUT
    };
    let counts = [2, 500, 10, 71, 20, 72];
    let branches = [3, 99, 0x10, 0x20, 1, 0x30, 0x40, 2, 0, 0, 0];
    let bytes = record(
        9,
        2,
        &[&[71, 0xabc][..], &counts, &[1, 0xabc], &[4 | 7 << 32], &branches, &[2, 11, 22]].concat(),
    );
    let Ok(PerfRecord::Sample(sample)) = layout.decode(&bytes) else { panic!("no sample") };
    assert_eq!((layout.branches & 0xffff, layout.id(&bytes)), (0b1_0001, Ok(71)));
    assert_eq!(
        sample.jumps().map(|[from, to, _]| [from, to]).collect::<Vec<_>>(),
        [[0x10, 0x20], [0x30, 0x40]]
    );
    let counts: Vec<_> =
        layout.counts(&sample.counts).unwrap().iter().map(|it| (it.id, it.value, it.enabled_ns)).collect();
    assert_eq!(counts, [(71, 10, 500), (72, 20, 500)]);
    assert_eq!(sample.registers[..1], [11]);
}

#[test]
fn a_switch_says_whether_the_thread_could_have_run_on() {
    use calor_perf_event::Switch;
    let (layout, task) = (Layout { sample_type: TID | TIME, ..LAYOUT }, Task { pid: 5, tid: 6 });
    for (misc, kind) in [(0, Switch::In), (1 << 13, Switch::Blocked), (3 << 13, Switch::Preempted)] {
        for bytes in
            [record(14, misc, &[5 | 6 << 32, 777]), record(15, misc, &[8 | 9 << 32, 5 | 6 << 32, 777])]
        {
            assert_eq!(layout.decode(&bytes), Ok(PerfRecord::Switch { task, time: 777, kind }));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn whatever_decodes_lies_within_its_record(
        kind in 0..16u64, misc: u16, sample_type: u64, read_format: u64,
        words in proptest::collection::vec(prop_oneof![0..4u64, Just(8), any::<u64>()], 0..16),
    ) {
        let (layout, bytes) = (Layout { sample_type, read_format, ..LAYOUT }, record(kind, misc.into(), &words));
        layout.time(&bytes).ok();
        if let Ok(PerfRecord::Sample(sample)) = layout.decode(&bytes) {
            prop_assert!(sample.callchain.len() + sample.registers.len() + sample.stack.len() < bytes.len());
        }
    }
}
