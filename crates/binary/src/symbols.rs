//! An ELF symbol table, sorted by address. Names are not read until they are asked for.

use crate::Elf;
use object::{Object, ObjectSymbol, SymbolIndex, SymbolKind};

/// How many labels may lie between an address and the start of its function, and how many of a function's names
/// are read.
const LOOK_BACK: usize = 32;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    size: u32,
    index: u32,
}

/// One name of a function.
pub(crate) struct Symbol<'a> {
    /// Without its version.
    pub name: &'a [u8],
    pub address: u64,
    pub size: u32,
    pub is_local: bool,
    pub is_weak: bool,
    /// Whether it is an old version that is kept for old programs.
    pub is_outdated: bool,
}

impl Symbol<'_> {
    /// Of `__GI___libc_malloc`, `__libc_malloc` and `malloc`, the last is the one that people know.
    fn rank(&self) -> impl Ord {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        (self.size == 0, self.is_outdated, underscores, self.is_local, self.name.len(), self.name)
    }
}

pub(crate) struct SymbolTable {
    entries: Vec<Entry>,
    /// Whether this is `.dynsym`, which lists only what the module exports.
    dynamic: bool,
}

impl SymbolTable {
    /// `.symtab` if there is one, else `.dynsym`.
    pub fn new(elf: &Elf) -> Self {
        let file = elf.object();
        let dynamic = !elf.has_section(".symtab");
        // Assembly functions often have no type. Arm's `$x` and `$d` have none either, and are no names.
        let is_code = |symbol: &object::Symbol<'_, '_>| match symbol.kind() {
            SymbolKind::Text => true,
            SymbolKind::Unknown | SymbolKind::Label => {
                symbol.name_bytes().is_ok_and(|n| !n.starts_with(b"$"))
            }
            _ => false,
        };
        let mut entries: Vec<_> = if dynamic { file.dynamic_symbols() } else { file.symbols() }
            .filter(|symbol| symbol.section_index().is_some() && is_code(symbol))
            .map(|symbol| Entry {
                address: symbol.address(),
                size: symbol.size().try_into().unwrap_or(u32::MAX),
                index: symbol.index().0 as u32,
            })
            .collect();
        entries.sort_unstable_by_key(|entry| (entry.address, entry.index));
        Self { entries, dynamic }
    }

    /// The best known of the [aliases](Self::aliases).
    pub fn find<'a>(&self, elf: &'a Elf, address: u64, may_reach: impl Fn(u64) -> bool) -> Option<&'a [u8]> {
        Some(self.aliases(elf, address, may_reach).first()?.name)
    }

    /// The symbols that cover `address`, the best known first. One with no size counts only if `may_reach`
    /// its address, because otherwise it would lend its name to every stripped function after it.
    pub fn aliases<'a>(
        &self,
        elf: &'a Elf,
        address: u64,
        may_reach: impl Fn(u64) -> bool,
    ) -> Vec<Symbol<'a>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        let covers = |entry: &&Entry| address - entry.address < entry.size.into();
        let chosen = before.iter().rev().take(LOOK_BACK).find(covers).or_else(|| {
            let last = before.last()?;
            (last.size == 0 && (!self.dynamic || last.address == address) && may_reach(last.address))
                .then_some(last)
        });
        let Some(chosen) = chosen else { return Vec::new() };
        let same_start = before[before.partition_point(|entry| entry.address < chosen.address)..].iter();
        let aliases = same_start.take_while(|entry| entry.address == chosen.address).take(LOOK_BACK);
        let mut aliases: Vec<_> = aliases.filter_map(|entry| self.symbol(elf, entry)).collect();
        aliases.sort_by(|left, right| left.rank().cmp(&right.rank()));
        aliases
    }

    /// Where the symbols start that [`aliases`](Self::aliases) gives for `address`, if one of them has a size.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        let covers = |entry: &&Entry| address - entry.address < entry.size.into();
        Some(before.iter().rev().take(LOOK_BACK).find(covers)?.address)
    }

    /// The addresses of the last function with a size that starts at or before `address`.
    pub fn extent(&self, address: u64) -> Option<std::ops::Range<u64>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        let entry = before.iter().rfind(|entry| entry.size > 0)?;
        Some(entry.address..entry.address.saturating_add(entry.size.into()))
    }

    /// The address, the size and the name of each, aliases included.
    pub fn all<'a>(&self, elf: &'a Elf) -> impl Iterator<Item = (u64, u32, &'a [u8])> {
        self.entries
            .iter()
            .filter_map(|entry| Some((entry.address, entry.size, self.symbol(elf, entry)?.name)))
    }

    fn symbol<'a>(&self, elf: &'a Elf, entry: &Entry) -> Option<Symbol<'a>> {
        use object::ObjectSymbolTable;
        let file = elf.object();
        let table = if self.dynamic { file.dynamic_symbol_table() } else { file.symbol_table() }?;
        let symbol = table.symbol_by_index(SymbolIndex(entry.index as usize)).ok()?;
        let name = symbol.name_bytes().ok().filter(|name| !name.is_empty())?;
        // `name@VERSION` is an old version that is kept for old programs, and `name@@VERSION` the current.
        let version = name.iter().position(|&byte| byte == b'@').unwrap_or(name.len());
        Some(Symbol {
            name: &name[..version],
            address: entry.address,
            size: entry.size,
            is_local: !symbol.is_global(),
            is_weak: symbol.is_weak(),
            is_outdated: version < name.len() && name.get(version + 1) != Some(&b'@'),
        })
    }
}
