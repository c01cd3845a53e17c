//! Gives a capture to a resolver, as an engine would, and judges the stacks.

use crate::capture::{Capture, GENERATED};
use calor_binary::{Binary, BinarySymbolizer, Elf, Locator, RunningKernel};
use calor_process::{FileIdentity, Mapping, Task};
use calor_profile::{Event, ModuleKind, Unit};
use calor_resolve::{
    Namer, OpenError, Processes, Record, Resolver, Setup, Snapshot, UnresolvedSample, UserStack,
};
use calor_unwind::{Address, LinkAddress};
use std::collections::BTreeSet;
use std::path::Path;

pub const TASK: Task = Task { pid: 7, tid: 7 };

/// What the resolver gets of the subject.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub has_tables: bool,
    pub has_symbols: bool,
    /// Whether anonymous memory has been mapped over its text.
    pub is_moved: bool,
    /// Whether it still runs, so that its code can be read.
    pub is_alive: bool,
}

impl Conditions {
    pub const BEST: Self = Self { has_tables: true, has_symbols: true, is_moved: false, is_alive: true };
}

/// Stands for the running process.
struct Subject {
    file: Vec<u8>,
    /// Its code, by address.
    memory: Vec<(u64, Vec<u8>)>,
}

impl Processes for Subject {
    fn read(&self, _: Task, address: u64, buffer: &mut [u8]) -> usize {
        let from_address = |(start, bytes): &(u64, Vec<u8>)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..)?;
            Some(rest[..rest.len().min(buffer.len())].to_vec())
        };
        let bytes = self.memory.iter().find_map(from_address).unwrap_or_default();
        buffer[..bytes.len()].copy_from_slice(&bytes);
        bytes.len()
    }

    fn open(&self, _: Task, _: &Mapping) -> Result<Binary, OpenError> {
        Ok(open(&self.file))
    }
}

fn open(file: &[u8]) -> Binary {
    Locator::default().complete(Elf::parse(file.to_vec()).unwrap(), Path::new("/subject"), Path::new("/"))
}

/// The program as `strip` and a build without tables would leave it. Its code stays where it was.
fn degraded(program: &[u8], conditions: Conditions) -> Vec<u8> {
    const SYMBOL_TABLE: u8 = 2;
    const FRAME_HEADER: [u8; 4] = 0x6474_e550_u32.to_le_bytes();
    let mut file = program.to_vec();
    let field = |at: usize, len: usize| {
        program[at..at + len].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
    };
    if !conditions.has_tables {
        for at in memchr::memmem::find_iter(program, ".eh_frame") {
            file[at] = b'_';
        }
        let segments = (0..field(56, 2)).map(|index| field(32, 8) + 56 * index);
        for at in segments.filter(|&at| program[at..at + 4] == FRAME_HEADER) {
            file[at..at + 4].fill(0);
        }
    }
    if !conditions.has_symbols {
        let kinds = (0..field(60, 2)).map(|index| field(40, 8) + 64 * index + 4);
        for at in kinds.filter(|&at| program[at] == SYMBOL_TABLE) {
            file[at] = 0;
        }
    }
    let binary = open(&file);
    let has_table = |address| binary.tables.as_ref().unwrap().function_at(address).is_some();
    assert_eq!((0..0x400).any(|offset| has_table(binary.elf.entry().plus(offset))), conditions.has_tables);
    assert_eq!(binary.entered_function_at(binary.elf.entry()).is_some(), conditions.has_symbols);
    file
}

/// Where the subject's file begins in its process.
fn base_of(capture: &Capture) -> u64 {
    let text = open(&capture.program).elf.code_segments()[0];
    text.address - text.offset
}

/// A resolver that knows the subject's mappings.
pub fn resolver_for(capture: &Capture, conditions: Conditions, setup: Setup) -> Resolver {
    let base = base_of(capture);
    let memory = vec![(GENERATED.start, capture.generated.clone()), (base, capture.program.clone())];
    let subject = Subject {
        file: degraded(&capture.program, conditions),
        memory: if conditions.is_alive { memory } else { Vec::new() },
    };
    let mut resolver = Resolver::new(setup, Box::new(subject));
    let mut map = |start, end, path: &str| {
        let mapping = Mapping { start, end, offset: 0, path: path.into(), identity: FileIdentity::Unknown };
        resolver.accept(&Record::Map { task: TASK, mapping, seen_at: None });
    };
    map(base, base + 0x1000, "/subject");
    map(GENERATED.start, GENERATED.end, "//anon");
    if conditions.is_moved {
        map(base, base + 0x1000, "//anon");
    }
    resolver
}

/// Walks every step, after `change` has had its snapshot. Panics at a frame that is not true, and at a stack that
/// counts as whole and is not. Returns the functions at which stacks were cut.
pub fn replay(capture: &Capture, conditions: Conditions, change: impl Fn(&mut Snapshot<'_>)) -> Vec<String> {
    let setup = Setup::new(capture.arch, vec![Event::new("instructions", Unit::Count)]);
    let (base, mut resolver) = (base_of(capture), resolver_for(capture, conditions, setup));
    for step in &capture.steps {
        let mut snapshot = step.snapshot.clone();
        change(&mut snapshot);
        let sample = UnresolvedSample {
            task: TASK,
            weight: 1,
            user: UserStack::Snapshot(snapshot),
            ..UnresolvedSample::default()
        };
        resolver.accept(&Record::Sample(sample));
    }
    let profile = Namer::new(RunningKernel::default).complete(resolver.finish());
    assert_eq!(profile.samples.len(), capture.steps.len());

    let symbols = BinarySymbolizer::new(open(&capture.program).into(), "subject");
    let name = |address: u64| {
        if GENERATED.contains(&address) {
            "generated".to_owned()
        } else {
            symbols.name(LinkAddress(address))[0].name.to_string()
        }
    };
    let (mut cut_at, mut wrong) = (BTreeSet::new(), Vec::new());
    for (sample, step) in profile.samples.iter().zip(&capture.steps) {
        let frames = profile.walk(sample.stack).map(|id| &profile.frames[id]);
        let found: Vec<_> = frames
            .filter_map(|frame| match profile.modules[frame.module].kind {
                ModuleKind::Synthetic(_) => None,
                ModuleKind::Anonymous => Some(frame.offset).filter(|address| GENERATED.contains(address)),
                _ => Some(base + frame.offset),
            })
            .collect();
        if sample.end.is_cut() && !found.is_empty() && step.truth.starts_with(&found) {
            cut_at.insert(name(found[found.len() - 1]));
        } else if found != step.truth {
            wrong.push(format!("in {}: {found:x?} for {:x?}", name(step.truth[0]), step.truth));
        }
    }
    assert!(wrong.is_empty(), "{} under {conditions:?}\n{}", capture.name, wrong.join("\n"));
    cut_at.into_iter().collect()
}
