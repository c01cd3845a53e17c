//! Names addresses from the best that a binary has: Go's table, DWARF, symbols, MiniDebugInfo, its unwind tables.

use crate::dwarf::DebugInfo;
use crate::namesakes::Namesakes;
use crate::plt::Target;
use crate::symbols::{Symbol, SymbolTable};
use crate::{Binary, Elf, Named, demangle, folded};
use calor_unwind::{Arch, FileOffset, LinkAddress};
use object::{Object, ObjectSection, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

/// The most that MiniDebugInfo may unpack to.
const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;

/// Names the addresses of one binary.
pub struct BinarySymbolizer {
    binary: Arc<Binary>,
    label: String,
    /// `.gnu_debugdata`: the symbols that `.dynsym` lacks, in a small ELF file packed with xz.
    mini: Option<(Elf, SymbolTable)>,
    namesakes: Namesakes,
    dwarf: Option<DebugInfo>,
    texts: RefCell<Texts>,
}

/// Many addresses share a name or a file. Symbols are told apart by where they lie in memory.
#[derive(Default)]
struct Texts {
    names: FxHashMap<(usize, usize), Arc<str>>,
    files: FxHashSet<Arc<str>>,
    /// By the start of a function that has a symbol.
    functions: FxHashMap<u64, FunctionName>,
}

#[derive(Clone)]
struct FunctionName {
    text: Arc<str>,
    /// Whether the code stands for several functions.
    is_shared: bool,
}

impl BinarySymbolizer {
    /// Reads the symbols and indexes the DWARF. `file_name` labels addresses if there is no soname.
    pub fn new(binary: Arc<Binary>, file_name: &str) -> Self {
        binary.symbols();
        let mini = mini_debug_info(binary.symbols_file()).map(|elf| {
            let symbols = SymbolTable::new(&elf);
            (elf, symbols)
        });
        Self {
            label: binary.elf.soname().unwrap_or_else(|| file_name.into()),
            mini,
            namesakes: Namesakes::default(),
            dwarf: if is_all_go(&binary) { None } else { DebugInfo::load(&binary) },
            texts: RefCell::default(),
            binary,
        }
    }

    /// The function at a link-time address, then each function inlined there. Never empty.
    pub fn name(&self, LinkAddress(address): LinkAddress) -> Vec<Named> {
        if self.binary.elf.plt_around(address).is_some() {
            let name = format!("{}@plt", self.plt_target(address).unwrap_or(self.label.clone()));
            return vec![Named::bare(name, true)];
        }
        if let Some(function) = self.binary.go_function_at(LinkAddress(address)) {
            return function.names_at(LinkAddress(address));
        }
        let by_symbol = self.function_name(address);
        // The lines and the inlined calls of shared code are those of just one of its functions.
        if let Some(FunctionName { text, is_shared: true }) = by_symbol {
            return vec![Named::bare(text, true)];
        }
        let mut frames = Vec::new();
        if let Some(dwarf) = &self.dwarf {
            dwarf.frames(address, |frame| {
                frames.push((frame.name, frame.file.map(|path| self.file(path)), frame.line));
            });
        }
        // The symbol is preferred for the machine function: DWARF has `__GI___libc_malloc` for `malloc`.
        let (in_dwarf, file, line) = frames.pop().unwrap_or_default();
        let name =
            by_symbol.map(|name| name.text).or_else(|| Some(self.source_name(in_dwarf?, file.as_deref())));
        let name = name.or_else(|| self.jumped_to_from(address));
        let unnamed =
            || format!("{}+{:#x}", self.label, self.function_start(address).unwrap_or(address)).into();
        let outermost = Named { named: name.is_some(), name: name.unwrap_or_else(unnamed), file, line };
        let inlined = frames.into_iter().rev().filter_map(|(name, file, line)| {
            Some(Named { name: self.source_name(name?, file.as_deref()), named: true, file, line })
        });
        [outermost].into_iter().chain(inlined).collect()
    }

    /// The link-time address of a file offset. A debug file alone cannot tell.
    pub fn address_of(&self, offset: FileOffset) -> Option<LinkAddress> {
        let elf = Some(&self.binary.elf).filter(|elf| elf.has_section(".text"))?;
        elf.code_segments().iter().find_map(|segment| segment.address_of(offset.0)).map(LinkAddress)
    }

    /// The address, the size and the name of each function that has a symbol.
    pub fn functions(&self) -> Vec<(u64, u32, String)> {
        let in_mini = self.mini.iter().flat_map(|(elf, symbols)| symbols.all(elf));
        self.binary
            .symbols()
            .all(self.binary.symbols_file())
            .chain(in_mini)
            .map(|(address, size, name)| (address, size, demangle(name)))
            .collect()
    }

    /// The addresses of the machine function at `address`, by its symbol or else by its unwind table.
    pub fn extent(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        if let Some(function) = self.binary.go_function_at(address) {
            return Some(function.range);
        }
        match self.binary.symbols().extent(address.0) {
            Some(range) if range.contains(&address.0) => {
                Some(LinkAddress(range.start)..LinkAddress(range.end))
            }
            _ => self.binary.tables.as_ref()?.function_at(address),
        }
    }

    /// The file that has the code.
    pub fn elf(&self) -> &Elf {
        &self.binary.elf
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.binary.tables.as_ref()?.function_at(LinkAddress(address))?.start.0)
    }

    /// The symbols of the function at `address`, the best known first.
    fn aliases(&self, address: u64) -> Vec<Symbol<'_>> {
        let may_reach = |start| match self.function_start(address) {
            Some(function) => start >= function,
            None => self.function_start(start).is_none(),
        };
        match (self.binary.symbols().aliases(self.binary.symbols_file(), address, may_reach), &self.mini) {
            (found, Some((elf, symbols))) if found.is_empty() => symbols.aliases(elf, address, may_reach),
            (found, _) => found,
        }
    }

    fn symbol(&self, address: u64) -> Option<&[u8]> {
        Some(self.aliases(address).first()?.name)
    }

    /// What to call the machine function at `address`, if it has a symbol.
    fn function_name(&self, address: u64) -> Option<FunctionName> {
        let aliases = self.aliases(address);
        let best = aliases.first()?;
        if let Some(known) = self.texts.borrow().functions.get(&best.address) {
            return Some(known.clone());
        }
        let dwarf = self.dwarf.as_ref();
        let name = if let Some(shared) = folded::name(&aliases, &self.binary, dwarf) {
            FunctionName { text: shared.into(), is_shared: true }
        } else {
            let elf = match &self.mini {
                Some((elf, _)) => elf,
                None => self.binary.symbols_file(),
            };
            let file = self.namesakes.file_of_symbol(best, elf, dwarf);
            FunctionName { text: self.qualified(best.name, file), is_shared: false }
        };
        self.texts.borrow_mut().functions.insert(best.address, name.clone());
        Some(name)
    }

    /// What to call a function that DWARF names, and that has code from `file` at the address in hand.
    fn source_name(&self, name: &[u8], file: Option<&str>) -> Arc<str> {
        let label =
            self.dwarf.as_ref().zip(file).and_then(|(dwarf, file)| dwarf.definitions()?.label(name, file));
        self.qualified(name, label)
    }

    fn qualified(&self, symbol: &[u8], file: Option<String>) -> Arc<str> {
        let name = self.demangled(symbol);
        match file {
            Some(file) => format!("{name} [{file}]").into(),
            None => name,
        }
    }

    /// The vDSO is stripped, and its exports are often a single jump to the function that does the work.
    fn jumped_to_from(&self, address: u64) -> Option<Arc<str>> {
        let elf = &self.binary.elf;
        if !self.label.starts_with("linux-vdso") || elf.arch() != Some(Arch::X86_64) {
            return None;
        }
        let start = self.function_start(address)?;
        let export = elf.object().dynamic_symbols().find(|symbol| {
            let code = elf.loaded(LinkAddress(symbol.address())).unwrap_or_default();
            let code = code.get(..symbol.size() as usize).unwrap_or_default();
            let Some(&[0xe9, a, b, c, d]) = code.last_chunk().filter(|_| code.len() <= 16) else {
                return false;
            };
            let end = symbol.address().wrapping_add(symbol.size());
            end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()) == start
        })?;
        Some(self.demangled(self.symbol(export.address())?))
    }

    fn plt_target(&self, address: u64) -> Option<String> {
        Some(match self.binary.plt_target(address)? {
            Target::Symbol(symbol) => demangle(symbol),
            Target::ChosenBy(resolver) => demangle(self.symbol(*resolver)?),
        })
    }

    fn demangled(&self, symbol: &[u8]) -> Arc<str> {
        let key = (symbol.as_ptr() as usize, symbol.len());
        self.texts.borrow_mut().names.entry(key).or_insert_with(|| demangle(symbol).into()).clone()
    }

    fn file(&self, path: &str) -> Arc<str> {
        let files = &mut self.texts.borrow_mut().files;
        files.get(path).cloned().unwrap_or_else(|| {
            let path: Arc<str> = path.into();
            files.insert(path.clone());
            path
        })
    }
}

/// Whether Go's table names all of the code, so that unpacking the DWARF would be for nothing.
fn is_all_go(binary: &Binary) -> bool {
    let Some(text) = binary.elf.object().section_by_name(".text") else { return false };
    let last = text.address().wrapping_add(text.size()).wrapping_sub(1);
    [text.address(), last].into_iter().all(|address| binary.go_function_at(LinkAddress(address)).is_some())
}

fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let packed = elf.section(".gnu_debugdata").filter(|_| !elf.has_section(".symtab"))?;
    let mut image = Vec::new();
    let reader = lzma_rust2::XzReader::new_mem_limit(&packed[..], false, (MAX_MINI_DEBUG_INFO >> 10) as u32);
    reader.take(MAX_MINI_DEBUG_INFO + 1).read_to_end(&mut image).ok()?;
    if image.len() as u64 > MAX_MINI_DEBUG_INFO {
        return None;
    }
    Elf::parse(image).ok()
}
