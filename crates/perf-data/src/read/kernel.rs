//! What a file says about its kernel, and the names that follow from that.

use super::symbols::EmbeddedSymbols;
use crate::format::KERNEL;
use calor_binary::{KernelSymbols, RunningKernel};
use calor_perf_event::Mapping;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io;
use std::thread::{self, JoinHandle};

pub(super) struct RecordedKernel {
    /// The kernel itself and its modules, by their starts.
    mappings: BTreeMap<u64, Mapping>,
    /// simpleperf's copy of `/proc/kallsyms`.
    pub listing: Option<KernelSymbols>,
    /// Whether it is the build that this machine runs.
    is_running_here: bool,
    /// The thread that reads the running kernel's symbols, until they are first needed.
    loading: Option<JoinHandle<MovedKernel>>,
    running: Option<MovedKernel>,
    /// The first address that was seen in each function.
    first_addresses: FxHashMap<KernelFunction, u64>,
}

/// The running kernel's symbols, and how far it has moved since the recording.
struct MovedKernel {
    symbols: RunningKernel,
    shift: Option<u64>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct KernelFunction {
    /// `[kernel.kallsyms]`, or a module's name in brackets.
    pub module: String,
    pub name: Option<String>,
}

/// perf's name for the kernel or one of its modules.
fn module_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or_default();
    if path.starts_with("[kernel") || file.starts_with("vmlinux") {
        KERNEL.into()
    } else if path.starts_with('[') {
        path.into()
    } else {
        format!("[{}]", file.split_once(".ko").map_or(file, |(name, _)| name).replace('-', "_"))
    }
}

impl RecordedKernel {
    pub fn new(is_running_here: bool) -> Self {
        let (mappings, first_addresses) = Default::default();
        Self { mappings, listing: None, is_running_here, loading: None, running: None, first_addresses }
    }

    /// Takes in a mapping of the kernel or of a module, and starts to read the running kernel's symbols once it is
    /// clear that they fit.
    pub fn add_mapping(&mut self, mapping: Mapping) -> io::Result<()> {
        // The kernel's own mapping is named after a symbol, and has that symbol's address for an offset.
        if self.is_running_here
            && self.loading.is_none()
            && self.running.is_none()
            && let Some(Ok(symbol)) = mapping.path.strip_prefix(KERNEL.as_bytes()).map(str::from_utf8)
            && mapping.offset != 0
        {
            let (symbol, recorded_at) = (symbol.to_owned(), mapping.offset);
            self.loading = Some(thread::Builder::new().spawn(move || {
                let symbols = RunningKernel::load();
                let shift = symbols.address_of(&symbol).map(|now| now.wrapping_sub(recorded_at));
                MovedKernel { symbols, shift }
            })?);
        }
        self.mappings.insert(mapping.start, mapping);
        Ok(())
    }

    fn finish_loading(&mut self) {
        if let Some(thread) = self.loading.take() {
            self.running = thread.join().ok();
        }
    }

    /// The kernel's own mapping often covers its modules too. `None` for an address outside all of them.
    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let holds = |mapping: &&Mapping| address < mapping.end || mapping.start == mapping.end;
        let nearest = self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping);
        let own = || self.mappings.values().find(|mapping| mapping.path.starts_with(b"[kernel"));
        nearest.filter(holds).or_else(|| own().filter(|own| own.start <= address).filter(holds))
    }

    /// The function at `address`. `None` if no part of the kernel was there.
    pub fn function_at(
        &mut self,
        address: u64,
        embedded: &BTreeMap<String, EmbeddedSymbols>,
    ) -> Option<KernelFunction> {
        let mapping = self.mapping_at(address)?;
        let (path, offset) = (String::from_utf8_lossy(&mapping.path), address - mapping.start);
        let module = module_name(&path);
        let in_module = embedded.get(&*path).and_then(|table| table.find(offset.wrapping_add(table.bias?)));
        let in_kernel = || {
            embedded.get(KERNEL)?.find(address).filter(|_| module == KERNEL || !embedded.contains_key(&*path))
        };
        let listed = || self.listing.as_ref()?.find(address).map(|(name, _)| name);
        if let Some(name) = in_module.or_else(in_kernel).or_else(listed) {
            return Some(KernelFunction { module, name: Some(name.into()) });
        }
        self.finish_loading();
        // Modules are wherever they happened to be loaded, and so can be named only in the same boot.
        if let Some(MovedKernel { symbols, shift: Some(shift) }) = &mut self.running
            && (*shift == 0 || module == KERNEL)
            && let Some((name, found_in)) = symbols.find(address.wrapping_add(*shift))
            && (*shift == 0 || found_in.is_none())
        {
            return Some(KernelFunction {
                module: found_in.map_or(module, Into::into),
                name: Some(name.into()),
            });
        }
        Some(KernelFunction { module, name: None })
    }

    /// One address for all those of a named function, and otherwise `address` itself.
    pub fn representative(&mut self, address: u64, embedded: &BTreeMap<String, EmbeddedSymbols>) -> u64 {
        match self.function_at(address, embedded) {
            Some(function) if function.name.is_some() => {
                *self.first_addresses.entry(function).or_insert(address)
            }
            _ => address,
        }
    }
}

/// The thread may be writing the cache of symbols, and would leave its temporary file if the process ended.
impl Drop for RecordedKernel {
    fn drop(&mut self) {
        self.finish_loading();
    }
}
