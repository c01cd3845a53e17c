//! The quick way for call chains gives the stacks that the resolver's general way does.

use crate::convert::{split_chain, to_input};
use calor_binary::{Binary, RunningKernel};
use calor_perf_event::{FileIdentity, Mapping, PerfRecord, PerfSample, Task, context};
use calor_profile::{Event, EventId, Id, StackEnd, Unit};
use calor_resolve::{CallChain, CallChainTables, Namer, OpenError, Processes, Resolver, Setup};
use calor_unwind::Arch;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

struct NoFiles;

impl Processes for NoFiles {
    fn read(&self, _: Task, _: u64, _: &mut [u8]) -> usize {
        0
    }

    fn open(&self, _: Task, _: &Mapping) -> Result<Binary, OpenError> {
        Err(OpenError::Absent)
    }
}

/// Two of the threads share a place among the recent ones.
fn task() -> impl Strategy<Value = Task> {
    prop::sample::select(vec![Task { pid: 1, tid: 1 }, Task { pid: 1, tid: 2 }, Task { pid: 257, tid: 257 }])
}

/// Few enough to repeat, and some at the edges of mappings.
fn address() -> impl Strategy<Value = u64> {
    (0..5u64, 0..2u64).prop_map(|(page, offset)| page * 0x1000 + offset)
}

fn sample() -> impl Strategy<Value = PerfRecord<'static>> {
    let word = prop_oneof![8 => address(), 1 => Just(context::USER), 1 => Just(context::KERNEL)];
    (task(), any::<bool>(), address(), vec(word, 0..7)).prop_map(|(task, in_kernel, ip, words)| {
        let callchain = words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>().into();
        PerfRecord::Sample(PerfSample { task, in_kernel, ip, callchain, ..PerfSample::default() })
    })
}

fn change() -> impl Strategy<Value = PerfRecord<'static>> {
    let path = prop::sample::select(vec!["/a", "/b", "//anon"]);
    let map = (task(), 0..4u64, 1..3u64, path).prop_map(|(task, page, pages, path)| {
        let (start, end) = (page * 0x1000, (page + pages) * 0x1000);
        let mapping = Mapping { start, end, offset: 0, path: path.into(), identity: FileIdentity::Unknown };
        PerfRecord::Map { task, mapping }
    });
    let name =
        (task(), "[xy]", any::<bool>()).prop_map(|(task, name, exec)| PerfRecord::Name { task, name, exec });
    let fork = (task(), task()).prop_map(|(task, parent)| PerfRecord::Fork { task, parent });
    prop_oneof![4 => map, 1 => name, 1 => fork]
}

/// A sample's thread, the end of its stack, and the module and the offset of each frame.
type Plain = (String, StackEnd, Vec<(String, u64)>);

fn resolve(records: &[PerfRecord<'_>], mut tables: Option<CallChainTables>) -> Vec<Plain> {
    let setup = Setup::new(Arch::X86_64, vec![Event::new("cpu-clock", Unit::Nanoseconds)]);
    let mut resolver = Resolver::new(setup, Box::new(NoFiles));
    let (mut rows, mut kernel, mut user) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        let (PerfRecord::Sample(sample), Some(tables)) = (record, &mut tables) else {
            resolver.accept(&to_input(Arch::X86_64, record.clone()).unwrap());
            rows.extend(resolver.drain_samples());
            continue;
        };
        let end = split_chain(sample, &mut kernel, &mut user);
        let chain = CallChain { task: sample.task, kernel: &kernel, user: &user, end };
        let found = resolver.intern_call_chain(tables, &chain, &mut |address| address).unwrap();
        rows.push(calor_profile::Sample {
            time: 0,
            weight: 0,
            event: EventId::at(0),
            thread: found.thread,
            stack: found.stack,
            cpu: 0,
            count: 1,
            joined: 0,
            fields: None,
            end: found.end,
        });
    }
    let mut unnamed = resolver.finish();
    unnamed.profile.samples = rows;
    let profile = Namer::new(RunningKernel::default).complete(unnamed);
    let plain = |row: &calor_profile::Sample| {
        let frames = profile.walk(row.stack).map(|id| &profile.frames[id]);
        let frames = frames.map(|frame| (profile.modules[frame.module].path.clone(), frame.offset));
        (format!("{:?}", profile.threads[row.thread]), row.end, frames.collect())
    };
    profile.samples.iter().map(plain).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn both_ways_give_the_same_stacks(records in vec(prop_oneof![3 => sample(), 1 => change()], 0..80)) {
        prop_assert_eq!(resolve(&records, Some(CallChainTables::new(true))), resolve(&records, None));
    }
}
