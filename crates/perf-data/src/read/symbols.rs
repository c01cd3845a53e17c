//! The symbols that hiperf and simpleperf put in the file, so that it needs no binaries.

use crate::features::Features;
use crate::format::{Cursor, KERNEL, feature};
use prost::Message;
use std::collections::BTreeMap;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Symbol {
    #[prost(uint64, tag = 1)]
    pub address: u64,
    /// 0 for up to the next.
    #[prost(uint32, tag = 2)]
    pub size: u32,
    #[prost(string, tag = 3)]
    pub name: String,
}

/// simpleperf's `FileFeature`.
#[derive(Clone, PartialEq, Message)]
struct FileMessage {
    #[prost(string, tag = 1)]
    path: String,
    #[prost(uint32, tag = 2)]
    kind: u32,
    #[prost(uint64, tag = 3)]
    first_address: u64,
    #[prost(message, repeated, tag = 4)]
    symbols: Vec<Symbol>,
    #[prost(message, optional, tag = 6)]
    elf: Option<OffsetMessage>,
    #[prost(message, optional, tag = 7)]
    kernel_module: Option<OffsetMessage>,
}

#[derive(Clone, PartialEq, Message)]
struct OffsetMessage {
    #[prost(uint64, tag = 1)]
    offset: u64,
}

/// The symbols that the file has for one binary.
pub(crate) struct EmbeddedSymbols {
    /// What to add to an offset in the file, or in a kernel module, to get a symbol's address. `None` if the
    /// symbols have the addresses that the code had when it ran.
    pub bias: Option<u64>,
    pub build_id: Vec<u8>,
    pub symbols: Vec<Symbol>,
}

impl EmbeddedSymbols {
    /// A caller's address is one byte early, and so is the start of a Thumb function against its symbol.
    pub fn find(&self, address: u64) -> Option<&str> {
        let holding = |address: u64| {
            let symbol =
                self.symbols[..self.symbols.partition_point(|symbol| symbol.address <= address)].last()?;
            (symbol.size == 0 || address - symbol.address < symbol.size.into()).then_some(symbol)
        };
        let next = holding(address.wrapping_add(1));
        let is_exact = |symbol: &&Symbol| symbol.size == 0 && self.bias.is_none() && symbol.address > address;
        next.filter(is_exact)
            .or(holding(address))
            .or(next)
            .map(|symbol| &*symbol.name)
            .filter(|name| !name.is_empty())
    }
}

/// The symbols of each binary, by its path.
pub(crate) fn tables(features: &Features) -> BTreeMap<String, EmbeddedSymbols> {
    let of_hiperf = features.get(feature::HIPERF_SYMBOLS).map(|mut it| {
        let _count = it.u32();
        it.all(hiperf_symbols)
    });
    let plain =
        features.get(feature::SIMPLEPERF_FILE).map(|it| it.all(|it| simpleperf_symbols(Cursor(it.sized()?))));
    let encoded =
        features.get(feature::SIMPLEPERF_FILE2).map(|it| it.all(|it| FileMessage::decode(it.sized()?).ok()));
    let of_simpleperf = [plain, encoded].into_iter().flatten().flatten().map(FileMessage::into_table);
    let mut tables: BTreeMap<_, _> = of_hiperf.into_iter().flatten().chain(of_simpleperf).collect();
    for table in tables.values_mut() {
        table.symbols.sort_by_key(|symbol| symbol.address);
    }
    tables
}

fn hiperf_symbols(fields: &mut Cursor<'_>) -> Option<(String, EmbeddedSymbols)> {
    const MODULE: u32 = 1;
    /// Releases of hiperf differ in the number that they give an ELF file.
    const ELF: [u32; 2] = [2, 3];
    let (path, kind, address, offset) = (fields.string()?, fields.u32()?, fields.u64()?, fields.u64()?);
    let build_id = hex::decode(fields.string()?).unwrap_or_default();
    let symbols =
        fields.list(|it| Some(Symbol { address: it.u64()?, size: it.u32()?, name: it.string()? }))?;
    let bias = if kind == MODULE {
        Some(0)
    } else {
        (ELF.contains(&kind) && address != u64::MAX).then(|| address.wrapping_sub(offset))
    };
    Some((path, EmbeddedSymbols { bias, build_id, symbols }))
}

const SIMPLEPERF_MODULE: u32 = 1;
const SIMPLEPERF_ELF: u32 = 2;
const SIMPLEPERF_DEX: u32 = 3;

fn simpleperf_symbols(mut fields: Cursor<'_>) -> Option<FileMessage> {
    let (path, kind, first_address) = (fields.c_string()?, fields.u32()?, fields.u64()?);
    let symbols =
        fields.list(|it| Some(Symbol { address: it.u64()?, size: it.u32()?, name: it.c_string()? }))?;
    // Old files lack the offset, from a time when it was the same as the address.
    let offset =
        if kind == SIMPLEPERF_DEX { None } else { fields.u64().filter(|&offset| offset != u64::MAX) };
    Some(FileMessage {
        path,
        kind,
        first_address,
        symbols,
        elf: Some(OffsetMessage { offset: offset.unwrap_or(first_address) }),
        kernel_module: None,
    })
}

impl FileMessage {
    fn into_table(self) -> (String, EmbeddedSymbols) {
        let is_jit = ["_jit_app_cache", "_jit_zygote_cache", "TemporaryFile-"]
            .iter()
            .any(|mark| self.path.contains(mark));
        let offset = self.elf.or(self.kernel_module).map_or(0, |it| it.offset);
        let bias = match self.kind {
            _ if is_jit || self.path == KERNEL => None,
            SIMPLEPERF_MODULE | SIMPLEPERF_ELF => Some(self.first_address.wrapping_sub(offset)),
            kind => (kind == SIMPLEPERF_DEX).then_some(0),
        };
        (self.path, EmbeddedSymbols { bias, build_id: Vec::new(), symbols: self.symbols })
    }
}
