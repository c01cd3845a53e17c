//! Whether a text is from a 32-bit kernel, whose addresses look like any other number.

use calor_output::KernelWidth;
use calor_profile::ModuleKind;

/// No 32-bit kernel lies lower. Smaller numbers in a kernel's frame are offsets in its file.
const LOWEST_KERNEL_ADDRESS: u64 = 1 << 30;

/// By the `arch` of the text's header, which is what `uname -m` prints.
pub(super) fn width_of_architecture(name: &str) -> KernelWidth {
    if name.is_empty() {
        KernelWidth::Unknown
    } else if name.contains("64") || name == "s390x" {
        KernelWidth::Bits64
    } else {
        KernelWidth::Bits32
    }
}

pub(super) fn width_of_frame(address: u64, module: Option<ModuleKind>) -> KernelWidth {
    if address > u32::MAX.into() {
        KernelWidth::Bits64
    } else if module == Some(ModuleKind::Kernel) && address >= LOWEST_KERNEL_ADDRESS {
        KernelWidth::Bits32
    } else {
        KernelWidth::Unknown
    }
}

/// Only a 64-bit kernel prints one of its own addresses with 16 digits. A 32-bit one has other numbers that long.
pub(super) fn width_of_fields(fields: &str) -> KernelWidth {
    let is_kernel_address = |word: &str| {
        let digits = word.strip_prefix("0x").unwrap_or(word);
        digits.len() == 16 && digits.starts_with("ffff") && !digits.starts_with("fffffffff")
    };
    if fields.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_kernel_address) {
        KernelWidth::Bits64
    } else {
        KernelWidth::Unknown
    }
}
