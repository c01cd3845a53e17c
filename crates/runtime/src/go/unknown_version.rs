//! A Go binary whose table cannot be used. It is walked as native code, with what can be told from the instructions
//! of where a goroutine starts and where the runtime changes stacks.

use crate::{AttachError, Claim, Instance, LiveMemory, LoadBias, RuntimeBinary, RuntimeWarning};
use calor_binary::Binary;
use calor_unwind::{Address, Arch, LinkAddress, Pc, Rule, Step};
use std::sync::Arc;

/// Go changes stacks only in a few short functions of assembly, such as `morestack` and `systemstack`.
const MAX_STACK_SWITCHER_BYTES: u64 = 1024;

pub(super) struct UnknownGo {
    pub arch: Arch,
    pub binary: Arc<Binary>,
    pub warning: RuntimeWarning,
}

impl RuntimeBinary for UnknownGo {
    fn claim(&self, pc: Pc, native: Step) -> Option<Claim> {
        match native {
            Step::InvalidReturn if self.is_goroutine_root(pc.address()) => Some(Claim::Root),
            Step::Table(Rule::Compact(rule)) if rule.cfa_register() != self.arch.sp() => None,
            Step::Table(Rule::Compact(_)) | Step::NoTable if self.is_short(pc) => {
                Some(Claim::MaySwitchStacks)
            }
            _ => None,
        }
    }

    fn attach(self: Arc<Self>, _: &dyn LiveMemory, _: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        Err(AttachError::Unsupported(self.warning.clone().into()))
    }
}

impl UnknownGo {
    /// `runtime.goexit` is a no-op, a call and another no-op. A goroutine's first function returns to the call.
    fn is_goroutine_root(&self, return_address: LinkAddress) -> bool {
        let from =
            |no_op_bytes: i64| self.binary.elf.loaded(return_address.plus(-no_op_bytes)).unwrap_or_default();
        match self.arch {
            Arch::X86_64 => matches!(from(1)[..], [0x90, 0xe8, _, _, _, _, 0x90, ..]),
            // mov x0, x0; bl
            Arch::Aarch64 => matches!(from(4)[..], [0xe0, 0x03, 0x00, 0xaa, _, _, _, 0x94..=0x97, ..]),
        }
    }

    fn is_short(&self, pc: Pc) -> bool {
        let by_table = self.binary.tables.as_ref().and_then(|tables| tables.function_at(pc.inside()));
        let function = by_table.or_else(|| self.binary.entered_function_at(pc.inside()));
        function.is_some_and(|function| function.end.0 - function.start.0 <= MAX_STACK_SWITCHER_BYTES)
    }
}
