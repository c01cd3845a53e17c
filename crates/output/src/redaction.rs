//! Takes out of a profile what would harm its author if it were shared.

use crate::credentials::{mask_cut_url, mask_title};
use crate::fields::mask_fields;
use crate::kernel_addresses::{KERNEL, KERNEL_OF_32_BITS, KERNEL_OFFSET_MASK, KERNEL_POINTERS_OF_32_BITS};
use crate::mask_credentials;
use calor_profile::{Frame, Function, Id, Module, ModuleKind, Profile, Table};

/// What a text shows of the width of its kernel's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelWidth {
    /// It has no sign of either.
    Unknown,
    /// It names a 32-bit architecture, or has a kernel frame at a 32-bit address.
    Bits32,
    /// It names a 64-bit architecture, or has an address that 32 bits cannot hold.
    Bits64,
}

/// Masks the credentials in command lines and the names of threads, and cuts each kernel address down to its place in its page.
/// Doing so again changes nothing.
pub fn redact(profile: &mut Profile) {
    profile.run.command = mask_credentials(&profile.run.command);
    profile.processes.edit_text(|command, title| {
        *command = mask_credentials(command);
        if let Some(title) = title {
            *title = mask_title(title);
        }
    });
    mask_thread_names(profile);
    mask_code(profile, KernelWidth::Unknown);
    mask_fields(profile, &KERNEL);
}

/// A runtime may name a thread after its job, such as a URL. Two names of one thread that become alike stay two entries.
fn mask_thread_names(profile: &mut Profile) {
    let mut threads = std::mem::take(&mut profile.threads).into_values();
    for thread in &mut threads {
        for name in [&mut thread.name, &mut thread.process] {
            if may_hold_credential(name) {
                *name = mask_cut_url(name).unwrap_or_else(|| mask_title(name));
            }
        }
    }
    profile.threads = Table::from_distinct(threads);
}

/// This spares the many plain names of a build.
fn may_hold_credential(name: &str) -> bool {
    name.len() > 16 || name.contains(['=', ':', ' '])
}

/// Masks what would be a 32-bit kernel's addresses in a profile that was read from text, where a number does not
/// say how wide it is. Only the reader of the text can tell the `width`, since a profile keeps none of its addresses.
pub fn redact_32_bit_text(profile: &mut Profile, width: KernelWidth) {
    if width != KernelWidth::Bits64 {
        mask_code(profile, width);
        mask_fields(profile, &KERNEL_OF_32_BITS);
    }
}

/// Other tools' files also have kernel addresses in modules of no known kind. On a 32-bit machine only the
/// module tells, and smaller numbers there are offsets in a file.
fn is_kernel_address(module: &Module, address: u64) -> bool {
    address >= KERNEL.start
        || module.kind == ModuleKind::Kernel && address >= KERNEL_POINTERS_OF_32_BITS.start
}

fn mask_code(profile: &mut Profile, width: KernelWidth) {
    let is_exposed = |frame: &Frame| is_kernel_address(&profile.modules[frame.module], frame.offset);
    let has_address =
        |module: &Module| module.segments.iter().any(|it| is_kernel_address(module, it.address));
    let has_address_in_name =
        |function: &Function| is_named_by_kernel_address(function, &profile.modules[function.module], width);
    if profile.frames.values().any(is_exposed)
        || profile.modules.values().any(has_address)
        || profile.functions.values().any(has_address_in_name)
    {
        rebuild_code(profile, width);
    }
}

/// Whether a name that stands in for a symbol has a kernel address, as `[kernel.kallsyms]+0xffffffff81000010` does.
fn is_named_by_kernel_address(function: &Function, module: &Module, width: KernelWidth) -> bool {
    let before = function.name.trim_end_matches(|letter: char| letter.is_ascii_hexdigit());
    if !before.is_empty() && !before.ends_with("0x") {
        return false;
    }
    let Ok(address) = u64::from_str_radix(&function.name[before.len()..], 16) else { return false };
    is_kernel_address(module, address) || width == KernelWidth::Bits32 && KERNEL_OF_32_BITS.contains(&address)
}

/// The tables are made anew, since entries that differed only in an address become one.
fn rebuild_code(profile: &mut Profile, width: KernelWidth) {
    let old_modules = std::mem::take(&mut profile.modules);
    let mut module_ids = Vec::new();
    for module in old_modules.values() {
        let mut hidden = module.clone();
        hidden.segments.retain(|segment| !is_kernel_address(module, segment.address));
        module_ids.push(profile.modules.intern(hidden));
    }
    let mut function_ids = Vec::new();
    let mut functions = Table::default();
    for function in profile.functions.values() {
        let mut hidden = Function { module: module_ids[function.module.index()], ..function.clone() };
        if is_named_by_kernel_address(function, &old_modules[function.module], width) {
            (hidden.name, hidden.named) = ("[kernel]".into(), false);
        }
        function_ids.push(functions.intern(hidden));
    }
    profile.functions = functions;
    let mut frames: Vec<Frame> = profile.frames.values().cloned().collect();
    for frame in &mut frames {
        if is_kernel_address(&old_modules[frame.module], frame.offset) {
            frame.offset &= KERNEL_OFFSET_MASK;
        }
        frame.module = module_ids[frame.module.index()];
        for location in &mut frame.locations {
            location.function = function_ids[location.function.index()];
        }
    }
    profile.set_frames(frames);
}
