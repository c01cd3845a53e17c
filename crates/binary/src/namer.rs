//! Makes a profile's frames from offsets in a module. The recorder and the in-process library both use it.

use crate::{Binary, BinarySymbolizer, Named};
use calor_profile::{Frame, Function, Location, Module, ModuleId, Profile};
use calor_unwind::{FileOffset, LinkAddress};
use std::sync::Arc;

/// Names the code of one program or library.
pub struct ModuleNamer {
    module: Module,
    symbolizer: Option<BinarySymbolizer>,
}

impl ModuleNamer {
    /// Reads the symbols and indexes the DWARF. Without a binary, each frame is named by its address.
    pub fn new(module: Module, binary: Option<Arc<Binary>>) -> Self {
        let symbolizer = binary.map(|binary| BinarySymbolizer::new(binary, module.name()));
        Self { module, symbolizer }
    }

    /// The module that it names.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Its symbols, if it has a binary.
    pub fn symbolizer(&self) -> Option<&BinarySymbolizer> {
        self.symbolizer.as_ref()
    }

    /// The function at `offset`, then each function inlined there. Never empty.
    pub fn names(&self, offset: FileOffset) -> Vec<Named> {
        let address = self.module.address_of(offset.0);
        if let (Some(symbolizer), Some(address)) = (&self.symbolizer, address) {
            return symbolizer.name(LinkAddress(address));
        }
        vec![Named::bare(format!("{}+{:#x}", self.module.name(), address.unwrap_or(offset.0)), false)]
    }

    /// The frame at `offset`, whose module, functions and files are interned in `profile`.
    pub fn frame(&self, profile: &mut Profile, offset: FileOffset) -> Frame {
        let module = profile.modules.intern(self.module.clone());
        let locations = intern_locations(profile, module, &self.names(offset));
        Frame { module, offset: offset.0, locations, tag: None }
    }
}

/// Interns the functions at one address, and their files.
pub fn intern_locations(profile: &mut Profile, module: ModuleId, names: &[Named]) -> Box<[Location]> {
    let location = |at: &Named| Location {
        function: profile.functions.intern(Function::new(module, at.name.clone(), at.named)),
        file: at.file.clone().map(|file| profile.files.intern(file)),
        line: at.line,
    };
    names.iter().map(location).collect()
}
