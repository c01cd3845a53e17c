//! Where V8 keeps what the reader needs.
//!
//! Node exports much of that as the `v8dbg_*` constants, which are meant for debuggers. They leave out some fields,
//! and say nothing of how tables are encoded, so only the releases that are listed here are read.

use super::bytecodes::BytecodeSizes;
use super::positions::Encoding;
use super::warning::{UnknownV8, Version};
use calor_binary::Binary;
use calor_unwind::Arch;

/// The offsets and encodings of one release that its symbols do not give.
#[derive(Clone, Copy)]
pub(super) struct Release {
    /// In a `Code`: the deoptimisation data, or the bytecode if it is baseline code. Its table of positions follows.
    pub code_data: u64,
    pub code_size: u64,
    /// In a `SharedFunctionInfo`.
    pub shared_scope: u64,
    pub shared_script: u64,
    /// In a `BytecodeArray`.
    pub bytecode_positions: u64,
    /// In the deoptimisation data, as indices. The function and the inlining positions follow the id.
    pub literals_index: u64,
    pub optimisation_id_index: u64,
    /// Whether a `ScopeInfo` has its positions before its variables, and its flags as a plain integer.
    pub has_positions_first: bool,
    pub encoding: Encoding,
    /// Whether optimised code without a table of positions is as [`maglev`](super::maglev) expects it.
    pub has_maglev_exits: bool,
}

const NODE_18: Release = Release {
    code_data: 16,
    code_size: 40,
    shared_scope: 16,
    shared_script: 32,
    bytecode_positions: 32,
    literals_index: 2,
    optimisation_id_index: 5,
    has_positions_first: false,
    encoding: Encoding::FlagInSign,
    has_maglev_exits: false,
};
const NODE_20: Release = Release { code_size: 56, ..NODE_18 };
const NODE_22: Release = Release { code_data: 8, code_size: 52, bytecode_positions: 24, ..NODE_20 };
const NODE_24: Release = Release {
    code_size: 56,
    shared_scope: 24,
    shared_script: 40,
    literals_index: 3,
    optimisation_id_index: 6,
    has_positions_first: true,
    has_maglev_exits: true,
    ..NODE_22
};
const NODE_25: Release = Release { encoding: Encoding::FlagsInLowBits, has_maglev_exits: false, ..NODE_24 };

impl Release {
    pub fn of(version: Version) -> Option<Self> {
        match version {
            (10, 2) => Some(NODE_18),
            (11, 3) => Some(NODE_20),
            (12, 4) => Some(NODE_22),
            (13, 6) => Some(NODE_24),
            (14, 1 | 6) => Some(NODE_25),
            _ => None,
        }
    }
}

/// The instance types of the objects that are read.
pub(super) struct Types {
    pub shared: u16,
    pub script: u16,
    pub scope: u16,
    pub bytecodes: u16,
    pub code: u16,
    pub debug_info: u16,
    pub interpreter_data: u16,
    /// What machine code lies in. Before Node 20, that is the `Code` itself.
    pub instructions: u16,
    /// What newer deoptimisation data has between itself and its function.
    pub shared_wrapper: Option<u16>,
}

pub(super) struct Layout {
    pub arch: Arch,
    pub release: Release,
    pub types: Types,
    /// In a `JSFunction`.
    pub closure_shared: u64,
    /// The bytes before the first bytecode of a `BytecodeArray`, and before the first instruction of machine code.
    pub bytecodes_header: u64,
    pub instructions_header: u64,
    /// Without these, baseline code has no lines.
    pub bytecode_sizes: Option<BytecodeSizes>,
}

impl Layout {
    /// `None` for a V8 that is not built to be read, as Chromium's is not.
    pub fn of(binary: &Binary) -> Option<Result<Self, UnknownV8>> {
        let major = constant(binary, "_ZN2v88internal7Version6major_E")?;
        let version = (major, constant(binary, "_ZN2v88internal7Version6minor_E")?);
        let layout = Release::of(version).and_then(|release| Self::of_release(binary, release));
        Some(layout.ok_or(UnknownV8(version)))
    }

    fn of_release(binary: &Binary, release: Release) -> Option<Self> {
        let value = |name: &str| constant(binary, &format!("v8dbg_{name}"));
        let kind = |name: &str| value(&format!("type_{name}_TYPE"))?.try_into().ok();
        // With compressed pointers, every offset is another.
        if value("TaggedSize")? != 8 {
            return None;
        }
        let code = kind("Code__CODE")?;
        let (instructions, instructions_header) = match kind("InstructionStream__INSTRUCTION_STREAM") {
            Some(stream) => (stream, value("class_InstructionStream__instruction_start__uintptr_t")?),
            None => (code, value("class_Code__instruction_start__uintptr_t")?),
        };
        let sizes = binary.symbol_address("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
        Some(Self {
            arch: binary.elf.arch()?,
            release,
            types: Types {
                shared: kind("SharedFunctionInfo__SHARED_FUNCTION_INFO")?,
                script: kind("Script__SCRIPT")?,
                scope: kind("ScopeInfo__SCOPE_INFO")?,
                bytecodes: kind("BytecodeArray__BYTECODE_ARRAY")?,
                code,
                debug_info: kind("DebugInfo__DEBUG_INFO")?,
                interpreter_data: kind("InterpreterData__INTERPRETER_DATA")?,
                instructions,
                shared_wrapper: kind("SharedFunctionInfoWrapper__SHARED_FUNCTION_INFO_WRAPPER"),
            },
            closure_shared: value("class_JSFunction__shared__SharedFunctionInfo")?,
            bytecodes_header: value("class_BytecodeArray__data__uintptr_t")?,
            instructions_header,
            bytecode_sizes: sizes
                .and_then(|address| BytecodeSizes::at_start_of(&binary.elf.loaded(address)?)),
        })
    }
}

/// The value of an exported `int`. None of those that are read is 0, so each is in the file.
fn constant(binary: &Binary, name: &str) -> Option<u64> {
    let bytes = binary.elf.loaded(binary.elf.exported_address(name)?)?;
    Some(u32::from_le_bytes(*bytes.first_chunk()?).into())
}
