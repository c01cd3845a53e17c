//! Puts the agent where the loader finds it, and listens for it.
//!
//! `LD_PRELOAD` is inherited by processes that outlive the recording, and is saved in files. The loader complains
//! of a library that has gone, so the agent stays where it is put. It does nothing unless a recorder is listening.

use crate::Clock;
use calor_heap_agent::LIBRARY;
use calor_heap_agent::protocol::{Settings, VARIABLE, confinement};
use calor_output::ScratchDir;
use calor_target::Launcher;
use nix::unistd::{AccessFlags, access, geteuid};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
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
            confinement: confinement(&fs::read("/proc/self/status")?),
            socket: "",
        };
        let library = install_library()?;
        // A socket's path is at most 107 bytes long, which that of TMPDIR may not allow.
        Self::new_in(&std::env::temp_dir(), &library, settings)
            .or_else(|cause| Self::new_in("/tmp".as_ref(), &library, settings).map_err(|_| cause))
            .map_err(|cause| io::Error::other(format!("cannot make a socket in TMPDIR: {cause}")))
    }

    fn new_in(parent: &Path, library: &Path, settings: Settings<'_>) -> io::Result<Self> {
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
        let settings = Settings { socket, ..settings }.to_string();
        Ok(Self { listener, library: library.into(), settings, _scratch: scratch })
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

/// Puts the agent in the user's cache, or else in a temporary folder of the user's. Its own folder is named after its
/// contents.
fn install_library() -> io::Result<PathBuf> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(LIBRARY);
    let cache = calor_binary::user_cache().map(|cache| cache.join("calor/agents"));
    let temporary =
        [std::env::temp_dir(), "/tmp".into()].map(|it| it.join(format!("calor-agents-{}", geteuid())));
    let mut failure = io::Error::other("there is no folder for it");
    for agents in cache.into_iter().chain(temporary) {
        match own_folder(&agents).and_then(|agents| write_library(&agents.join(format!("{hash:016x}")))) {
            Ok(library) => return Ok(library),
            Err(cause) => failure = cause,
        }
    }
    Err(io::Error::other(format!(
        "cannot put the heap agent where the program can load it ({failure}); set XDG_CACHE_HOME to a folder of your own"
    )))
}

/// Makes a folder if need be. Another user must not choose the code that this user's programs load, as one could in
/// `/tmp`, or in a home folder that sudo has kept.
fn own_folder(path: &Path) -> io::Result<PathBuf> {
    let (path, user) = (std::path::absolute(path)?, geteuid().as_raw());
    let nearest = path.ancestors().find_map(|folder| folder.metadata().ok());
    if nearest.is_some_and(|folder| [0, user].contains(&folder.uid())) {
        DirBuilder::new().recursive(true).mode(0o755).create(&path)?;
        let found = path.symlink_metadata()?;
        if found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0 {
            return Ok(path);
        }
    }
    Err(io::Error::other(format!("{} is not this user's alone", path.display())))
}

fn write_library(folder: &Path) -> io::Result<PathBuf> {
    let library = folder.join(LIBRARY_NAME);
    if library.to_str().is_none_or(|path| path.contains([' ', ':', '$'])) {
        return Err(io::Error::other("LD_PRELOAD takes no path with a space, a colon or a $"));
    }
    if fs::read(&library).ok().is_none_or(|bytes| bytes != LIBRARY) {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o755))?;
        file.persist(&library)?;
    }
    // This fails on a file system that is mounted noexec.
    access(&library, AccessFlags::X_OK)?;
    Ok(library)
}
