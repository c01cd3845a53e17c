//! Names for the running kernel's addresses.
//!
//! The kernel takes a tenth of a second to list its symbols, which is longer than all the rest of a short
//! recording. Its own functions do not move until the next boot, so they are kept in the user's cache.
//! Modules and BPF programs come and go, and are read afresh when an address is not the kernel's own.

use crate::KernelSymbols;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

const LISTING: &str = "/proc/kallsyms";

/// The symbols of the kernel that this process runs on.
#[derive(Default)]
pub struct RunningKernel {
    symbols: KernelSymbols,
    /// Whether they came from the cache, and so lack the modules.
    partial: bool,
}

impl RunningKernel {
    /// Has no names if this user may not see the kernel's addresses.
    pub fn load() -> Self {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
        match crate::user_cache().zip(boot) {
            Some((folder, boot)) => {
                Self::load_through(&folder.join("calor/kallsyms"), &boot, Path::new(LISTING))
            }
            None => Self { symbols: read(Path::new(LISTING)), partial: false },
        }
    }

    /// The cache is the boot's id, and then lines as in the listing.
    fn load_through(cache: &Path, boot: &[u8], listing: &Path) -> Self {
        if let Some(text) = fs::read(cache).ok().filter(|text| text.starts_with(boot)) {
            return Self { symbols: KernelSymbols::parse(text), partial: true };
        }
        let symbols = read(listing);
        // Without a cache the next recording is only slower.
        save(cache, boot, &symbols).ok();
        Self { symbols, partial: false }
    }

    /// Its build id, which anyone may read.
    pub fn build_id() -> Option<Vec<u8>> {
        // An ELF note: the sizes of its name and content, its type, and those two.
        let notes = fs::read("/sys/kernel/notes").ok()?;
        let at = memchr::memmem::find(&notes, b"\x14\0\0\0\x03\0\0\0GNU\0")? + 12;
        notes.get(at..at + 20).map(Into::into)
    }

    /// See [`KernelSymbols::address_of`].
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.symbols.address_of(name)
    }

    /// See [`KernelSymbols::find`].
    pub fn find(&mut self, address: u64) -> Option<(&str, Option<&str>)> {
        if self.partial && self.symbols.find(address).is_none() {
            *self = Self { symbols: read(Path::new(LISTING)), partial: false };
        }
        self.symbols.find(address)
    }
}

fn read(listing: &Path) -> KernelSymbols {
    KernelSymbols::parse(fs::read(listing).unwrap_or_default())
}

/// The file is for its owner alone, because it tells where the kernel is in memory.
fn save(cache: &Path, boot: &[u8], symbols: &KernelSymbols) -> io::Result<()> {
    let lines = symbols.own_lines();
    let Some(folder) = cache.parent().filter(|_| !lines.is_empty()) else { return Ok(()) };
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&[boot, &lines].concat())?;
    draft.persist(cache)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_holds_the_kernels_own_functions_for_one_boot() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, listing) = (folder.path().join("cache/kallsyms"), folder.path().join("listing"));
        let load = |boot: &str, name: &str| {
            let text = format!(
                "ffffffff81000000 T {name}\nffffffff81000100 T _etext\nffffffffc0000000 t probe\t[usb]\n"
            );
            fs::write(&listing, text).unwrap();
            let kernel = RunningKernel::load_through(&cache, boot.as_bytes(), &listing);
            [0x8100_0010, 0x8100_0110, 0xc000_0010]
                .map(|low| Some(kernel.symbols.find(0xffff_ffff << 32 | low)?.0.to_owned()))
        };
        let name = |name: &str| Some(name.to_owned());
        assert_eq!(load("one\n", "first"), [name("first"), None, name("probe")]);
        assert_eq!(load("one\n", "unread"), [name("first"), None, None]);
        assert_eq!(load("two\n", "second"), [name("second"), None, name("probe")]);
    }
}
