//! Takes out of a profile what would harm its author if it were shared.

use crate::mask_credentials;
use calor_profile::{Frame, Function, Id, Module, ModuleKind, Profile, Table};

/// The bits of a kernel address that are kept. The kernel and its modules move by whole pages, so these say
/// nothing of where they are, and with the function's name they still tell one instruction from another.
pub const KERNEL_OFFSET_MASK: u64 = 0xfff;

/// Masks the credentials in the command line, and cuts each kernel address down to its place in its page.
/// Doing so again changes nothing.
pub fn redact(profile: &mut Profile) {
    profile.run.command = mask_credentials(&profile.run.command);
    hide_kernel_addresses(profile);
    crate::fields::hide_kernel_addresses(profile);
}

/// Other tools' files also have kernel addresses in modules of no known kind. On a 32-bit machine only the
/// module tells, and smaller numbers there are offsets in a file.
fn is_kernel_address(module: &Module, address: u64) -> bool {
    const LOWEST: u64 = 0xff00_0000_0000_0000;
    const LOWEST_OF_32_BITS: u64 = 1 << 30;
    address >= LOWEST || module.kind == ModuleKind::Kernel && address >= LOWEST_OF_32_BITS
}

fn hide_kernel_addresses(profile: &mut Profile) {
    let is_exposed = |frame: &Frame| is_kernel_address(&profile.modules[frame.module], frame.offset);
    let has_address =
        |module: &Module| module.segments.iter().any(|it| is_kernel_address(module, it.address));
    let has_address_in_name = |function: &Function| address_in(&function.name).is_some();
    if profile.frames.values().any(is_exposed)
        || profile.modules.values().any(has_address)
        || profile.functions.values().any(has_address_in_name)
    {
        rebuild_code(profile);
    }
}

/// Where a name that stands in for a symbol has a kernel address, as in `[kernel.kallsyms]+0xffffffff81000010`.
fn address_in(name: &str) -> Option<usize> {
    const DIGITS: usize = 16;
    let start = name.len().checked_sub(DIGITS)?;
    let (before, digits) = name.split_at_checked(start)?;
    let is_alone = before.is_empty() || before.ends_with("0x");
    (is_alone && digits.starts_with("ff") && digits.bytes().all(|it| it.is_ascii_hexdigit())).then_some(start)
}

/// The tables are made anew, since entries that differed only in an address become one.
fn rebuild_code(profile: &mut Profile) {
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
        if address_in(&function.name).is_some() {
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
