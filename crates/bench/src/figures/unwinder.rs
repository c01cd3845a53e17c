//! Calor's unwinder beside framehop, on the same copies of stacks.

use super::{heading, judged, median, row};
use crate::run::Bench;
use crate::workloads::Workload;
use anyhow::{Context, Result};
use calor_binary::{Binary, Elf, Locator, own_vdso};
use calor_perf_event::{Mapping, PerfRecord, Task};
use calor_resolve::{Processes, Unwinder};
use calor_unwind::{Arch, Memory, Registers, StackCopy};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder as _};
use object::{Object, ObjectSection};
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::time::Instant;

pub(super) const ARCH: Arch = Arch::X86_64;
const ROUNDS: usize = 9;

#[derive(Default)]
pub(super) struct Process {
    pub mappings: Vec<Mapping>,
    /// Each with its thread's id.
    pub stacks: Vec<(u32, Registers, Vec<u8>)>,
}

/// The process with the most samples.
pub(super) fn capture(bench: &Bench, command: &[String]) -> Result<Process> {
    bench.output(&bench.at(999).calor_record(&["--disable-unwind", "-o", "raw.data"], command))?;
    let mut processes = HashMap::<u32, Process>::new();
    calor_perf_data::for_each_record(File::open(bench.folder.join("raw.data"))?, |record| match record {
        PerfRecord::Name { task, exec: true, .. } => _ = processes.remove(&task.pid),
        PerfRecord::Map { task, mapping } if !mapping.is_anonymous() => {
            processes.entry(task.pid).or_default().mappings.push(mapping)
        }
        PerfRecord::Sample(sample) if !sample.stack.is_empty() => {
            let registers = ARCH.perf_registers(sample.register_mask, &sample.registers);
            let stack = (sample.task.tid, registers, sample.stack.into_owned());
            processes.entry(sample.task.pid).or_default().stacks.push(stack);
        }
        _ => {}
    })?;
    processes.into_values().max_by_key(|process| process.stacks.len()).context("there are no samples")
}

fn open(mapping: &Mapping) -> Option<Elf> {
    if mapping.path == b"[vdso]" {
        own_vdso()
    } else {
        Elf::open(Path::new(str::from_utf8(&mapping.path).ok()?)).ok()
    }
}

pub(super) struct Files;

impl Processes for Files {
    fn read(&self, _: Task, _: u64, _: &mut [u8]) -> usize {
        0
    }

    fn open(&self, _: Task, mapping: &Mapping) -> Result<Binary, calor_resolve::OpenError> {
        open(mapping)
            .map(|elf| Locator::default().complete(elf, Path::new(""), Path::new("/")))
            .ok_or(calor_resolve::OpenError::Absent)
    }
}

fn framehop_module(mapping: &Mapping) -> Option<Module<Vec<u8>>> {
    let elf = open(mapping)?;
    let file = object::File::parse(elf.bytes()).ok()?;
    let segments = elf.code_segments();
    let segment = segments.iter().find(|it| it.offset + it.size > mapping.offset)?;
    let base = (mapping.start + segment.offset).wrapping_sub(mapping.offset + segment.address);
    let range = |name| file.section_by_name(name).map(|it| it.address()..it.address() + it.size());
    let bytes = |name| Some(file.section_by_name(name)?.data().ok()?.to_vec());
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: bytes(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: bytes(".eh_frame_hdr"),
        ..ExplicitModuleSectionInfo::default()
    };
    Some(Module::new(String::new(), mapping.start..mapping.end, base, sections))
}

/// Microseconds and frames for each stack.
fn time(process: &Process, mut walk: impl FnMut(u32, &Registers, StackCopy<'_>) -> usize) -> [f64; 2] {
    let start = Instant::now();
    let one = |(tid, registers, bytes): &(u32, Registers, Vec<u8>)| {
        walk(*tid, registers, StackCopy { start: registers.get(ARCH.sp()).unwrap_or(0), bytes })
    };
    let frames: usize = process.stacks.iter().map(one).sum();
    [start.elapsed().as_secs_f64() * 1e6, frames as f64].map(|sum| sum / process.stacks.len() as f64)
}

fn time_calor(process: &Process) -> [f64; 2] {
    let mut unwinder = Unwinder::new(ARCH, &process.mappings, Box::new(Files));
    time(process, |tid, registers, stack| unwinder.walk(tid, registers.clone(), stack).0)
}

fn time_framehop(process: &Process) -> [f64; 2] {
    let (mut unwinder, mut cache, mut frames) = (UnwinderX86_64::new(), CacheX86_64::<_>::new(), Vec::new());
    process.mappings.iter().filter_map(framehop_module).for_each(|module| unwinder.add_module(module));
    time(process, |_, registers, mut stack| {
        let known = UnwindRegsX86_64::new(registers.pc, stack.start, registers.get(ARCH.fp()).unwrap_or(0));
        let mut read = |address| stack.word(address).ok_or(());
        let mut walk = unwinder.iter_frames(registers.pc, known, &mut cache, &mut read);
        frames.clear();
        frames.extend(std::iter::from_fn(|| walk.next().ok().flatten()));
        frames.len()
    })
}

pub fn unwinder(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    if Arch::HOST != Some(ARCH) {
        println!("\nThe unwinders are compared only on x86-64.");
        return Ok(());
    }
    heading("The unwinder: Calor / framehop", &["", "Stacks", "Frames a stack", "Time a stack", "Ratio (1)"]);
    // Node's frames are mostly in code with no tables.
    for Workload { name, command } in workloads.iter().filter(|workload| workload.name != "node") {
        let process = capture(bench, command)?;
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [time_calor(&process), time_framehop(&process)]).collect();
        let [ours, theirs] = [0, 1].map(|tool| median(rounds.iter().map(|round| round[tool][0]).collect()));
        row(&[
            (*name).into(),
            process.stacks.len().to_string(),
            format!("{:.1} / {:.1}", rounds[0][0][1], rounds[0][1][1]),
            format!("{ours:.2} µs / {theirs:.2} µs"),
            judged(format!("{:.2}", ours / theirs), ours <= theirs),
        ]);
    }
    Ok(())
}
