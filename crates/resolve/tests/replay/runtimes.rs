//! Tests the seam for runtimes with a small fake one, and the walk through generated code with hand-made stacks.

use crate::capture::{Capture, GENERATED, captures};
use crate::rig::{Conditions, TASK, resolver_for};
use calor_binary::{Binary, BinarySymbolizer, Elf, Locator, RunningKernel};
use calor_profile::{Category, Event, Module, Note, Profile, StackEnd, Unit};
use calor_resolve::{Namer, Record, Resolver, Setup, Snapshot, UnresolvedSample, UserStack};
use calor_runtime::*;
use calor_unwind::{Arch, LinkAddress, Pc, ProcessAddress, Registers, StackCopy, Step, Stop};
use std::sync::Arc;

/// Where the fake keeps the lines of its two frames, as an interpreter keeps its frames on the heap.
const HEAP: u64 = 0x5000_0000;

/// Takes each leaf for an evaluator that runs `inner`, which `outer` has called.
#[derive(Clone)]
struct Fake {
    start: LinkAddress,
    functions: [Arc<SourceFunction>; 2],
}

fn detect_fake(_: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let function = |(name, first_line): (&str, _)| {
        Arc::new(SourceFunction { name: name.into(), file: "/app.fake".into(), first_line })
    };
    Some(Arc::new(Fake {
        start: binary.symbol_address("_start")?,
        functions: [("inner", 10), ("outer", 20)].map(function),
    }))
}

impl RuntimeBinary for Fake {
    fn claim(&self, pc: Pc, _: Step) -> Option<Claim> {
        (!pc.is_return()).then_some(Claim::Evaluator)
    }

    fn attach(
        self: Arc<Self>,
        memory: &dyn LiveMemory,
        bias: LoadBias,
    ) -> Result<Box<dyn Instance>, AttachError> {
        match memory.word(bias.apply(self.start)) {
            Some(_) => Ok(Box::new(Arc::unwrap_or_clone(self))),
            None => Err(AttachError::Unsupported(Note::worded("The fake cannot be read."))),
        }
    }
}

impl Instance for Fake {
    fn expand(
        &mut self,
        _: &NativeFrame<'_>,
        _: Option<&Registers>,
        walk: &mut dyn WalkContext,
        shown: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        if std::thread::current().name() == Some("unwinder") {
            walk.note(Note::worded("Walked by a helper."));
        }
        for (function, slot) in self.functions.iter().zip([HEAP, HEAP + 8]) {
            let line = walk.snapshot().word(slot).ok_or(Stop::Memory)? as u32;
            shown.push(Expanded::Source(SourceFrame {
                function: function.clone(),
                line,
                category: Category::Interpreted,
            }));
        }
        Ok(())
    }

    fn stop_reader(&self) -> Option<Arc<dyn StopReader>> {
        Some(Arc::new(self.clone()))
    }
}

impl StopReader for Fake {
    fn read(
        &self,
        _: calor_process::Task,
        _: &Registers,
        _: StackCopy<'_>,
        memory: &dyn LiveMemory,
        regions: &mut Vec<MemoryRegion>,
    ) {
        let mut bytes = vec![0; 16];
        memory.read(ProcessAddress(HEAP), &mut bytes);
        regions.push(MemoryRegion { start: HEAP, bytes });
    }
}

fn setup(detectors: &'static [Detector]) -> Setup {
    Setup { detectors, ..Setup::new(Arch::X86_64, vec![Event::new("instructions", Unit::Count)]) }
}

fn subject() -> Capture {
    captures().into_iter().find(|capture| capture.name == "x86_64-optimised").unwrap()
}

fn sample(resolver: &mut Resolver, snapshot: Snapshot<'_>) {
    resolver.accept(&Record::Sample(UnresolvedSample {
        task: TASK,
        weight: 1,
        user: UserStack::Snapshot(snapshot),
        ..UnresolvedSample::default()
    }));
}

fn finish(resolver: Resolver) -> Profile {
    Namer::new(RunningKernel::default).complete(resolver.finish())
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn one_process_of_a_runtime_is_walked_on_several_threads_and_keeps_each_samples_lines() {
    let capture = subject();
    let step = capture.steps.iter().find(|step| step.truth.len() == 3).unwrap();
    let mut resolver = resolver_for(&capture, Conditions::BEST, setup(&[detect_fake]));
    let record = |line: u64| {
        let mut snapshot = step.snapshot.clone();
        snapshot.others.push(MemoryRegion { start: HEAP, bytes: bytes_of(&[line, line + 5000]) });
        let (task, user) =
            (calor_process::Task { tid: TASK.tid + line as u32 % 8, ..TASK }, UserStack::Snapshot(snapshot));
        Record::Sample(UnresolvedSample { task, weight: 1, user, ..UnresolvedSample::default() })
    };
    let batches = [1..9, 9..1000, 1000..2000].map(|lines| Vec::from_iter(lines.map(record)));
    for batch in &batches {
        resolver.accept_all(batch, 4);
    }

    let profile = finish(resolver);
    let walkers =
        profile.account.notes.iter().filter(|&note| *note == Note::worded("Walked by a helper.")).count();
    assert_eq!((profile.samples.len(), walkers), (1999, 1));
    for (sample, line) in profile.samples.iter().zip(1..) {
        let leaf = &profile.stacks[sample.stack];
        let lines = [leaf, &profile.stacks[leaf.caller.unwrap()]]
            .map(|node| profile.frames[node.frame].locations[0].line);
        assert_eq!((lines, sample.end), ([line, line + 5000], StackEnd::Root));
    }
}

#[test]
fn an_evaluator_is_cut_until_a_stop_copies_its_frames_and_then_stands_for_them() {
    let (capture, setup) = (subject(), setup(&[detect_fake]));
    let step = capture.steps.iter().find(|step| step.truth.len() == 3).unwrap();
    let stop_readers = setup.stop_readers.clone();
    let mut resolver = resolver_for(&capture, Conditions::BEST, setup);
    sample(&mut resolver, step.snapshot.clone());
    assert!(resolver.take_short_copy().is_some());

    let mut stopped = step.snapshot.clone();
    let heap = |address: ProcessAddress, buffer: &mut [u8]| {
        assert_eq!(address.0, HEAP);
        buffer.copy_from_slice(&bytes_of(&[12, 25]));
        buffer.len()
    };
    stopped.add_runtime_frames(Arch::X86_64, TASK, &stop_readers, &heap);
    sample(&mut resolver, stopped);
    resolver.accept(&Record::Name { task: TASK, name: "next".into(), exec: true });
    assert!(stop_readers.of(TASK.pid).is_empty());

    let profile = finish(resolver);
    let [copied, stopped] = profile.samples[..] else { panic!("{:?}", profile.samples) };
    let binary =
        Locator::default().complete(Elf::parse(capture.program.clone()).unwrap(), "/".as_ref(), "/".as_ref());
    let symbols = BinarySymbolizer::new(binary.into(), "subject");
    let native = [0, 1, 2].map(|depth| symbols.name(LinkAddress(step.truth[depth]))[0].name.clone());
    assert_eq!((profile.names(copied.stack), copied.end), (vec!["[cut]", &native[0]], StackEnd::CopyEnded));
    assert_eq!(
        (profile.names(stopped.stack), stopped.end),
        (vec![&*native[2], &native[1], "outer", "inner"], StackEnd::Root)
    );
    let leaf = &profile.frames[profile.stacks[stopped.stack].frame];
    let source = profile.functions[leaf.locations[0].function].source.clone().unwrap();
    assert_eq!(
        (&*source.file, source.line, leaf.locations[0].line, leaf.tag),
        ("/app.fake", 10, 12, Some(Category::Interpreted))
    );
}

#[test]
fn a_runtime_that_cannot_be_read_gives_native_stacks_and_one_note() {
    let capture = subject();
    let mut resolver =
        resolver_for(&capture, Conditions { is_alive: false, ..Conditions::BEST }, setup(&[detect_fake]));
    for step in &capture.steps[..5] {
        sample(&mut resolver, step.snapshot.clone());
    }
    let profile = finish(resolver);
    assert_eq!(profile.account.notes, [Note::worded("The fake cannot be read.")]);
    assert!(profile.samples.iter().all(|sample| sample.end == StackEnd::Root));
}

/// The offsets in `code` of the frames that are found from `pc`, where the stack holds `words` and then the frame
/// record of a generated function that was called from [`OUTER`].
fn generated_frames(code: &[u8], pc: u64, words: &[u64]) -> Vec<u64> {
    const SP: u64 = 0x81_0000;
    let mut capture = subject();
    capture.generated = vec![0xcc; 256];
    capture.generated[..code.len()].copy_from_slice(code);
    let mut registers = Registers::default();
    registers.pc = GENERATED.start + pc;
    registers.set(Arch::X86_64.sp(), SP);
    registers.set(Arch::X86_64.fp(), SP + 8 * words.len() as u64);
    let words: Vec<_> = words
        .iter()
        .chain(&[0, OUTER])
        .map(|&word| if word > 0 { GENERATED.start + word } else { 0 })
        .collect();
    let mut resolver = resolver_for(&capture, Conditions::BEST, setup(&[]));
    sample(&mut resolver, Snapshot::new(registers, bytes_of(&words)));
    let profile = finish(resolver);
    let offsets = profile.walk(profile.samples[0].stack).map(|frame| profile.frames[frame].offset);
    offsets.filter_map(|offset| offset.checked_sub(GENERATED.start)).collect()
}

const CALLER: u64 = 0xf0;
const OUTER: u64 = 0xf8;

#[test]
fn a_generated_function_without_a_frame_keeps_its_generated_caller() {
    // Its `ret` is too far off for the look that every leaf gets: inc eax, many times.
    let long_leaf = [[0xff, 0xc0].repeat(100), vec![0xc3]].concat();
    assert_eq!(generated_frames(&long_leaf, 0, &[CALLER]), [0, CALLER - 1, OUTER - 1]);
    // push rax; call rbx; pop rcx; ret. Then its callee: ret.
    let caller_of_leaf = [0x50, 0xff, 0xd3, 0x59, 0xc3, 0xc3];
    assert_eq!(generated_frames(&caller_of_leaf, 5, &[3, 0, CALLER]), [5, 2, CALLER - 1, OUTER - 1]);
}

#[test]
fn a_leftover_return_address_is_no_caller_and_an_undecided_one_cuts_the_stack() {
    let framed = [[0xff, 0xc0].repeat(100), vec![0xc9, 0xc3]].concat();
    assert_eq!(generated_frames(&framed, 0, &[CALLER]), [0, OUTER - 1]);
    let endless = [0xeb, 0xfe];
    assert_eq!(generated_frames(&endless, 0, &[CALLER]), [0]);
}
