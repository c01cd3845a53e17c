//! Frames of language runtimes that have no unwind tables, and that a frame pointer alone does not explain.

use crate::code::Code;
use calor_unwind::{Arch, Memory, Registers};

/// Where a frame of V8's keeps its context, or a stub its kind, below the frame pointer.
const CONTEXT: u64 = 8;
/// Where a frame of V8's interpreter keeps its array of bytecodes.
const BYTECODES: u64 = 32;

/// Whether this is the code that V8's interpreter returns to. It begins by loading the array of bytecodes
/// from the frame, and so itself vouches for where that is.
pub(crate) fn is_v8_interpreter(arch: Arch, code: &[u8]) -> bool {
    code.starts_with(v8_interpreter(arch))
}

fn v8_interpreter(arch: Arch) -> &'static [u8] {
    match arch {
        // mov r12, [rbp - 32]; mov r9d, [rbp - 36]
        Arch::X86_64 => &[0x4c, 0x8b, 0x65, 0xe0, 0x44, 0x8b, 0x4d, 0xdc],
        // ldur x20, [x29, -32]; ldursw x19, [x29, -36]
        Arch::Aarch64 => &[0xb4, 0x03, 0x5e, 0xf8, 0xb3, 0xc3, 0x9d, 0xb8],
    }
}

/// How far before and after that code the loop reaches that runs the bytecodes, with the frame in place.
const DISPATCH_LOOP: [u64; 2] = [18, 122];
/// V8's builtins lie together, the interpreter among them, and take less room than this.
const BUILTINS_BYTES: u64 = 4 << 20;

fn v8_interpreter_within(arch: Arch, code: &Code, from: u64, to: u64) -> Option<u64> {
    let signature = v8_interpreter(arch);
    let bytes = code.bytes(from, to.saturating_add(signature.len() as u64));
    Some(from + memchr::memmem::find(bytes, signature)? as u64)
}

/// Whether the instruction at `offset` is in that loop.
pub(crate) fn is_in_v8_dispatch_loop(arch: Arch, code: &Code, offset: u64) -> bool {
    let [before, after] = DISPATCH_LOOP;
    v8_interpreter_within(arch, code, offset.saturating_sub(after), offset.saturating_add(before)).is_some()
}

/// Whether V8's builtins are near `offset`. Their frames are of its own making, and all have a frame pointer.
pub(crate) fn has_v8_builtins_near(arch: Arch, code: &Code, offset: u64) -> bool {
    let (from, to) = (offset.saturating_sub(BUILTINS_BYTES), offset.saturating_add(BUILTINS_BYTES));
    v8_interpreter_within(arch, code, from, to).is_some()
}

/// Whether a return address is the one that Go plants at the root of a goroutine. `runtime.goexit` is a
/// no-op, a call and another no-op, and the address is that of the call.
pub(crate) fn is_goroutine_root(arch: Arch, before: &[u8], after: &[u8]) -> bool {
    match arch {
        Arch::X86_64 => before.ends_with(&[0x90]) && matches!(after, [0xe8, _, _, _, _, 0x90, ..]),
        // mov x0, x0; bl
        Arch::Aarch64 => {
            before.ends_with(&[0xe0, 0x03, 0x00, 0xaa]) && matches!(after, [_, _, _, 0x94..=0x97, ..])
        }
    }
}

/// V8's pointers to its heap are odd.
fn heap_pointer(arch: Arch, registers: &Registers, memory: &mut impl Memory, below: u64) -> Option<u64> {
    memory.word(registers.get(arch.fp())?.wrapping_sub(below)).filter(|word| word % 2 == 1)
}

/// What tells the function of a frame of V8's interpreter, whose code is the same for all.
pub(crate) fn v8_bytecodes(arch: Arch, registers: &Registers, memory: &mut impl Memory) -> Option<u64> {
    heap_pointer(arch, registers, memory, BYTECODES)
}

/// Whether the frame pointer is that of a JavaScript function, and not of a stub.
pub(crate) fn is_in_v8_function(arch: Arch, registers: &Registers, memory: &mut impl Memory) -> bool {
    heap_pointer(arch, registers, memory, CONTEXT).is_some()
}

/// Whether a module may be CPython, whose `-X perf` calls each function through a trampoline of its own. On
/// x86-64 the older ones push a word of padding where the newer push the frame pointer.
pub(crate) fn may_be_python(name: &str) -> bool {
    name.starts_with("python") || name.starts_with("libpython")
}
