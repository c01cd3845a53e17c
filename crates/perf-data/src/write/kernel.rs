//! Addresses for the kernel's frames, by which perf can name them.
//!
//! A profile does not say where the kernel lay, and an export must not either. So the file has the running kernel
//! at a made-up address, as if it came from another boot, and perf moves its symbols there.

use super::file::kernel_mapping;
use crate::read::files::is_this_machine;
use calor_binary::RunningKernel;
use calor_perf_event::Mapping;
use calor_profile::{FrameId, ModuleKind, Profile};
use rustc_hash::FxHashMap;

/// No kernel's code is here.
const START: u64 = 0xffff_0100_0000_0000;
/// A profile keeps this much of a kernel address.
const WITHIN_PAGE: u64 = 0xfff;

pub(super) struct KernelLayout {
    pub mapping: Mapping,
    pub build_id: Vec<u8>,
    /// The frames in functions that the running kernel has, apart from its modules.
    pub addresses: FxHashMap<FrameId, u64>,
}

impl KernelLayout {
    pub fn of(profile: &Profile) -> Self {
        // With an id that no kernel has, perf does not look at the one that it runs on.
        let unknown = || Self {
            mapping: kernel_mapping(None),
            build_id: vec![0xff; 20],
            addresses: Default::default(),
        };
        Self::running(profile).unwrap_or_else(unknown)
    }

    fn running(profile: &Profile) -> Option<Self> {
        let has_kernel = profile.modules.values().any(|module| module.kind == ModuleKind::Kernel);
        if !has_kernel || !is_this_machine(&profile.run.host, &profile.run.kernel) {
            return None;
        }
        let mut running = RunningKernel::load();
        let real = Some(kernel_mapping(Some(&running))).filter(|mapping| mapping.offset != 0)?;
        let starts = running.functions();
        let mut frames = Vec::new();
        for (id, frame) in
            profile.frames.iter().filter(|(_, it)| profile.modules[it.module].kind == ModuleKind::Kernel)
        {
            let name = frame.locations.first().map_or("", |at| &profile.functions[at.function].name);
            frames.extend(starts.get(name).map(|&start| (id, name, start, frame.offset)));
        }
        let mut addresses = FxHashMap::default();
        for (id, name, start, offset) in frames {
            // The first place in the function that fits, unless that lies past its end, as in a namesake.
            let place = start + (offset.wrapping_sub(start) & WITHIN_PAGE);
            let is_inside = running.find(place).is_some_and(|(found, _)| found == name);
            let distance = if is_inside { place } else { start }.checked_sub(real.offset);
            addresses.extend(distance.map(|distance| (id, START + distance)));
        }
        let mapping = Mapping { start: START, offset: START, ..real };
        Some(Self { mapping, build_id: RunningKernel::build_id()?, addresses })
    }
}
