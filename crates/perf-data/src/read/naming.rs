//! Names the frames that no binary could: the kernel's, and those whose symbols are in the file.

use super::symbols::Table;
use crate::format::KERNEL;
use calor_binary::{KernelSymbols, RunningKernel, demangle};
use calor_perf_event::Mapping;
use calor_profile::{Frame, Function, Location, Module, ModuleId, ModuleKind, Profile};
use std::collections::BTreeMap;

/// What the file says about its kernel.
#[derive(Default)]
pub(super) struct Kernel {
    /// Itself and its modules, by their starts.
    pub mappings: BTreeMap<u64, Mapping>,
    /// simpleperf's copy of `/proc/kallsyms`.
    pub listing: Option<KernelSymbols>,
    /// Whether it is the one that this machine runs.
    pub is_running_here: bool,
}

/// perf's name for a part of the kernel.
fn part_name(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or_default();
    match file.split_once(".ko") {
        _ if path.starts_with("[kernel") || file.starts_with("vmlinux") => KERNEL.into(),
        _ if path.starts_with('[') => path.into(),
        module => format!("[{}]", module.map_or(file, |(name, _)| name).replace('-', "_")),
    }
}

impl Kernel {
    /// The running kernel's symbols, and how far it has moved since. The kernel's own mapping is named after
    /// a symbol, and has that symbol's address for an offset.
    fn running(&self) -> Option<(RunningKernel, u64)> {
        let marked = |mapping: &Mapping| {
            Some((
                str::from_utf8(mapping.path.strip_prefix(KERNEL.as_bytes())?).ok()?.to_owned(),
                mapping.offset,
            ))
        };
        let (symbol, then) =
            self.mappings.values().find_map(marked).filter(|&(_, then)| self.is_running_here && then != 0)?;
        let kernel = RunningKernel::load();
        let shift = kernel.address_of(&symbol)?.wrapping_sub(then);
        Some((kernel, shift))
    }

    /// The kernel's own mapping often covers its modules too. `None` for an address outside all of them.
    fn part(&self, address: u64) -> Option<(String, u64)> {
        let holds = |mapping: &&Mapping| address < mapping.end || mapping.start == mapping.end;
        let nearest = self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping);
        let own = || self.mappings.values().find(|mapping| mapping.path.starts_with(b"[kernel"));
        let mapping =
            nearest.filter(holds).or_else(|| own().filter(|own| own.start <= address).filter(holds))?;
        Some((String::from_utf8_lossy(&mapping.path).into(), address - mapping.start))
    }
}

pub(super) fn name_frames(profile: &mut Profile, kernel: &Kernel, tables: &BTreeMap<String, Table>) {
    let has_kernel = profile.modules.values().any(|module| module.kind == ModuleKind::Kernel);
    let mut running = has_kernel.then(|| kernel.running()).flatten();
    let mut frames: Vec<Frame> = profile.frames.values().cloned().collect();
    for frame in &mut frames {
        let (module, address) = (&profile.modules[frame.module], frame.offset);
        let has_name = frame.locations.iter().any(|at| profile.functions[at.function].named);
        if module.kind == ModuleKind::Kernel {
            let Some((path, offset)) = kernel.part(address) else {
                let unknown = profile.modules.intern(Module::bare(ModuleKind::Anonymous, "[unknown]"));
                set_name(profile, frame, unknown, Err("[unknown]".into()));
                continue;
            };
            let mut part = part_name(&path);
            let in_module = tables.get(&path).and_then(|table| table.find(offset.wrapping_add(table.bias?)));
            let in_kernel = || {
                tables.get(KERNEL)?.find(address).filter(|_| part == KERNEL || !tables.contains_key(&path))
            };
            let listed = || kernel.listing.as_ref()?.find(address).map(|(name, _)| name);
            let mut name = in_module.or_else(in_kernel).or_else(listed).map(String::from);
            // Modules are wherever they happened to be loaded, and so can be named only in the same boot.
            if let Some((symbols, shift)) =
                running.as_mut().filter(|(_, shift)| name.is_none() && (*shift == 0 || part == KERNEL))
                && let Some((found, module)) = symbols.find(address.wrapping_add(*shift))
                && (*shift == 0 || module.is_none())
            {
                (name, part) = (Some(found.into()), module.map_or(part, Into::into));
            }
            let module = profile.modules.intern(Module::bare(ModuleKind::Kernel, &part));
            set_name(profile, frame, module, name.ok_or(part));
        } else if let Some(table) = tables.get(&module.path).filter(|_| !has_name) {
            let address = address.wrapping_add(table.bias.unwrap_or(0));
            let name = table
                .find(address)
                .map(|name| demangle(name.as_bytes()))
                .ok_or_else(|| format!("{}+{address:#x}", module.name()));
            // A binary that was found knows where its nameless functions start.
            if name.is_ok() || module.segments.is_empty() {
                set_name(profile, frame, frame.module, name);
            }
        }
    }
    profile.set_frames(frames);
}

/// `Err` is a stand-in for a name.
fn set_name(profile: &mut Profile, frame: &mut Frame, module: ModuleId, name: Result<String, String>) {
    let (named, Ok(name) | Err(name)) = (name.is_ok(), name);
    let function = profile.functions.intern(Function::new(module, name, named));
    (frame.module, frame.locations) = (module, Box::new([Location { function, file: None, line: 0 }]));
}
