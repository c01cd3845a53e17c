//! The stacks that DTrace and bpftrace print at their end: each from its innermost frame, with a number.

pub mod bpftrace;
pub mod dtrace;

use crate::builder::{Builder, sample};
use crate::error::check_limit;
use crate::limits::MAX_RECORD;
use crate::warning::{FormatWarning, LastLine};
use crate::weights::{Measure, WeightConverter};
use crate::{Detail, Error};
use calor_profile::{FrameId, Location, MAX_STACK_DEPTH, Profile, Sample, StackEnd, Unit};

/// The modules that DTrace gives the outermost frame of a kernel stack.
const KERNEL_MODULES: [&str; 5] = ["unix", "genunix", "kernel", "mach_kernel", "vmlinux"];
/// How the outermost functions of Linux's stacks start, on x86-64 and on Arm.
const KERNEL_ROOTS: [&str; 9] = [
    "entry_SYS",
    "do_syscall_",
    "asm_",
    "ret_from_",
    "secondary_startup_",
    "common_startup_",
    "el0",
    "__secondary_switched",
    "__primary_switched",
];

/// The line of a frame.
#[derive(Default)]
struct FrameLine<'a> {
    module: &'a str,
    /// Empty if the tool found none.
    symbol: &'a str,
    address: u64,
    file: &'a str,
    line: u32,
    /// Whether it is inlined into the frame on the next line.
    is_inlined: bool,
}

impl FrameLine<'_> {
    fn is_kernel_root(&self) -> bool {
        KERNEL_MODULES.contains(&self.module.split('.').next().unwrap_or_default())
            || KERNEL_ROOTS.iter().any(|start| self.symbol.starts_with(start))
            || self.address >> 48 == 0xffff
    }
}

/// One of the stacks of a key, from its innermost frame.
#[derive(Default)]
struct Stack {
    frames: Vec<FrameId>,
    is_kernel: bool,
}

struct InlinedCall {
    symbol: String,
    file: String,
    line: u32,
}

/// A key of an aggregation: its stacks, and whatever else it holds.
#[derive(Default)]
struct Key {
    stacks: Vec<Stack>,
    /// Whether the next frame goes on the last stack.
    is_in_stack: bool,
    /// The functions that wait for the frame that they are inlined into, innermost first.
    inlined: Vec<InlinedCall>,
    depth: usize,
    /// The values that are no stacks, such as a command's name.
    others: String,
    is_cut: bool,
}

impl Key {
    fn push(&mut self, line: &FrameLine, builder: &mut Builder) -> Result<(), Error> {
        self.depth += 1;
        check_limit(self.depth, MAX_STACK_DEPTH, "frames in a stack")?;
        if line.is_inlined {
            self.inlined.push(InlinedCall {
                symbol: line.symbol.into(),
                file: line.file.into(),
                line: line.line,
            });
            return Ok(());
        }
        let module = builder.module(line.module);
        let function = match line.symbol {
            "" => builder.bare_address(module, line.address),
            symbol => builder.function(module, symbol),
        };
        let mut locations: Vec<Location> = vec![builder.location(function, line.file, line.line)];
        for InlinedCall { symbol, file, line } in self.inlined.drain(..).rev() {
            let function = builder.function(module, &symbol);
            locations.push(builder.location(function, &file, line));
        }
        let mut stack =
            if self.is_in_stack { self.stacks.pop().unwrap_or_default() } else { Stack::default() };
        stack.frames.push(builder.frame(module, 0, &locations)?);
        stack.is_kernel = line.is_kernel_root();
        self.stacks.push(stack);
        self.is_in_stack = true;
        Ok(())
    }

    fn push_others(&mut self, values: &str) -> Result<(), Error> {
        self.is_in_stack = false;
        for word in values.split_whitespace() {
            if !self.others.is_empty() {
                self.others.push(' ');
            }
            self.others.push_str(word);
        }
        check_limit(self.others.len(), MAX_RECORD, "bytes in a key")
    }
}

/// Gathers the entries of aggregations into a profile.
struct Collector {
    builder: Builder,
    weights: WeightConverter,
}

impl Collector {
    fn new(format: &str, detail: Detail) -> Self {
        Self { builder: Builder::new(format, detail), weights: WeightConverter::default() }
    }

    /// The other values of the key name the thread. Of two stacks, the first is taken for the inner one, unless
    /// only the second is seen to be the kernel's.
    fn add(&mut self, event: &str, key: &Key, number: u64) -> Result<(), Error> {
        let mut stacks: Vec<_> = key.stacks.iter().collect();
        stacks.sort_by_key(|stack| !stack.is_kernel);
        let mut frames: Vec<_> = stacks.into_iter().flat_map(|stack| &stack.frames).copied().collect();
        let mut end = StackEnd::Unchecked;
        if key.is_cut {
            frames.push(self.builder.cut());
            end = StackEnd::NotInFile;
        }
        let stack = self.builder.stack(frames.into_iter().rev())?;
        let (event, thread) =
            (self.builder.event(event, Unit::Count)?, self.builder.thread(0, 0, &key.others, ""));
        let sample = Sample { end, ..sample(event, thread, stack, 0) };
        self.weights.add(&mut self.builder, sample, number as f64, Measure::Plain)
    }

    /// Both tools end every line, so a count that lacks its line end may lack digits too.
    fn note_unfinished(&mut self, number: u64, line: &str, is_read: bool) {
        if !is_read {
            self.builder.note_damage(FormatWarning::UnfinishedLine { number, outcome: LastLine::LeftOut });
        } else if line.ends_with(|letter: char| letter.is_ascii_digit()) {
            self.builder.note(FormatWarning::UnfinishedLine { number, outcome: LastLine::TakenAsItIs });
        }
    }

    fn finish(mut self) -> Result<Profile, Error> {
        self.weights.finish(&mut self.builder)?;
        Ok(self.builder.finish())
    }
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}
