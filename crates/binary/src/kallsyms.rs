//! The running kernel's symbols, from the text of `/proc/kallsyms`.

use std::io::{self, BufRead};
use std::ops::Range;

/// No kernel function is this long. An address further from any symbol is in code that was loaded later.
const LARGEST_FUNCTION: u64 = 256 << 10;

/// Kernel functions by address.
#[derive(Default)]
pub struct KernelSymbols {
    text: Vec<u8>,
    /// Where each symbol's `name` or `name\t[module]` is in `text`. An empty range ends the one before.
    symbols: Vec<(u64, Range<u32>)>,
}

impl KernelSymbols {
    /// Reads lines such as `ffffffffc0401000 t ext4_open\t[ext4]`. For a user who may not see them, all
    /// addresses are zero, and the result is empty.
    pub fn parse(mut input: impl BufRead) -> io::Result<Self> {
        let mut parsed = Self::default();
        let mut line = String::new();
        while input.read_line(&mut line)? > 0 {
            parsed.add(line.trim_end());
            line.clear();
        }
        parsed.symbols.sort_by_key(|(address, name)| (*address, !name.is_empty()));
        Ok(parsed)
    }

    fn add(&mut self, line: &str) -> Option<()> {
        // Sixteen digits, a space, the kind and a space. Half of the lines mark the padding before a function.
        let (address, kind, name) =
            (line.get(..16)?, line.get(17..18)?, line.get(19..).filter(|name| !name.starts_with("__pfx_"))?);
        let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;

        let start = self.text.len().try_into().ok()?;
        if matches!(kind, "t" | "T" | "w" | "W") && !matches!(name, "_etext" | "_einittext") {
            self.text.extend_from_slice(name.as_bytes());
        }
        self.symbols.push((address, start..self.text.len().try_into().ok()?));
        Some(())
    }

    /// The function at `address`, and its module in brackets if it is not in the kernel proper.
    pub fn find(&self, address: u64) -> Option<(&str, Option<&str>)> {
        let (start, name) =
            self.symbols[..self.symbols.partition_point(|&(start, _)| start <= address)].last()?;
        let entry = str::from_utf8(&self.text[name.start as usize..name.end as usize]).ok()?;
        (!entry.is_empty() && address - start < LARGEST_FUNCTION)
            .then(|| entry.split_once('\t').map_or((entry, None), |(name, module)| (name, Some(module))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_found_in_the_kernel_and_in_modules_listed_out_of_order() {
        let text = "ffffffff81000000 T schedule\nffffffff81000100 T _etext\nffffffff81000200 D jiffies\n\
                    ffffffffc0402000 t ext4_sync\t[ext4]\nffffffffc0401000 t xfs_open\t[xfs]\n";
        let symbols = KernelSymbols::parse(text.as_bytes()).unwrap();
        assert_eq!(symbols.find(0xffff_ffff_8100_00ff), Some(("schedule", None)));
        assert_eq!(symbols.find(0xffff_ffff_8100_0100), None);
        assert_eq!(symbols.find(0xffff_ffff_8100_0208), None);
        assert_eq!(symbols.find(0xffff_ffff_c040_1010), Some(("xfs_open", Some("[xfs]"))));
        assert_eq!(symbols.find(0xffff_ffff_c040_2010), Some(("ext4_sync", Some("[ext4]"))));
        assert_eq!(symbols.find(0xffff_ffff_d000_0000), None);
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let symbols = KernelSymbols::parse(&b"0000000000000000 T schedule\n"[..]).unwrap();
        assert_eq!(symbols.find(0x10), None);
    }
}
