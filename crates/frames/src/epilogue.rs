//! Finds a rule by running from the pc to a return.
//!
//! Any path will do, whether the program would take it or not, because code has one frame layout at an
//! instruction however it came there. The danger is a call that never returns: what follows it belongs to
//! another function. So paths with the fewest calls are tried first, callees are searched for a return, and
//! a function that may call anything must have a frame.

use crate::analysis::Returns;
use crate::instruction::Flow;
use crate::rule::MAX_PRESERVED;
use crate::state::{State, Value};
use crate::{Analysis, FrameRule, roots};
use calor_unwind::{Arch, LinkAddress, Pc};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The most instructions that are executed for one rule.
const MAX_EXECUTED: usize = 20_000;

#[derive(Default)]
pub(crate) struct Exits {
    pub certain: Option<FrameRule>,
    /// From a path that releases a frame and then jumps through a pointer, which is very likely a tail call.
    pub by_indirect_jump: Option<FrameRule>,
}

#[derive(Clone)]
struct Path {
    address: u64,
    state: State,
    /// The call that the path has come to and has yet to get past.
    call: Option<Option<u64>>,
    calls: u32,
    /// The highest stack pointer at a call that is not known to return.
    doubtful_call: Option<Value>,
}

struct Search {
    pending: VecDeque<Path>,
    /// The stack pointer and the number of calls with which each block was first reached.
    blocks: FxHashMap<u64, (Value, u32)>,
    /// Set if a loop moves the stack pointer, whose distance from the frame's top is then not known.
    sp_varies: bool,
    budget: usize,
    frame_record_suffices: bool,
    exits: Exits,
}

impl Analysis<'_> {
    pub(crate) fn run_to_exit(&mut self, pc: Pc, frame_record_suffices: bool) -> Exits {
        let (address, call) = match pc {
            Pc::Instruction(LinkAddress(address)) => (address, None),
            Pc::ReturnAddress(LinkAddress(address)) => (address, Some(self.direct_callee(address))),
        };
        let first = Path { address, state: State::new(self.arch), call, calls: 0, doubtful_call: None };
        let mut search = Search {
            pending: VecDeque::from([first]),
            blocks: FxHashMap::default(),
            sp_varies: false,
            budget: MAX_EXECUTED,
            frame_record_suffices,
            exits: Exits::default(),
        };
        while search.exits.certain.is_none()
            && let Some(mut path) = search.pending.pop_front()
        {
            if self.get_past_call(&mut path) {
                self.follow(path, &mut search);
            }
        }
        search.exits
    }

    /// False if the call never returns. Other registers than the link register keep their values: code that
    /// relies on one after a call knows that the callee leaves it alone.
    fn get_past_call(&mut self, path: &mut Path) -> bool {
        let Some(callee) = path.call.take() else { return true };
        let returns = self.returns(callee);
        if returns != Returns::Surely || self.instruction(path.address).flow == Flow::Padding {
            let sp = path.state.sp();
            if path.doubtful_call.is_none_or(|highest| sp.distance_from(highest) > Some(0)) {
                path.doubtful_call = Some(sp);
            }
        }
        if let Some(link) = self.arch.link() {
            path.state.clobber(link as u8);
        }
        path.calls += 1;
        returns != Returns::Never
    }

    /// Runs until the path ends or comes to a call.
    fn follow(&mut self, mut path: Path, search: &mut Search) {
        let mut starts_block = true;
        while search.budget > 0 && (!starts_block || search.enter_block(&path)) {
            search.budget -= 1;
            let instruction = self.instruction(path.address);
            let next = instruction.end(path.address);
            let flow = match instruction.flow {
                Flow::BranchIfUnequal(_) if path.state.finish_probing() => Flow::Next,
                Flow::SystemCall if roots::never_returns(self.arch, path.state.system_call()) => return,
                flow => flow,
            };
            path.state.execute(&instruction);
            starts_block = matches!(flow, Flow::Jump(_) | Flow::Branch(_) | Flow::BranchIfUnequal(_));
            path.address = match flow {
                Flow::Next if search.frame_record_suffices && path.state.has_frame_record() => {
                    search.exits.certain = rule_at_frame_record(self.arch, &path.state);
                    return;
                }
                Flow::Next | Flow::Padding | Flow::SystemCall => next,
                Flow::Jump(target) => target,
                Flow::Branch(target) | Flow::BranchIfUnequal(target) => {
                    // A loop is closed before it is left, to learn whether it moves the stack pointer.
                    let (now, later) = if target < next { (target, next) } else { (next, target) };
                    search.pending.push_front(Path { address: later, ..path.clone() });
                    now
                }
                Flow::Call(callee) => {
                    return search.pending.push_back(Path { address: next, call: Some(callee), ..path });
                }
                Flow::TailCall if self.symbols.never_returns(LinkAddress(path.address)) => return,
                Flow::Return | Flow::TailCall => {
                    search.exits.certain = rule_at_exit(self.arch, &path, search.sp_varies);
                    return;
                }
                Flow::IndirectJump => {
                    if search.exits.by_indirect_jump.is_none() && has_released_frame(self.arch, &path.state) {
                        search.exits.by_indirect_jump = rule_at_exit(self.arch, &path, search.sp_varies);
                    }
                    return;
                }
                Flow::Trap => return,
            };
        }
    }
}

impl Search {
    /// False if another path has been here.
    fn enter_block(&mut self, path: &Path) -> bool {
        let sp = path.state.sp();
        let Some(&(earlier, calls)) = self.blocks.get(&path.address) else {
            self.blocks.insert(path.address, (sp, path.calls));
            return true;
        };
        self.sp_varies |= calls == path.calls && sp.distance_from(earlier).is_some_and(|moved| moved != 0);
        false
    }
}

/// Whether the path has restored one of the caller's registers from the part of the stack that it gave up.
fn has_released_frame(arch: Arch, state: &State) -> bool {
    arch.preserved().iter().chain(&arch.link()).any(|&register| {
        let slot = state.get(register as u8).address();
        slot.is_some_and(|slot| state.sp().distance_from(slot) > Some(0))
    })
}

fn rule_at_exit(arch: Arch, path: &Path, sp_varies: bool) -> Option<FrameRule> {
    let state = &path.state;
    let return_address = state.return_address().filter(|value| value.is_known() && value.offset == 0)?;
    let cfa = match (arch.link(), return_address.address()) {
        (Some(_), _) => state.sp(),
        // Some callees remove their arguments, and move the return address up to do so.
        (None, Some(slot)) => slot.plus(8),
        (None, None) => state.sp().plus(8),
    };
    let first_sp = Value::of_register(arch.sp() as u8);
    let pushed_by_call = if arch.link().is_some() { 0 } else { 8 };
    let had_no_frame = |sp| cfa.distance_from(sp).is_some_and(|size| size <= pushed_by_call);
    if !cfa.is_known()
        || cfa.distance_from(first_sp).is_some_and(|size| size < 0 || sp_varies)
        || path.doubtful_call.is_some_and(had_no_frame)
    {
        return None;
    }
    let mut preserved = [Value::UNKNOWN; MAX_PRESERVED];
    for (slot, &register) in preserved.iter_mut().zip(arch.preserved()) {
        *slot = restored_value(state, register as u8);
    }
    Some(FrameRule { cfa, return_address, preserved })
}

fn restored_value(state: &State, register: u8) -> Value {
    let value = state.get(register);
    // In a prologue, a register may yet be saved by way of the stack pointer and then be restored by way of
    // the frame pointer. The slot then seems to hold the value already, and does not.
    let may_be_saved_later = value.address().is_some_and(|slot| {
        let first = Value::of_register(register);
        state.stores.iter().any(|store| store.value == first && store.address.base != slot.base)
    });
    if may_be_saved_later { Value::UNKNOWN } else { value }
}

/// The rule for a prologue that is about to finish the record of a frame pointer and a return address.
fn rule_at_frame_record(arch: Arch, state: &State) -> Option<FrameRule> {
    let return_address = state.load(state.fp().plus(8)).filter(|value| value.is_known())?;
    let mut preserved = [Value::UNKNOWN; MAX_PRESERVED];
    for (slot, &register) in preserved.iter_mut().zip(arch.preserved()) {
        *slot = Value::of_register(register as u8);
    }
    Some(FrameRule { cfa: state.fp().plus(16), return_address, preserved })
}
