//! A module as the resolver knows it, and positions in one.

use calor_binary::Binary;
use calor_profile::Module;
use calor_runtime::RuntimeBinary;
use calor_unwind::{FileOffset, LinkAddress, Memory, StackCopy};
use std::sync::Arc;

/// Identifies a module for a whole recording. A profile's `ModuleId` lasts for one segment only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleKey(pub u32);

impl ModuleKey {
    pub const CUT: Self = Self(0);
    pub const KERNEL: Self = Self(1);
    pub const ANONYMOUS: Self = Self(2);
    pub const WAITING: Self = Self(3);
    pub const PREEMPTED: Self = Self(4);
    pub const BYTECODE: Self = Self(5);
    pub const STOPPED: Self = Self(6);
    pub const UNMAPPED: Self = Self(7);
    /// Stands for the frames that a runtime has named.
    pub const SOURCE: Self = Self(8);
    /// The keys from here on are those of files.
    pub const FIRST_FILE: Self = Self(9);
}

/// An instruction, the same in every process that maps it. In a caller it is the last byte of the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleOffset {
    pub module: ModuleKey,
    /// The offset in the file. A module that has no file uses the address itself, and `SOURCE` a key of
    /// [`SourceFrames`](crate::source_frames::SourceFrames).
    pub offset: u64,
}

impl ModuleOffset {
    /// The one position of a synthetic frame, or of code that is nowhere.
    pub fn only(module: ModuleKey) -> Self {
        Self { module, offset: 0 }
    }

    pub fn in_file(self) -> FileOffset {
        FileOffset(self.offset)
    }
}

/// Identifies one of the runtimes that a module holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RuntimeKey {
    pub module: ModuleKey,
    /// Its position in [`LoadedModule::runtimes`].
    pub index: u8,
}

/// A module and its files.
pub(crate) struct LoadedModule {
    pub key: ModuleKey,
    pub module: Module,
    pub binary: Option<Arc<Binary>>,
    /// Whether there should be a binary, and it could not be read.
    pub is_unreadable: bool,
    pub runtimes: Vec<Arc<dyn RuntimeBinary>>,
}

impl LoadedModule {
    pub fn without_binary(key: ModuleKey, module: Module) -> Self {
        Self { key, module, binary: None, is_unreadable: false, runtimes: Vec::new() }
    }

    /// `None` if the offset is not in an executable segment.
    pub fn link_address(&self, offset: FileOffset) -> Option<LinkAddress> {
        self.module.address_of(offset.0).map(LinkAddress)
    }

    /// Up to `len` of the file's bytes from `offset`.
    pub fn bytes(&self, FileOffset(offset): FileOffset, len: u64) -> &[u8] {
        let file = self.binary.as_ref().map_or(&[][..], |binary| binary.elf.bytes());
        file.get(offset as usize..file.len().min(offset.saturating_add(len) as usize)).unwrap_or_default()
    }

    /// Enough bytes before `offset` to hold a call.
    pub fn bytes_before(&self, FileOffset(offset): FileOffset) -> &[u8] {
        let len = offset.min(8);
        self.bytes(FileOffset(offset - len), len)
    }

    /// The executable segment that holds `address`, by link-time addresses.
    pub fn text_around(&self, address: LinkAddress) -> impl Memory {
        let text = self.binary.as_ref().and_then(|binary| binary.elf.code_around(address));
        let (LinkAddress(start), bytes) = text.unwrap_or_default();
        StackCopy { start, bytes }
    }
}
