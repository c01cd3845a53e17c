//! The agent that makes Node tell where its functions' code is. Its sources are in `agent/`.

mod attach;

use crate::proc;
use nix::fcntl::{Flock, FlockArg};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const SCRIPT: (&str, &[u8]) = ("agent.js", include_bytes!("../../agent/agent.js"));
const ADDON: (&str, &[u8]) = ("agent.node", include_bytes!(concat!(env!("OUT_DIR"), "/agent.node")));
/// How long what the command has started gets to end after it.
const STRAGGLING: Duration = Duration::from_millis(100);

/// A temporary folder with the agent, and room for its logs.
pub(crate) struct Agent {
    outer: TempDir,
    /// A program may go on as another user, so everyone who knows this path may use it. It cannot be listed.
    folder: PathBuf,
    /// The agents log for as long as this is held.
    lock: Flock<File>,
}

impl Agent {
    pub fn unpack() -> io::Result<Self> {
        let outer = tempfile::Builder::new().prefix("calor-").tempdir()?;
        let folder =
            tempfile::Builder::new().prefix("").rand_bytes(16).tempdir_in(&outer)?.keep().canonicalize()?;
        let logs = folder.join("logs");
        fs::create_dir(&logs)?;
        // Without this, a package.json further up could make the script a module.
        for (name, bytes) in [SCRIPT, ADDON, ("package.json", b"{}")] {
            fs::write(folder.join(name), bytes)?;
            fs::set_permissions(folder.join(name), Permissions::from_mode(0o644))?;
        }
        for (path, mode) in [(&*logs, 0o1777), (&folder, 0o755), (outer.path(), 0o711)] {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        let lock =
            Flock::lock(File::open(logs)?, FlockArg::LockExclusiveNonblock).map_err(|(_, cause)| cause)?;
        Ok(Self { outer, folder, lock })
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    fn script(&self) -> PathBuf {
        self.folder.join(SCRIPT.0)
    }

    /// The variable that makes every Node below a command load the agent, before the user's own preloads.
    pub fn variable(&self) -> (OsString, OsString) {
        const NAME: &str = "NODE_OPTIONS";
        let path = self.script().to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        let mut value = OsString::from(format!("--require \"{path}\""));
        value.extend(std::env::var_os(NAME).into_iter().flat_map(|own| [" ".into(), own]));
        (NAME.into(), value)
    }

    /// Removes the folder. Node refuses to start if a script that it is to load is gone, so an empty one stays
    /// for those of `pids` that outlive the recording with the variable.
    pub fn remove(self, pids: &[u32]) {
        let folder = self.folder.as_os_str().as_bytes();
        let has_variable = |&pid: &u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            proc::is_running(pid) && environment.windows(folder.len()).any(|part| part == folder)
        };
        let start = Instant::now();
        while pids.iter().any(has_variable) {
            if start.elapsed() > STRAGGLING {
                fs::write(self.script(), "").ok();
                fs::remove_file(self.folder.join(ADDON.0)).ok();
                fs::remove_dir_all(self.logs()).ok();
                return drop((self.outer.keep(), self.lock));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
