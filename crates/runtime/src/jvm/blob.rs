//! One block of the code cache: a compiled method, the interpreter, or stubs.

use super::compiled::CompiledMethod;
use super::interpreter::Interpreter;
use super::layout::Layout;
use super::read;
use super::stubs::Stubs;
use crate::LiveMemory;

pub(super) enum Content {
    Compiled(Box<CompiledMethod>),
    Interpreter(Interpreter),
    Stubs(Stubs),
}

/// What tells a blob from the next at its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    name: u64,
    size: u64,
    compile_id: Option<u64>,
}

pub(super) struct Blob {
    pub end: u64,
    pub identity: Identity,
    pub content: Content,
}

/// The start of a block that is in use.
pub(super) enum Header {
    Used(Vec<u8>),
    Free,
}

impl Header {
    /// `start` is the address of the blob.
    pub fn read(layout: &Layout, start: u64, memory: &dyn LiveMemory) -> Option<Self> {
        let block_bytes = layout.heaps.block_bytes;
        // A small blob may be the last in the heap, with nothing to be read after it.
        let mut bytes = vec![0; (block_bytes + layout.blob.header_bytes) as usize];
        let len = memory.read(calor_unwind::ProcessAddress(start.checked_sub(block_bytes)?), &mut bytes);
        if layout.heaps.block_is_used.of(&bytes[..len])? == 0 {
            return Some(Self::Free);
        }
        Some(Self::Used(bytes.split_off(block_bytes as usize)))
    }
}

impl Identity {
    fn of(layout: &Layout, header: &[u8], is_method: bool) -> Option<Self> {
        let compile_id = layout.compiled.compile_id.of(header).filter(|_| is_method);
        Some(Self { name: layout.blob.name.of(header)?, size: layout.blob.size.of(header)?, compile_id })
    }

    pub fn matches(self, layout: &Layout, header: &Header) -> bool {
        matches!(header, Header::Used(header) if Self::of(layout, header, self.compile_id.is_some()) == Some(self))
    }
}

impl Blob {
    pub fn read(layout: &Layout, start: u64, memory: &dyn LiveMemory) -> Option<Self> {
        let Header::Used(header) = Header::read(layout, start, memory)? else { return None };
        let fields = &layout.blob;
        let end = start.checked_add(fields.size.of(&header)?)?;
        let code = fields.code_start.of(&header, start)?..fields.code_end.of(&header, start)?;
        if code.start < start || code.end > end {
            return None;
        }
        // Stubs that have no frame of a fixed size have 0 or -1.
        let frame_bytes = 8 * u64::try_from(fields.frame_words.of(&header)? as i32).unwrap_or(0);
        let name = read::name(memory, fields.name.of(&header)?)?;
        let content = match &*name {
            "nmethod" | "native nmethod" => {
                let is_native = name != "nmethod";
                let method =
                    CompiledMethod::read(layout, start..end, code, frame_bytes, is_native, &header, memory)?;
                Content::Compiled(Box::new(method))
            }
            "Interpreter" => Content::Interpreter(Interpreter::read(layout, memory)?),
            _ => Content::Stubs(Stubs::new(&name, code, frame_bytes)),
        };
        let identity = Identity::of(layout, &header, matches!(content, Content::Compiled(_)))?;
        // It may have been freed while its parts were read.
        identity.matches(layout, &Header::read(layout, start, memory)?).then_some(Self {
            end,
            identity,
            content,
        })
    }

    /// About how much memory the copy takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + if let Content::Compiled(method) = &self.content { method.bytes() } else { 0 }
    }
}
