//! Names for the running kernel's addresses.
//!
//! The kernel takes a tenth of a second to list its symbols, which is longer than all the rest of a short
//! recording. Its own functions do not move until the next boot, so they are kept in the user's cache.
//! Modules and BPF programs come and go, so the listing is read again when an address is not the kernel's own
//! and they have changed.

mod loaded;

use crate::KernelSymbols;
use loaded::LoadedCode;
use rustc_hash::FxHashMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

const LISTING: &str = "/proc/kallsyms";
/// Frames are named in batches that lie further apart than this, so each batch gets one look at what is loaded.
const REFRESH_INTERVAL: Duration = Duration::from_millis(20);

/// The symbols of the kernel that this process runs on.
#[derive(Default)]
pub struct RunningKernel {
    symbols: KernelSymbols,
    /// What was loaded when they were read. `None` until an address outside the kernel itself is asked for.
    loaded: Option<Vec<LoadedCode>>,
    refreshed_at: Option<Instant>,
}

impl RunningKernel {
    /// Has no names if this user may not see the kernel's addresses.
    pub fn load() -> Self {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
        match crate::user_cache().zip(boot) {
            Some((folder, boot)) => {
                Self::load_through(&folder.join("calor/kallsyms"), &boot, Path::new(LISTING))
            }
            None => Self { symbols: read(Path::new(LISTING)), ..Self::default() },
        }
    }

    /// The cache is the boot's id, and then lines as in the listing.
    fn load_through(cache: &Path, boot: &[u8], listing: &Path) -> Self {
        if let Some(text) = fs::read(cache).ok().filter(|text| text.starts_with(boot)) {
            return Self { symbols: KernelSymbols::parse(text), ..Self::default() };
        }
        let symbols = read(listing);
        // Without a cache the next recording is only slower.
        save(cache, boot, &symbols).ok();
        Self { symbols, ..Self::default() }
    }

    /// The kernel's build id, which anyone may read.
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

    /// For each of the kernel's own functions, where it starts.
    pub fn functions(&self) -> FxHashMap<&str, u64> {
        self.symbols.own_functions().collect()
    }

    /// See [`KernelSymbols::find`]. Outside the kernel itself, only code that is loaded now has a name.
    pub fn find(&mut self, address: u64) -> Option<(&str, Option<&str>)> {
        if self.symbols.is_empty() || matches!(self.symbols.find(address), Some((_, None))) {
            return self.symbols.find(address);
        }
        if self.refreshed_at.is_none_or(|time| time.elapsed() > REFRESH_INTERVAL) {
            self.refresh(loaded::list(), Path::new(LISTING));
            self.refreshed_at = Some(Instant::now());
        }
        self.find_in_loaded(address)
    }

    fn refresh(&mut self, loaded: Vec<LoadedCode>, listing: &Path) {
        if self.loaded.as_ref() != Some(&loaded) {
            (self.symbols, self.loaded) = (read(listing), Some(loaded));
        }
    }

    fn find_in_loaded(&self, address: u64) -> Option<(&str, Option<&str>)> {
        let start = self.symbols.start_of(address)?;
        let has_both =
            |code: &LoadedCode| code.addresses.contains(&start) && code.addresses.contains(&address);
        self.symbols.find(address).filter(|_| self.loaded.iter().flatten().any(has_both))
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
    calor_output::replace(cache, |mut file| file.write_all(&[boot, &lines].concat())).map(drop)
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

    #[test]
    fn code_that_is_loaded_later_never_gets_the_name_of_its_neighbour_or_its_forerunner() {
        const BASE: u64 = 0xffff_ffff_c000_0000;
        let (listing, mut kernel) = (tempfile::NamedTempFile::new().unwrap(), RunningKernel::default());
        let mut names_with = |modules: &[(&str, u64)]| {
            let line = |&(name, at): &(&str, u64)| format!("{:x} t in_{name}\t[{name}]\n", BASE + at);
            fs::write(&listing, modules.iter().map(line).collect::<String>()).unwrap();
            let code = |&(name, at): &(&str, u64)| LoadedCode {
                addresses: BASE + at..BASE + at + 0x1000,
                identity: name.into(),
            };
            kernel.refresh(modules.iter().map(code).collect(), listing.path());
            [0x10, 0x2010].map(|at| kernel.find_in_loaded(BASE + at).map_or("", |it| it.0)).join(",")
        };
        assert_eq!(names_with(&[("usb", 0)]), "in_usb,");
        assert_eq!(names_with(&[("usb", 0), ("xfs", 0x2000)]), "in_usb,in_xfs");
        assert_eq!(names_with(&[("nfs", 0x2000)]), ",in_nfs");
    }

    /// The programs only return 0, and are attached to nothing.
    #[test]
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    fn a_bpf_program_that_is_loaded_later_gets_its_own_name() {
        const PROG_LOAD: u32 = 5;
        const SOCKET_FILTER: u64 = 1;
        let (mut kernel, code) =
            (RunningKernel { symbols: read(Path::new(LISTING)), ..Default::default() }, [0xb7u64, 0x95]);
        for name in ["calor_1\0", "calor_2\0"] {
            let packed = u64::from_le_bytes(name.as_bytes().try_into().unwrap());
            let mut request =
                [SOCKET_FILTER | 2 << 32, code.as_ptr() as u64, c"MIT".as_ptr() as u64, 0, 0, 0, packed, 0];
            // SAFETY: these are the type and length, instructions, licence and name of `union bpf_attr`.
            let program = unsafe { loaded::bpf::call(PROG_LOAD, &mut request) };
            let (listing, name) =
                (fs::read_to_string(LISTING).unwrap_or_default(), name.trim_end_matches('\0'));
            let Some(line) = listing.lines().rfind(|line| program.is_some() && line.contains(name)) else {
                return eprintln!(
                    "SKIPPED a_bpf_program_that_is_loaded_later_gets_its_own_name: it needs root and BPF"
                );
            };
            std::thread::sleep(REFRESH_INTERVAL);
            let (found, module) = kernel.find(u64::from_str_radix(&line[..16], 16).unwrap() + 4).unwrap();
            assert!(found.ends_with(name) && module == Some("[bpf]"), "{found}");
        }
    }
}
