//! How to unwind from one address of a binary. It is worked out once.

use crate::code::{Code, CodeId, Place};
use crate::runtimes;
use calor_binary::Binary;
use calor_frames::{Analysis, Analyzer, BoundedCache, FrameRule, NoSymbols, Pc, Symbols, Text};
use calor_unwind::{Arch, CompactRule, Rule, Scratch};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Bounds the cache of steps at about 10 MB. A compiler's hot code is a fraction of this.
const MAX_SITES: usize = 220_000;
/// Bounds the caches of the rules that are seldom needed.
const MAX_OTHER_RULES: usize = 14_000;
/// Go changes stacks only in a few short functions of assembly.
const MAX_STACK_SWITCHER_BYTES: u64 = 1024;
/// How much generated code is searched for the end of a prologue or an epilogue.
pub(crate) const FRAGMENT_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// As the unwind tables say.
    Table(Rule),
    /// As the function's own instructions say. The caller that this gives has to be checked.
    Instructions(Arc<FrameRule>),
    /// Through the registers that the kernel saved for a signal handler.
    Signal,
    /// By the frame pointer, from a frame of V8's interpreter.
    Interpreter,
    /// By the frame pointer, from code that is in no binary.
    Generated,
    /// Neither a table nor the instructions give a rule.
    Unknown,
    /// No call made this return address. It is the start of a function, put there by whoever made the
    /// stack: `makecontext`, a coroutine library, Go's scheduler. Whatever lies beyond is no caller.
    Planted,
    /// No call made it, and it is not a function's start either. The walk has gone astray.
    Astray,
}

/// A rule that is asked for only where the usual step has failed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    /// One that needs no register but the stack pointer.
    ByStackPointer,
    /// The one that the instructions give, whatever a table says.
    ByInstructions,
    /// The one that holds if the function was entered at this offset.
    EnteredAt(u64),
}

/// What has been worked out about addresses.
pub(crate) struct Sites {
    arch: Arch,
    pub scratch: Scratch,
    /// By code, with the lowest bit set for a return address, and by offset.
    steps: BoundedCache<(u32, u64), Step>,
    other_rules: BoundedCache<(Place, bool, Question), Option<Arc<FrameRule>>>,
    /// Generated code comes and goes, so its rules are kept by its bytes and not by its address.
    fragments: BoundedCache<[u8; FRAGMENT_BYTES], Option<Arc<FrameRule>>>,
    modules: FxHashMap<CodeId, ModuleFacts>,
}

struct ModuleFacts {
    analyzer: Analyzer,
    is_go: bool,
    /// By the megabyte of the file that has been asked about.
    has_v8_builtins: FxHashMap<u64, bool>,
}

impl Sites {
    pub fn new(arch: Arch) -> Self {
        Self {
            arch,
            scratch: Scratch::default(),
            steps: BoundedCache::new(MAX_SITES),
            other_rules: BoundedCache::new(MAX_OTHER_RULES),
            fragments: BoundedCache::new(MAX_OTHER_RULES),
            modules: FxHashMap::default(),
        }
    }

    /// Forgets the modules that are no longer open.
    pub fn retain(&mut self, is_open: impl Fn(CodeId) -> bool) {
        self.modules.retain(|&id, _| is_open(id));
    }

    #[inline]
    pub fn known(&mut self, place: Place, is_return: bool) -> Option<Step> {
        self.steps.get(key(place, is_return))
    }

    /// For a return address, `offset` is that of the byte before it.
    pub fn examine(&mut self, code: &Code, offset: u64, is_return: bool) -> Step {
        let step = match (&code.binary, pc_of(code, offset, is_return)) {
            (Some(binary), Some(pc)) => self.step_in_binary(code, binary, offset, pc),
            (Some(_), None) if is_return => Step::Astray,
            // A compiler's output need not keep a frame pointer, and without the file nothing shows if it does.
            _ if !code.module.build_id.is_empty() || code.module.name().contains(".so") => Step::Unknown,
            _ => Step::Generated,
        };
        self.steps.insert(key(Place { code: code.id, offset }, is_return), step.clone());
        step
    }

    fn step_in_binary(&mut self, code: &Code, binary: &Binary, offset: u64, pc: Pc) -> Step {
        let arch = self.arch;
        let rule = binary.tables.as_ref().and_then(|tables| tables.rule_at(pc.inside(), &mut self.scratch));
        let rule = rule.map(|(rule, _)| rule);
        // Looking at the code costs a page fault, which most leaves can be spared.
        match pc {
            Pc::ReturnAddress(address) => {
                let (before, after) = code.around(offset + 1);
                if arch.is_signal_return(after) {
                    return Step::Signal;
                }
                if rule.is_none() && runtimes::is_v8_interpreter(arch, after) {
                    return Step::Interpreter;
                }
                if !arch.ends_in_call(before) && !matches!(rule, Some(Rule::FullSignal | Rule::Root)) {
                    let is_planted = is_function_start(binary, address)
                        || self.facts(code.id, binary).is_go
                            && runtimes::is_goroutine_root(arch, before, after);
                    return if is_planted { Step::Planted } else { Step::Astray };
                }
            }
            Pc::Instruction(_) if rule.is_none() => {
                let (before, after) = code.around(offset);
                if arch.is_signal_return(after) || arch.ends_signal_return(before, after) {
                    return Step::Signal;
                }
                if runtimes::is_in_v8_dispatch_loop(arch, code, offset) {
                    return Step::Interpreter;
                }
            }
            Pc::Instruction(_) => {}
        }
        let facts = self.facts(code.id, binary);
        let is_go = facts.is_go;
        match (rule, facts.analyzer.analyze_binary(binary, pc.inside())) {
            (Some(Rule::Compact(compact)), Some(mut analysis))
                if is_go && compact.cfa_register() == arch.sp() =>
            {
                step_after_switch(arch, &mut analysis, binary, pc)
                    .unwrap_or(Step::Table(Rule::Compact(compact)))
            }
            // Hand-written assembly may have a table that overlooks its frame. With the return address in a
            // register the next step would still look right, and only the ones after it would be false.
            (Some(Rule::Compact(compact)), Some(mut analysis))
                if arch.link().is_some() && compact == CompactRule::at_entry(arch, 0) =>
            {
                match analysis.rule_by_stack_pointer(pc) {
                    Some(rule) if rule.frame_bytes(arch) > Some(0) => Step::Instructions(Arc::new(rule)),
                    _ => Step::Table(Rule::Compact(compact)),
                }
            }
            (Some(rule), _) => Step::Table(rule),
            (None, Some(mut analysis)) => step_without_table(arch, &mut analysis, binary, pc, is_go),
            (None, None) => Step::Unknown,
        }
    }

    fn facts(&mut self, id: CodeId, binary: &Binary) -> &mut ModuleFacts {
        self.modules.entry(id).or_insert_with(|| ModuleFacts {
            analyzer: Analyzer::new(self.arch),
            is_go: binary.elf.is_go(),
            has_v8_builtins: FxHashMap::default(),
        })
    }

    fn analysis<'a>(&'a mut self, code: &'a Code, address: u64) -> Option<Analysis<'a>> {
        let binary = code.binary.as_ref()?;
        self.facts(code.id, binary).analyzer.analyze_binary(binary, address)
    }

    pub fn other_rule(
        &mut self,
        code: &Code,
        offset: u64,
        is_return: bool,
        question: Question,
    ) -> Option<Arc<FrameRule>> {
        let key = (Place { code: code.id, offset }, is_return, question);
        if let Some(known) = self.other_rules.get(key) {
            return known;
        }
        let pc = pc_of(code, offset, is_return)?;
        let mut analysis = self.analysis(code, pc.inside())?;
        let rule = match question {
            Question::ByStackPointer => analysis.rule_by_stack_pointer(pc),
            Question::ByInstructions => analysis.rule_at(pc),
            Question::EnteredAt(entry) => analysis.rule_from_entry(code.module.address_of(entry)?, pc),
        };
        let rule = rule.map(Arc::new);
        self.other_rules.insert(key, rule.clone());
        rule
    }

    /// The rule at the first of these bytes of generated code.
    pub fn rule_in_fragment(&mut self, bytes: [u8; FRAGMENT_BYTES]) -> Option<Arc<FrameRule>> {
        self.fragments.get(bytes).unwrap_or_else(|| {
            let text = Text { address: 0, bytes: &bytes };
            let rule = Analyzer::new(self.arch).analyze(text, &NoSymbols).rule_in_fragment().map(Arc::new);
            self.fragments.insert(bytes, rule.clone());
            rule
        })
    }

    /// False if the call whose last byte is at `offset` in `caller` cannot have led to `callee`.
    pub fn may_lead_to(&mut self, caller: &Code, offset: u64, callee: Place) -> bool {
        let Some(last_byte) = caller.module.address_of(offset) else { return true };
        let callee = if callee.code == caller.id { caller.module.address_of(callee.offset) } else { None };
        self.analysis(caller, last_byte)
            .is_none_or(|mut it| it.may_lead_to(last_byte.wrapping_add(1), callee))
    }

    /// Whether the code at `offset`, which has no table, is to be taken for one of V8's builtins.
    pub fn is_v8_builtin(&mut self, code: &Code, offset: u64) -> bool {
        let (arch, Some(binary)) = (self.arch, &code.binary) else { return false };
        let facts = self.facts(code.id, binary);
        let known = facts.has_v8_builtins.entry(offset >> 20);
        *known.or_insert_with(|| runtimes::has_v8_builtins_near(arch, code, offset >> 20 << 20))
    }
}

#[inline]
fn key(place: Place, is_return: bool) -> (u32, u64) {
    (place.code.0 << 1 | u32::from(is_return), place.offset)
}

fn pc_of(code: &Code, offset: u64, is_return: bool) -> Option<Pc> {
    let address = code.module.address_of(offset)?;
    Some(if is_return { Pc::ReturnAddress(address.wrapping_add(1)) } else { Pc::Instruction(address) })
}

/// Allows for one instruction before the address, as some coroutine libraries put a no-op there.
fn is_function_start(binary: &Binary, address: u64) -> bool {
    let by_table = binary.tables.as_ref().and_then(|tables| tables.function_at(address));
    match by_table {
        Some(function) => address - function.start <= 4,
        None => binary.entered_function_at(address).is_some_and(|function| function.start == address),
    }
}

fn step_without_table(arch: Arch, analysis: &mut Analysis<'_>, binary: &Binary, pc: Pc, is_go: bool) -> Step {
    let starts_thread = matches!(pc, Pc::ReturnAddress(address) if analysis.starts_thread(address));
    if starts_thread || analysis.starts_program(binary.elf.entry(), pc) {
        return Step::Table(Rule::Root);
    }
    if is_go && let Some(step) = step_after_switch(arch, analysis, binary, pc) {
        return step;
    }
    match analysis.rule_at(pc) {
        Some(rule) => Step::Instructions(Arc::new(rule)),
        None => Step::Unknown,
    }
}

/// Go's tables go on describing the goroutine's frame after `morestack` and its kin have moved to the system
/// stack, where they find whatever was there before. `None` if the function has not changed stacks.
fn step_after_switch(arch: Arch, analysis: &mut Analysis<'_>, binary: &Binary, pc: Pc) -> Option<Step> {
    let function = binary.function_at(pc.inside())?;
    if function.end - function.start > MAX_STACK_SWITCHER_BYTES || !analysis.has_switched_stacks(function, pc)
    {
        return None;
    }
    if matches!(pc, Pc::ReturnAddress(address) if analysis.starts_thread(address)) {
        return Some(Step::Table(Rule::Root));
    }
    // Only a register can lead back to the other stack.
    Some(match analysis.rule_at(pc) {
        Some(rule) if !rule.needs_only_sp(arch) => Step::Instructions(Arc::new(rule)),
        _ => Step::Unknown,
    })
}
