//! The running kernel's symbols, from the text of `/proc/kallsyms`.

use std::ops::Range;

/// No kernel function is this long. An address further from any symbol is in code that was loaded later.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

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
    pub fn parse(text: Vec<u8>) -> Self {
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', &text).map(|end| std::mem::replace(&mut start, end + 1)..end);
        let mut symbols: Vec<_> = lines.filter_map(|line| symbol(&text, line)).collect();
        symbols.sort_by_key(|(address, name)| (*address, !name.is_empty()));
        Self { text, symbols }
    }

    /// The symbols that are in no module, as a listing.
    pub(crate) fn own_lines(&self) -> Vec<u8> {
        let mut lines = Vec::new();
        for (_, name) in &self.symbols {
            let end = name.end as usize;
            let line = &self.text[memchr::memrchr(b'\n', &self.text[..end]).map_or(0, |at| at + 1)..=end];
            if !line.ends_with(b"]\n") {
                lines.extend_from_slice(line);
            }
        }
        lines
    }

    /// Where a symbol is. perf notes where `_text` was, since the kernel moves at each boot.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let is_it =
            |(_, at): &&(u64, Range<u32>)| self.text[at.start as usize..at.end as usize] == *name.as_bytes();
        self.symbols.iter().find(is_it).map(|&(address, _)| address)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    /// The name and the start of each function that is in no module.
    pub(crate) fn own_functions(&self) -> impl Iterator<Item = (&str, u64)> {
        let entries = self.symbols.iter().filter_map(|(start, name)| Some((self.entry(name)?, *start)));
        entries.filter(|(entry, _)| !entry.is_empty() && !entry.contains('\t'))
    }

    fn entry(&self, name: &Range<u32>) -> Option<&str> {
        str::from_utf8(&self.text[name.start as usize..name.end as usize]).ok()
    }

    fn last_before(&self, address: u64) -> Option<&(u64, Range<u32>)> {
        self.symbols[..self.symbols.partition_point(|&(start, _)| start <= address)].last()
    }

    /// Where the symbol starts that [`find`](Self::find) would give.
    pub(crate) fn start_of(&self, address: u64) -> Option<u64> {
        self.last_before(address).map(|&(start, _)| start)
    }

    /// The function at `address`, and its module in brackets if it is not in the kernel proper.
    pub fn find(&self, address: u64) -> Option<(&str, Option<&str>)> {
        let (start, name) = self.last_before(address)?;
        let entry = self.entry(name)?;
        (!entry.is_empty() && address - start < MAX_FUNCTION_BYTES)
            .then(|| entry.split_once('\t').map_or((entry, None), |(name, module)| (name, Some(module))))
    }
}

/// A line has sixteen digits, a space, the kind, a space and the name.
fn symbol(text: &[u8], line: Range<usize>) -> Option<(u64, Range<u32>)> {
    let (&[ref digits @ .., b' ', kind, b' '], name) = text[line.clone()].split_first_chunk::<19>()? else {
        return None;
    };
    // Half of the lines mark the padding before a function.
    if name.starts_with(b"__pfx_") {
        return None;
    }
    let address =
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|&address| address != 0)?;
    let is_function = b"tTwW".contains(&kind) && !matches!(name, b"_etext" | b"_einittext");
    let end = u32::try_from(line.end).ok()?;
    Some((address, end - if is_function { name.len() as u32 } else { 0 }..end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_found_in_the_kernel_and_in_modules_listed_out_of_order() {
        let text = "ffffffff81000000 T schedule\nffffffff81000100 T _etext\nffffffff81000200 D jiffies\n\
                    ffffffffc0402000 t ext4_sync\t[ext4]\nffffffffc0401000 t xfs_open\t[xfs]\n";
        let symbols = KernelSymbols::parse(text.into());
        assert_eq!(symbols.find(0xffff_ffff_8100_00ff), Some(("schedule", None)));
        assert_eq!(symbols.find(0xffff_ffff_8100_0100), None);
        assert_eq!(symbols.find(0xffff_ffff_8100_0208), None);
        assert_eq!(symbols.find(0xffff_ffff_c040_1010), Some(("xfs_open", Some("[xfs]"))));
        assert_eq!(symbols.find(0xffff_ffff_c040_2010), Some(("ext4_sync", Some("[ext4]"))));
        assert_eq!(symbols.find(0xffff_ffff_d000_0000), None);
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let symbols = KernelSymbols::parse("0000000000000000 T schedule\n".into());
        assert_eq!(symbols.find(0x10), None);
    }
}
