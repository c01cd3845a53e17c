//! How to unwind from one address of a binary. It is worked out once, and then cached.

use crate::module::{LoadedModule, ModuleKey, ModuleOffset};
use calor_binary::{Binary, BoundedCache};
use calor_frames::{Analysis, Analyzer, FrameRule, NoSymbols, Symbols, Text};
use calor_runtime::Claim;
use calor_unwind::{
    Address, Arch, CompactRule, FileOffset, LinkAddress, Pc, ProcessAddress, RetpolineCall, Rule, Scratch,
    Step, choose_step, may_be_rule_of_retpoline,
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

/// Bounds the main cache at about 12 MB. A compiler's hot code is a fraction of this.
const MAX_ADDRESSES: usize = 220_000;
/// Bounds the caches of the rules that are seldom needed.
const MAX_OTHER_RULES: usize = 14_000;

/// What is known of the frames at one pc.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UnwindInfo {
    pub method: Method,
    /// Which of the module's runtimes has claimed them, and for what.
    pub claim: Option<(u8, Claim)>,
}

impl UnwindInfo {
    pub const GENERATED: Self = Self::unclaimed(Method::Generated);

    const fn unclaimed(method: Method) -> Self {
        Self { method, claim: None }
    }

    pub fn is_claimed_as(&self, wanted: Claim) -> bool {
        self.claim.is_some_and(|(_, claim)| claim == wanted)
    }
}

/// How to leave a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// As the unwind tables say.
    Table(Rule),
    /// As the function's own instructions say. The caller that this gives has to be checked.
    Instructions(Arc<FrameRule>),
    /// As the tables say, though the saved registers may be those of an exception's handler by now.
    EnteringHandler,
    /// As at the call that has led into a retpoline.
    Retpoline(RetpolineCall),
    /// Through the registers that the kernel saved for a signal handler.
    Signal,
    /// As the runtime that has claimed it says.
    Runtime,
    /// To wherever the runtime that has claimed it finds its callers, which may be on another stack.
    Switch,
    /// It is in no binary: as a runtime says, or else by the frame pointer.
    Generated,
    /// Neither a table nor the instructions give a rule.
    Unknown,
    /// See [`Step::SyntheticRoot`].
    SyntheticRoot,
    /// No call made this return address, so the step that led here was wrong.
    InvalidReturn,
}

/// A rule that is asked for only where the usual step has failed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Fallback {
    /// One that needs no register but the stack pointer.
    ByStackPointer,
    /// The one that the instructions give, whatever a table says.
    ByInstructions,
    /// The one that holds if the function was entered here.
    EnteredAt(FileOffset),
}

/// What has been worked out about addresses.
pub(crate) struct UnwindCache {
    arch: Arch,
    pub scratch: Scratch,
    /// By module, with the lowest bit set for a return address, and by offset. That packs into two words.
    infos: BoundedCache<(u32, u64), UnwindInfo>,
    fallbacks: BoundedCache<(ModuleKey, Pc<FileOffset>, Fallback), Option<Arc<FrameRule>>>,
    /// Generated code comes and goes, so its rules are kept by a hash of its bytes and not by its address.
    fragments: BoundedCache<u64, Option<Arc<FrameRule>>>,
    /// The pcs in generated code, by process, at which the frame pointer has been found to skip no caller.
    pub framed: BoundedCache<(u32, ProcessAddress), ()>,
    analyzers: FxHashMap<ModuleKey, Analyzer>,
}

impl UnwindCache {
    pub fn new(arch: Arch) -> Self {
        Self {
            arch,
            scratch: Scratch::default(),
            infos: BoundedCache::new(MAX_ADDRESSES),
            fallbacks: BoundedCache::new(MAX_OTHER_RULES),
            fragments: BoundedCache::new(MAX_OTHER_RULES),
            framed: BoundedCache::new(MAX_ADDRESSES),
            analyzers: FxHashMap::default(),
        }
    }

    /// Forgets the modules that are no longer open.
    pub fn retain(&mut self, is_open: impl Fn(ModuleKey) -> bool) {
        self.analyzers.retain(|&key, _| is_open(key));
    }

    #[inline]
    pub fn known(&mut self, module: ModuleKey, pc: Pc<FileOffset>) -> Option<UnwindInfo> {
        self.infos.get(packed(module, pc))
    }

    pub fn examine(&mut self, module: &LoadedModule, pc: Pc<FileOffset>) -> UnwindInfo {
        let info = match (&module.binary, at_link_time(module, pc)) {
            (Some(binary), Some(pc)) => self.examine_binary(module, binary, pc),
            (Some(_), None) if pc.is_return() => UnwindInfo::unclaimed(Method::InvalidReturn),
            // A compiler's output need not keep a frame pointer, and without the file nothing shows if it does.
            _ if !module.module.build_id.is_empty() || module.module.name().contains(".so") => {
                UnwindInfo::unclaimed(Method::Unknown)
            }
            _ => UnwindInfo::GENERATED,
        };
        self.infos.insert(packed(module.key, pc), info.clone());
        info
    }

    fn examine_binary(&mut self, module: &LoadedModule, binary: &Binary, pc: Pc) -> UnwindInfo {
        let mut text = module.text_around(pc.inside());
        if let Pc::Instruction(LinkAddress(address)) = pc
            && let Some(call) = RetpolineCall::leading_to(self.arch, address, &mut text)
        {
            return UnwindInfo::unclaimed(Method::Retpoline(call));
        }
        let step = choose_step(self.arch, pc, binary.tables.as_ref(), &mut self.scratch, &mut text);
        let by_runtime = module.runtimes.iter().find_map(|runtime| runtime.table_step(pc, step));
        let step = by_runtime.unwrap_or(step);
        let mut runtimes = module.runtimes.iter().zip(0..);
        let claim = runtimes.find_map(|(runtime, index)| Some((index, runtime.claim(pc, step)?)));
        let may_switch_stacks = matches!(claim, Some((_, Claim::MaySwitchStacks)));
        let method = match (claim, step) {
            (Some((_, Claim::Managed)), _) => Method::Runtime,
            (Some((_, Claim::Switch)), _) => Method::Switch,
            // A runtime may make up a return address in its own code, as V8 does to resume a function in another tier.
            (Some((_, Claim::Stub)), Step::InvalidReturn) => Method::InvalidReturn,
            (Some((_, Claim::Root)), _) | (_, Step::SyntheticRoot) => Method::SyntheticRoot,
            (_, Step::Signal) => Method::Signal,
            (_, Step::InvalidReturn) if starts_symbol(binary, pc.address()) => Method::SyntheticRoot,
            (_, Step::InvalidReturn) if self.finishes_fiber(module, pc) => Method::SyntheticRoot,
            (_, Step::InvalidReturn) => Method::InvalidReturn,
            (_, Step::Table(rule)) if by_runtime.is_some() => Method::Table(rule),
            (_, Step::Table(rule)) => {
                self.with_table(module, pc, rule, may_switch_stacks).unwrap_or(Method::Table(rule))
            }
            (_, Step::NoTable) => {
                self.without_table(module, pc, may_switch_stacks).unwrap_or(Method::Unknown)
            }
        };
        UnwindInfo { method, claim }
    }

    fn finishes_fiber(&mut self, module: &LoadedModule, pc: Pc) -> bool {
        self.analysis(module, pc.address()).is_some_and(|mut analysis| analysis.finishes_fiber(pc.address()))
    }

    /// `None` if the table's rule holds.
    fn with_table(
        &mut self,
        module: &LoadedModule,
        pc: Pc,
        rule: Rule,
        may_switch_stacks: bool,
    ) -> Option<Method> {
        let arch = self.arch;
        if may_switch_stacks {
            return self.after_stack_switch(module, pc);
        }
        let tables = module.binary.as_ref()?.tables.as_ref()?;
        if may_be_rule_of_retpoline(arch, pc, rule, tables, &mut module.text_around(pc.inside())) {
            return Some(self.without_table(module, pc, false).unwrap_or(Method::Unknown));
        }
        if rule == Rule::Full
            && tables.saves_exception_register(pc.inside(), &mut self.scratch)
            && self.analysis(module, pc.inside())?.is_entering_handler(pc)
        {
            return Some(Method::EnteringHandler);
        }
        // Hand-written assembly may have a table that overlooks its frame. With the return address in a
        // register the next step would still look right, and only the ones after it would be false.
        if arch.link().is_some()
            && rule == Rule::Compact(CompactRule::at_entry(arch, 0))
            && let Some(rule) = self.analysis(module, pc.inside())?.rule_by_stack_pointer(pc)
            && rule.frame_bytes(arch) > Some(0)
        {
            return Some(Method::Instructions(Arc::new(rule)));
        }
        None
    }

    fn without_table(&mut self, module: &LoadedModule, pc: Pc, may_switch_stacks: bool) -> Option<Method> {
        let entry = module.binary.as_ref()?.elf.entry();
        let mut analysis = self.analysis(module, pc.inside())?;
        if starts_thread(&mut analysis, pc) || analysis.starts_program(entry, pc) {
            return Some(Method::Table(Rule::Root));
        }
        if may_switch_stacks && let Some(method) = self.after_stack_switch(module, pc) {
            return Some(method);
        }
        Some(Method::Instructions(Arc::new(self.analysis(module, pc.inside())?.rule_at(pc)?)))
    }

    /// A table goes on describing the old stack's frame after a function has moved to another, where it finds
    /// whatever was there before. `None` if the function has not changed stacks.
    fn after_stack_switch(&mut self, module: &LoadedModule, pc: Pc) -> Option<Method> {
        let arch = self.arch;
        let function = module.binary.as_ref()?.function_at(pc.inside())?;
        let mut analysis = self.analysis(module, pc.inside())?;
        if !analysis.has_switched_stacks(function, pc) {
            return None;
        }
        if starts_thread(&mut analysis, pc) {
            return Some(Method::Table(Rule::Root));
        }
        // Only a register can lead back to the other stack.
        Some(match analysis.rule_at(pc) {
            Some(rule) if !rule.needs_only_sp(arch) => Method::Instructions(Arc::new(rule)),
            _ => Method::Unknown,
        })
    }

    fn analysis<'a>(&'a mut self, module: &'a LoadedModule, address: LinkAddress) -> Option<Analysis<'a>> {
        let binary = module.binary.as_ref()?;
        self.analyzers
            .entry(module.key)
            .or_insert_with(|| Analyzer::new(self.arch))
            .analyze_binary(binary, address)
    }

    pub fn fallback_rule(
        &mut self,
        module: &LoadedModule,
        pc: Pc<FileOffset>,
        fallback: Fallback,
    ) -> Option<Arc<FrameRule>> {
        let key = (module.key, pc, fallback);
        if let Some(known) = self.fallbacks.get(key) {
            return known;
        }
        let pc = at_link_time(module, pc)?;
        let mut analysis = self.analysis(module, pc.inside())?;
        let rule = match fallback {
            Fallback::ByStackPointer => analysis.rule_by_stack_pointer(pc),
            Fallback::ByInstructions => analysis.rule_at(pc),
            Fallback::EnteredAt(entry) => analysis.rule_from_entry(module.link_address(entry)?, pc),
        };
        let rule = rule.map(Arc::new);
        self.fallbacks.insert(key, rule.clone());
        rule
    }

    /// The rule at the instruction that is `position` bytes into a piece of generated code.
    pub fn rule_in_fragment(&mut self, bytes: &[u8], position: usize) -> Option<Arc<FrameRule>> {
        let key = FxBuildHasher.hash_one((bytes, position));
        self.fragments.get(key).unwrap_or_else(|| {
            let (mut analyzer, text) = (Analyzer::new(self.arch), Text { address: LinkAddress(0), bytes });
            let rule = analyzer
                .analyze(text, &NoSymbols)
                .rule_in_fragment(LinkAddress(position as u64))
                .map(Arc::new);
            self.fragments.insert(key, rule.clone());
            rule
        })
    }

    /// False if the call whose last byte is at `call` in `caller` cannot have led to `callee`.
    pub fn may_lead_to(&mut self, caller: &LoadedModule, call: FileOffset, callee: ModuleOffset) -> bool {
        let Some(pc) = at_link_time(caller, Pc::ReturnAddress(call.plus(1))) else { return true };
        let callee = if callee.module == caller.key { caller.link_address(callee.in_file()) } else { None };
        self.analysis(caller, pc.inside())
            .is_none_or(|mut analysis| analysis.may_lead_to(pc.address(), callee))
    }
}

/// Whether the call before a return address is the last instruction of its function, which therefore never returns.
pub(crate) fn ends_function(module: &LoadedModule, pc: Pc<FileOffset>) -> bool {
    let tables = module.binary.as_ref().and_then(|binary| binary.tables.as_ref());
    let Some((tables, pc @ Pc::ReturnAddress(address))) = tables.zip(at_link_time(module, pc)) else {
        return false;
    };
    tables.function_at(pc.inside()).is_some_and(|function| function.end == address)
}

#[inline]
fn packed(module: ModuleKey, pc: Pc<FileOffset>) -> (u32, u64) {
    (module.0 << 1 | u32::from(pc.is_return()), pc.address().0)
}

fn at_link_time(module: &LoadedModule, pc: Pc<FileOffset>) -> Option<Pc> {
    Some(pc.translated(module.link_address(pc.inside())?))
}

fn starts_thread(analysis: &mut Analysis<'_>, pc: Pc) -> bool {
    matches!(pc, Pc::ReturnAddress(address) if analysis.starts_thread(address))
}

/// Whether a function that has no unwind table starts at `address`.
fn starts_symbol(binary: &Binary, address: LinkAddress) -> bool {
    binary.tables.as_ref().is_none_or(|tables| tables.function_at(address).is_none())
        && binary.entered_function_at(address).is_some_and(|function| function.start == address)
}
