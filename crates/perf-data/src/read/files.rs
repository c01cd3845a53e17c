//! Finds the binaries of a recording on this machine. Another file at the same path is not one of them.

use calor_binary::{Binary, Elf, Locator, build_id_spellings, own_vdso};
use calor_perf_event::{FileIdentity, Mapping, Task};
use calor_resolve::{OpenError, Processes};
use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

/// What helps to find a recording's binaries.
#[derive(Clone, Default)]
pub struct LookupContext {
    /// Where to look for them, beside their own paths and perf's cache.
    pub locator: Locator,
    /// When the file was last written. A binary that is newer cannot be the one that ran.
    pub written_at: Option<SystemTime>,
}

pub(super) struct Files {
    locator: Locator,
    written_at: Option<SystemTime>,
    /// Whether the recording names this host and this kernel.
    is_from_here: bool,
    /// The paths that the file has symbols for.
    embedded: HashSet<String>,
}

/// Whether this is the machine of that name, with that kernel.
pub(crate) fn is_this_machine(host: &str, release: &str) -> bool {
    let is = |file, wanted| {
        std::fs::read_to_string(Path::new("/proc/sys/kernel").join(file))
            .is_ok_and(|it| it.trim_end() == wanted)
    };
    is("hostname", host) && is("osrelease", release)
}

impl Files {
    pub fn new(context: &LookupContext, is_from_here: bool, embedded: HashSet<String>) -> Self {
        Self { locator: context.locator.clone(), written_at: context.written_at, is_from_here, embedded }
    }

    /// perf keeps copies under `~/.debug`.
    fn by_build_id(&self, path: &Path, id: &[u8]) -> Option<Binary> {
        build_id_spellings(id).find_map(|id| {
            let name = hex::encode(id);
            let copy = name.split_at_checked(2).zip(std::env::home_dir()).map(|((head, tail), home)| {
                home.join(".debug/.build-id").join(head).join(tail).join(if path == "[vdso]" {
                    "vdso"
                } else {
                    "elf"
                })
            });
            let vdso = (path == "[vdso]").then(own_vdso).flatten().filter(|elf| elf.build_id() == id);
            // A debug file alone does not say which address an offset has.
            let whole = |path: &Path| {
                self.locator
                    .find(path, id, &mut Vec::new())
                    .filter(|binary| !binary.elf.code_segments().iter().all(|it| it.size == 0))
            };
            vdso.map(|elf| self.locator.complete(elf, path, Path::new("/")))
                .or_else(|| whole(path))
                .or_else(|| whole(&copy?))
        })
    }

    /// With no build id to go by, the file must be older than the recording, and have its inode or its machine.
    fn by_path(&self, path: &Path, mapping: &Mapping) -> Option<Binary> {
        let elf = if path == "[vdso]" {
            own_vdso().filter(|_| self.is_from_here && mapping.start > u32::MAX.into())?
        } else {
            let metadata = path.metadata().ok().filter(|_| path.is_absolute())?;
            #[cfg(unix)]
            let same_inode = matches!(mapping.identity, FileIdentity::Inode(inode, _) if inode == std::os::unix::fs::MetadataExt::ino(&metadata));
            #[cfg(not(unix))]
            let same_inode = false;
            let is_older =
                self.written_at.is_none_or(|time| metadata.modified().is_ok_and(|modified| modified <= time));
            let is_same = is_older && (same_inode || self.is_from_here && self.written_at.is_some());
            if !is_same {
                return None;
            }
            Elf::open(path).ok()?
        };
        Some(self.locator.complete(elf, path, Path::new("/")))
    }
}

impl Processes for Files {
    /// The processes are long gone.
    fn read(&self, _: Task, _: u64, _: &mut [u8]) -> usize {
        0
    }

    fn is_module(&self, mapping: &Mapping) -> bool {
        !mapping.is_anonymous() || self.embedded.contains(&*String::from_utf8_lossy(&mapping.path))
    }

    fn open(&self, _: Task, mapping: &Mapping) -> Result<Binary, OpenError> {
        let path = String::from_utf8_lossy(mapping.file_path());
        let found = match &mapping.identity {
            FileIdentity::BuildId(id) => self.by_build_id(Path::new(&*path), id),
            _ => self.by_path(Path::new(&*path), mapping),
        };
        found.ok_or(OpenError::Absent)
    }
}
