//! Tells what each of the interpreter's native functions is to a Python programmer.

use calor_binary::Binary;
use calor_unwind::{Arch, LinkAddress, Pc};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;

/// How the names begin of the functions that only run a frame or pass a call on.
const MACHINERY: &str = "_PyEval_ _PyEvalFrame PyEval_Eval _TAIL_CALL_ _PyFrame_ _PyFrameClear _PyThreadState_PopFrame \
    _PyThreadState_PushFrame _PyStack _PyCall _Py_BuiltinCall _Py_CheckFunctionResult PyObject_Call _PyObject_Call \
    _PyObject_FastCall _PyObject_MakeTpCall cfunction_ call_function do_call_core function_code_fastcall \
    initialize_locals frame_dealloc slot_tp_call type_call gen_send_ex gen_iternext py_trampoline_evaluator";
/// The same for the middle of a name.
const MACHINERY_PARTS: [&str; 2] = ["ectorcall", "ectorCall"];
/// On Linux, CPython waits on a condition variable only to take the GIL or to hand it over.
const CONDITION_WAITS: [&[u8]; 3] =
    [b"pthread_cond_timedwait", b"pthread_cond_clockwait", b"pthread_cond_wait"];
/// A function is a part of the evaluator if that jumps to this many places in it. A tail call has one.
const MIN_JUMP_TARGETS: usize = 4;
/// The evaluator has linked its first frame in by the end of this many bytes of its code.
const PROLOGUE_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It runs Python frames.
    Evaluator,
    /// It is waiting for the GIL.
    GilWait,
    /// It says nothing that the Python frames do not: it only makes calls, or it has no name.
    Machinery,
    /// It does work of its own, such as sorting a list.
    Work,
    /// It may belong to the program that has the interpreter linked in.
    Host,
}

pub(super) struct NativeCode {
    pub arch: Arch,
    binary: Arc<Binary>,
    /// The evaluator, and then the parts that the compiler has moved out of it because they seldom run.
    evaluator: Vec<Range<LinkAddress>>,
    is_embedded: bool,
}

impl NativeCode {
    pub fn new(binary: Arc<Binary>, evaluator: LinkAddress, is_embedded: bool) -> Option<Self> {
        let (arch, tables) = (binary.elf.arch()?, binary.tables.as_ref()?);
        let main = tables.function_at(evaluator)?;
        let code = binary.elf.loaded(main.start)?;
        let code = code.get(..usize::try_from(main.end.0.checked_sub(main.start.0)?).ok()?)?;

        // A stripped binary has no symbols for the other parts, but each has an unwind table of its own.
        let mut targets = FxHashMap::<_, FxHashSet<_>>::default();
        for target in jump_targets(arch, main.start.0, code).into_iter().map(LinkAddress) {
            if !main.contains(&target)
                && let Some(part) = tables.function_at(target)
            {
                targets.entry((part.start.0, part.end.0)).or_default().insert(target.0);
            }
        }
        targets.retain(|_, targets| targets.len() >= MIN_JUMP_TARGETS);
        let parts = targets.into_keys().map(|(start, end)| LinkAddress(start)..LinkAddress(end));
        Some(Self { arch, evaluator: [main].into_iter().chain(parts).collect(), binary, is_embedded })
    }

    pub fn is_evaluator(&self, address: LinkAddress) -> bool {
        self.evaluator.iter().any(|part| part.contains(&address))
    }

    pub fn is_in_prologue(&self, address: LinkAddress) -> bool {
        address.0.wrapping_sub(self.evaluator[0].start.0) < PROLOGUE_BYTES
    }

    pub fn follows_direct_call(&self, return_address: LinkAddress) -> bool {
        let Some((start, text)) = self.binary.elf.code_around(return_address) else { return false };
        let code = text.get(..(return_address.0 - start.0) as usize).unwrap_or_default();
        let callee = self.arch.direct_call_distance(code).map(|it| return_address.0.wrapping_add_signed(it));
        callee.is_some_and(|callee| self.binary.elf.code_around(LinkAddress(callee)).is_some())
    }

    pub fn role(&self, pc: Pc) -> Role {
        if self.is_evaluator(pc.inside()) {
            return Role::Evaluator;
        }
        let name = self.binary.symbol_at(pc.inside()).map(String::from_utf8_lossy);
        let may_take_gil = !self.is_embedded || name.as_ref().is_some_and(|name| name.contains("take_gil"));
        if may_take_gil
            && pc.is_return()
            && self.binary.import_called_before(pc.address()).is_some_and(|it| CONDITION_WAITS.contains(&it))
        {
            return Role::GilWait;
        }
        match name {
            Some(name) if is_machinery(&name) => Role::Machinery,
            _ if self.is_embedded => Role::Host,
            Some(_) => Role::Work,
            None => Role::Machinery,
        }
    }
}

fn is_machinery(name: &str) -> bool {
    MACHINERY.split_whitespace().any(|start| name.starts_with(start))
        || MACHINERY_PARTS.iter().any(|part| name.contains(part))
}

/// Where the far jumps in `code` lead. On x86-64 every byte is taken for the start of an instruction, which adds a few
/// targets that are scattered over 4 GB.
fn jump_targets(arch: Arch, start: u64, code: &[u8]) -> Vec<u64> {
    let mut targets = Vec::new();
    match arch {
        Arch::X86_64 => {
            for (bytes, end) in code.windows(6).zip(start + 6..) {
                if let &[_, 0xe9, a, b, c, d] | &[0x0f, 0x80..=0x8f, a, b, c, d] = bytes {
                    targets.push(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()));
                }
            }
        }
        Arch::Aarch64 => {
            for (&bytes, at) in code.as_chunks().0.iter().zip((start..).step_by(4)) {
                let word = i32::from_le_bytes(bytes);
                // b
                if word >> 26 == 0b101 {
                    targets.push(at.wrapping_add_signed((word << 6 >> 4).into()));
                }
            }
        }
    }
    targets
}
