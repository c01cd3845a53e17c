//! Puts the agent where the loader finds it, and listens for it.
//!
//! `LD_PRELOAD` is inherited by processes that outlive the recording, and is saved in files. The loader complains
//! of a library that has gone, so the agent is kept in the user's cache for good. It does nothing unless it finds a
//! recorder listening. Where there is no cache it lies in a temporary folder, and takes itself out of each
//! environment again.

use crate::Clock;
use calor_heap_agent::LIBRARY;
use calor_heap_agent::protocol::{Settings, VARIABLE};
use calor_output::ScratchDir;
use calor_target::Launcher;
use nix::unistd::{AccessFlags, access, geteuid};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

/// The name of the agent's file.
pub(super) const LIBRARY_NAME: &str = "libcalor-heap.so";

pub(super) struct Installation {
    pub listener: UnixListener,
    library: PathBuf,
    settings: String,
    _scratch: ScratchDir,
}

impl Installation {
    /// `describes_process` is as in [`Settings`].
    pub fn new(interval: Option<u64>, clock: Clock, describes_process: bool) -> io::Result<Self> {
        let settings = Settings {
            is_hidden: false,
            describes_process,
            clock: clock.id.as_raw() as u32,
            interval: interval.map(|bytes| bytes as usize),
            socket: "",
        };
        let cached = cached_library();
        // A socket's path is at most 107 bytes long, which that of TMPDIR may not allow.
        Self::new_in(&std::env::temp_dir(), cached.as_deref(), settings)
            .or_else(|cause| Self::new_in("/tmp".as_ref(), cached.as_deref(), settings).map_err(|_| cause))
            .map_err(|cause| io::Error::other(format!("cannot set up the heap agent in TMPDIR: {cause}")))
    }

    fn new_in(parent: &Path, cached: Option<&Path>, settings: Settings<'_>) -> io::Result<Self> {
        let scratch = ScratchDir::new_in(parent)?;
        let path = scratch.path().join("heap.socket");
        let socket = path.to_str().ok_or(io::Error::other("its path is not UTF-8"))?;
        let listener = UnixListener::bind(socket)?;
        listener.set_nonblocking(true)?;
        // Root's programs may go on as another user. `Agents` checks who has connected.
        if geteuid().is_root() {
            fs::set_permissions(socket, Permissions::from_mode(0o666))?;
            fs::set_permissions(scratch.path(), Permissions::from_mode(0o711))?;
        }
        let library = match cached {
            Some(library) => library.to_owned(),
            None => write_library(scratch.path())?,
        };
        let settings = Settings { is_hidden: cached.is_none(), socket, ..settings }.to_string();
        Ok(Self { listener, library, settings, _scratch: scratch })
    }

    /// Gives the command the variables that load the agent.
    pub fn set_variables(&self, launcher: &mut Launcher) {
        let mut prepend = |name: &str, mut value: OsString| {
            if let Some(own) = launcher.variable(name) {
                value.extend([":".into(), own]);
            }
            launcher.set_variable(name, value);
        };
        prepend("LD_PRELOAD", self.library.clone().into());
        // AddressSanitizer refuses to start behind a preloaded library. The agent says this too, but a program can
        // have default options of its own.
        prepend("ASAN_OPTIONS", "verify_asan_link_order=0".into());
        launcher.set_variable(VARIABLE, &self.settings);
    }
}

/// The agent in the user's cache, in a folder that is named after its contents.
fn cached_library() -> Option<PathBuf> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(LIBRARY);
    let folder =
        std::path::absolute(calor_binary::user_cache()?.join(format!("calor/agents/{hash:016x}"))).ok()?;
    // Under sudo the cache may be another user's, who must not choose the code that root's program loads.
    let owner = folder.ancestors().find_map(|folder| folder.metadata().ok())?.uid();
    if owner != geteuid().as_raw() {
        return None;
    }
    fs::create_dir_all(&folder).ok()?;
    write_library(&folder).ok()
}

fn write_library(folder: &Path) -> io::Result<PathBuf> {
    let library = folder.join(LIBRARY_NAME);
    if library.to_str().is_none_or(|path| path.contains([' ', ':', '$'])) {
        return Err(io::Error::other("LD_PRELOAD takes no path with a space, a colon or a $"));
    }
    if fs::read(&library).ok().is_none_or(|bytes| bytes != LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o755))?;
        file.persist(&library)?;
    }
    // This fails on a file system that is mounted noexec.
    access(&library, AccessFlags::X_OK)?;
    Ok(library)
}
