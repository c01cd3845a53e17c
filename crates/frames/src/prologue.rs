//! Finds a rule by running from the function's entry to the pc.
//!
//! The entry comes from a symbol, from a call, or in stripped code from a search backwards for a prologue.

use crate::analysis::Returns;
use crate::instruction::{Effect, Flow};
use crate::rule::MAX_PRESERVED;
use crate::state::{State, Value};
use crate::{Analysis, FrameRule, roots};
use calor_unwind::{Arch, LinkAddress, Pc};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The most instructions that are executed from one entry.
const MAX_EXECUTED: usize = 60_000;
/// How far before the pc, and at how many places, the prologue of a stripped function is looked for.
const SEARCH_BYTES: u64 = 16 << 10;
const MAX_CANDIDATES: usize = 16;

/// What has been found on all paths from an entry.
struct Survey {
    entry: u64,
    pc: Pc,
    at_pc: Option<State>,
    /// The stack pointer at each instruction, and whether paths have disagreed about it.
    visited: FxHashMap<u64, (Value, bool)>,
    /// The states at indirect jumps, which lead to the cases of a `switch`.
    at_indirect_jumps: Vec<State>,
    /// Whether the first call was made from a frame such as the calling convention asks for.
    first_call_is_sound: Option<bool>,
    has_frame: bool,
    /// Set if the stack pointer rose past its first value, which shows that the entry is none.
    underflows: bool,
    budget: usize,
}

impl Analysis<'_> {
    /// The rule at `pc` in a function that was entered at `entry`, if jumps and branches lead from there to it.
    pub fn rule_from_entry(&mut self, entry: LinkAddress, pc: Pc) -> Option<FrameRule> {
        rule_of(self.arch, &self.survey(entry.0..entry.0, pc).at_pc?)
    }

    /// Whether `function` has put something else into the stack pointer by the time it comes to `pc`.
    pub fn has_switched_stacks(&mut self, function: Range<LinkAddress>, pc: Pc) -> bool {
        let first_sp = Value::of_register(self.arch.sp() as u8);
        self.survey(function.start.0..function.end.0, pc)
            .at_pc
            .is_some_and(|state| state.sp().base != first_sp.base)
    }

    pub(crate) fn rule_by_prologue(&mut self, pc: Pc) -> Option<FrameRule> {
        if let Some(function) = self.symbols.function_at(pc.inside()) {
            return rule_of(self.arch, &self.survey(function.start.0..function.end.0, pc).at_pc?);
        }
        // Only a function that makes calls is sure to have a prologue. So only for that is all the code
        // back to the nearest prologue its own.
        let mut owns_the_rest = matches!(pc, Pc::ReturnAddress(_));
        for entry in self.possible_entries(pc.inside().0).into_iter().rev().take(MAX_CANDIDATES) {
            let survey = self.survey(entry..if owns_the_rest { pc.inside().0 } else { entry }, pc);
            if survey.first_call_is_sound == Some(true) && !survey.underflows {
                if let Some(state) = survey.at_pc {
                    return rule_of(self.arch, &state);
                }
                owns_the_rest = false;
            }
        }
        None
    }

    /// The starts of the runs of code before `address` that make room on the stack. A run ends where a
    /// function can: after a return, a jump, a trap or a call.
    fn possible_entries(&mut self, address: u64) -> Vec<u64> {
        let sp = self.arch.sp() as u8;
        let lowers_sp = |effect: &Effect| match *effect {
            Effect::Offset { to, from, offset } => to == sp && from == sp && offset < 0,
            Effect::Sum { to, subtract, .. } => to == sp && subtract,
            _ => false,
        };
        // Decoding x86-64 from any byte falls into step within a few instructions.
        let mut at = (address.saturating_sub(SEARCH_BYTES) & !3).max(self.text.address.0);
        let (mut entries, mut run) = (Vec::new(), None);
        // The run that holds the address counts even if its prologue is yet to come.
        while at <= address || run.is_some() && at - address < 256 {
            let instruction = self.instruction(at);
            if run.is_none() && instruction.flow != Flow::Padding {
                run = Some(at);
            }
            if instruction.effects.iter().flatten().any(lowers_sp) && entries.last() != run.as_ref() {
                entries.extend(run);
            }
            if !instruction.flow.may_reach_next() || matches!(instruction.flow, Flow::Call(_)) {
                run = None;
            }
            let Some(next) = at.checked_add(instruction.len.into()) else { break };
            at = next;
        }
        entries
    }

    /// Runs from the start of `function`. The rest of that range is searched for the cases of a `switch`.
    fn survey(&mut self, function: Range<u64>, pc: Pc) -> Survey {
        let mut survey = Survey {
            entry: function.start,
            pc,
            at_pc: None,
            visited: FxHashMap::default(),
            at_indirect_jumps: Vec::new(),
            first_call_is_sound: None,
            has_frame: false,
            underflows: false,
            budget: MAX_EXECUTED,
        };
        self.explore(function.start, State::new(self.arch), &mut survey);
        if survey.at_pc.is_none()
            && let Some(at_switch) = survey.state_at_switch(self.arch)
        {
            let (mut address, mut is_cut_off) = (function.start, false);
            while function.contains(&address) && survey.budget > 0 {
                survey.budget -= 1;
                let instruction = self.instruction(address);
                if instruction.flow != Flow::Padding {
                    if is_cut_off && !survey.visited.contains_key(&address) {
                        self.explore(address, at_switch.clone(), &mut survey);
                    }
                    is_cut_off =
                        !instruction.flow.may_reach_next() || matches!(instruction.flow, Flow::Call(_));
                }
                address = instruction.end(address);
            }
        }
        if survey.budget == 0 {
            // A path that was not followed may disagree.
            survey.at_pc = None;
        }
        survey
    }

    fn explore(&mut self, start: u64, state: State, survey: &mut Survey) {
        let mut pending = vec![(start, state)];
        while let Some((mut address, mut state)) = pending.pop() {
            while survey.visit(self.arch, address, &mut state) {
                let instruction = self.instruction(address);
                let next = instruction.end(address);
                let flow = match instruction.flow {
                    Flow::BranchIfUnequal(_) if survey.finish_probing(self.arch, &mut state, address) => {
                        Flow::Next
                    }
                    Flow::SystemCall if roots::never_returns(self.arch, state.system_call()) => break,
                    Flow::SystemCall if roots::is_clone(self.arch, state.system_call()) => {
                        state.clobber(self.arch.sp() as u8);
                        Flow::Next
                    }
                    flow => flow,
                };
                state.execute(&instruction);
                address = match flow {
                    Flow::Next | Flow::Padding | Flow::SystemCall => next,
                    Flow::Jump(target) => target,
                    Flow::Branch(target) | Flow::BranchIfUnequal(target) => {
                        pending.push((target, state.clone()));
                        next
                    }
                    Flow::Call(callee) => {
                        survey.call(self.arch, next, &mut state);
                        if self.returns(callee) == Returns::Never {
                            break;
                        }
                        next
                    }
                    Flow::IndirectJump => {
                        survey.at_indirect_jumps.push(state);
                        break;
                    }
                    Flow::Return | Flow::TailCall | Flow::Trap => break,
                };
            }
        }
    }
}

impl Survey {
    /// False if there is nothing new to learn from here on. Where paths disagree about the stack pointer,
    /// the rest is run once more with one that is unknown.
    fn visit(&mut self, arch: Arch, address: u64, state: &mut State) -> bool {
        let earlier = self.visited.get(&address).copied();
        // There is no frame at the entry. A path that comes back to it with one has run on from a call that
        // never returns, as from Go's `throw` into the code that grows the stack and starts again.
        if address == self.entry && earlier.is_some() {
            return false;
        }
        if self.budget == 0 || earlier.is_some_and(|(sp, disagreed)| disagreed || sp == state.sp()) {
            return false;
        }
        self.budget -= 1;
        if earlier.is_some() {
            state.clobber(arch.sp() as u8);
        }
        self.visited.insert(address, (state.sp(), earlier.is_some()));
        let depth = depth(arch, state);
        self.has_frame |= depth != Some(0);
        self.underflows |= depth.is_some_and(|depth| depth < 0);
        if self.pc == Pc::Instruction(LinkAddress(address)) {
            self.at_pc = Some(state.clone());
        }
        true
    }

    /// Goes to the end of a loop of stack probes, in which the stack pointer tells nothing.
    fn finish_probing(&mut self, arch: Arch, state: &mut State, branch: u64) -> bool {
        const LOOP_BYTES: u64 = 32;
        let is_probing = state.finish_probing();
        if is_probing
            && branch.wrapping_sub(self.pc.inside().0) < LOOP_BYTES
            && let Some(at_pc) = &mut self.at_pc
        {
            at_pc.clobber(arch.sp() as u8);
        }
        is_probing
    }

    fn call(&mut self, arch: Arch, return_address: u64, state: &mut State) {
        self.first_call_is_sound.get_or_insert_with(|| match arch.link() {
            Some(link) => state.stores.iter().any(|store| store.value == Value::of_register(link as u8)),
            // The stack is aligned to 16 bytes at a call, and so 8 bytes off that at an entry.
            None => state.has_frame_record() || depth(arch, state).is_some_and(|depth| depth % 16 == 8),
        });
        for register in 0..32 {
            if register != arch.sp() && !arch.preserved().contains(&register) {
                state.clobber(register as u8);
            }
        }
        if self.pc == Pc::ReturnAddress(LinkAddress(return_address)) {
            self.at_pc = Some(state.clone());
        }
    }

    /// The state in which the cases of the function's `switch`es begin, if they all begin alike. A jump from
    /// where a function has released its frame is a tail call.
    fn state_at_switch(&self, arch: Arch) -> Option<State> {
        let mut switches =
            self.at_indirect_jumps.iter().filter(|state| !self.has_frame || depth(arch, state) != Some(0));
        let first = switches.next()?;
        switches.all(|state| state.sp() == first.sp()).then(|| first.clone())
    }
}

/// How far the stack pointer is below its first value.
fn depth(arch: Arch, state: &State) -> Option<i32> {
    Value::of_register(arch.sp() as u8).distance_from(state.sp())
}

/// Turns a state, which is in terms of the entry's registers, into a rule in terms of the present ones.
fn rule_of(arch: Arch, state: &State) -> Option<FrameRule> {
    let entry_sp = Value::of_register(arch.sp() as u8);
    // Any other register may have its value on this path alone.
    let in_present_terms = |value: Value| {
        let by_sp = value.distance_from(state.sp()).map(|distance| entry_sp.plus(distance));
        let by_fp = value.distance_from(state.fp()).filter(|_| state.has_frame_record());
        by_sp.or(by_fp.map(|distance| Value::of_register(arch.fp() as u8).plus(distance)))
    };
    // A function that realigns the stack may keep the old stack pointer in its frame.
    let top = in_present_terms(entry_sp).or_else(|| {
        state.stores.iter().find_map(|store| {
            Some(in_present_terms(store.address)?.word()?.plus(entry_sp.distance_from(store.value)?))
        })
    })?;
    let callers_value = |register: u16| {
        let first = Value::of_register(register as u8);
        let is_popped = |address| state.sp().distance_from(address) > Some(0);
        let saved = state.stores.iter().find(|store| store.value == first && !is_popped(store.address));
        match saved {
            Some(store) => match store.address.distance_from(entry_sp) {
                Some(distance) => top.plus(distance).word(),
                None => in_present_terms(store.address)?.word(),
            },
            None => (state.get(register as u8) == first).then_some(first),
        }
    };
    let (cfa, return_address) = match arch.link() {
        Some(link) => (top, callers_value(link)?),
        None => (top.plus(8), top.word()?),
    };
    let mut preserved = [Value::UNKNOWN; MAX_PRESERVED];
    for (slot, &register) in preserved.iter_mut().zip(arch.preserved()) {
        *slot = callers_value(register).unwrap_or(Value::UNKNOWN);
    }
    depth(arch, state).is_none_or(|depth| depth >= 0).then_some(FrameRule { cfa, return_address, preserved })
}
