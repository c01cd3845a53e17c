//! The agent that makes Node tell where its functions' code is. Its sources are in `agent/`, and
//! `agent/preload.c` explains how it gets into a Node that the command starts.

mod attach;
mod inspector;

pub(crate) use attach::plain_attach_notice;

use crate::{NodeAgent, NodeConfig, Scope, Target, proc};
use calor_output::ScratchDir;
use nix::fcntl::{Flock, FlockArg};
use std::ffi::{CString, OsStr, OsString, c_char, c_int};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const SCRIPT: (&str, &str) = ("agent.js", include_str!("../../agent/agent.js"));
const ADDON: (&str, &[u8]) = ("agent.node", include_bytes!(concat!(env!("OUT_DIR"), "/agent.node")));
const PRELOAD: (&str, &[u8]) = ("calor-preload.so", include_bytes!(concat!(env!("OUT_DIR"), "/preload.so")));
/// A process that is in the middle of an exec holds no lock on the folder, and gets this long to take one.
const EXEC_TIME: Duration = Duration::from_millis(100);

/// A temporary folder with the agent, and room for its logs.
pub(crate) struct Agent {
    /// The agents log for as long as this is held.
    recording: Flock<File>,
    /// A program may go on as another user, so everyone who knows this path may use it. It cannot be listed.
    folder: PathBuf,
    _scratch: ScratchDir,
}

impl Agent {
    /// `None` if the recording has no use for it, or if it could not be loaded from a temporary folder.
    pub fn for_recording(target: &Target, config: NodeConfig) -> Option<Self> {
        let everywhere = config.agent == NodeAgent::Everywhere;
        let is_wanted = match &target.scope {
            _ if config.agent == NodeAgent::Never => false,
            Scope::Command => target.command.first().is_some_and(|it| may_lead_to_node(it, everywhere)),
            Scope::Running(_) => config.inspector,
            Scope::System(_) => false,
        };
        if !is_wanted {
            return None;
        }
        [std::env::temp_dir(), "/tmp".into()].iter().find_map(|parent| Self::unpack(parent, everywhere).ok())
    }

    fn unpack(parent: &Path, everywhere: bool) -> io::Result<Self> {
        let scratch = ScratchDir::new_in(parent)?;
        let folder = tempfile::Builder::new().prefix("").rand_bytes(16).tempdir_in(scratch.path())?.keep();
        if folder.to_str().is_none_or(|path| path.contains([' ', ':', '$', '"', '\\'])) {
            return Err(io::Error::other("LD_PRELOAD would take this path apart"));
        }
        // Without the package.json, one further up could make the script a module.
        let script =
            SCRIPT.1.replace("\"@FOLDER@\"", &serde_json::Value::from(folder.to_string_lossy()).to_string());
        let files = [(SCRIPT.0, script.as_bytes()), ADDON, PRELOAD, ("package.json", b"{}")];
        for (name, bytes) in files.into_iter().chain(everywhere.then_some(("everywhere", &b""[..]))) {
            fs::write(folder.join(name), bytes)?;
            fs::set_permissions(folder.join(name), Permissions::from_mode(0o755))?;
        }
        // This fails on a file system that is mounted noexec.
        nix::unistd::access(&folder.join(PRELOAD.0), nix::unistd::AccessFlags::X_OK)?;
        let (logs, lock) = (folder.join("logs"), folder.join(ScratchDir::LOCK));
        fs::create_dir(&logs)?;
        fs::hard_link(scratch.path().join(ScratchDir::LOCK), &lock)?;
        for (path, mode) in [(&*logs, 0o1777), (&lock, 0o644), (&folder, 0o755), (scratch.path(), 0o711)] {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        let recording =
            Flock::lock(File::open(logs)?, FlockArg::LockExclusiveNonblock).map_err(|(_, cause)| cause)?;
        Ok(Self { recording, folder, _scratch: scratch })
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.join("logs")
    }

    fn script(&self) -> PathBuf {
        self.folder.join(SCRIPT.0)
    }

    /// The variable that loads the library into the command, which takes it out again before its `main`.
    pub fn variable(&self) -> (OsString, OsString) {
        const NAME: &str = "LD_PRELOAD";
        let mut value = OsString::new();
        if let Some(own) = std::env::var_os(NAME) {
            value.extend([own, ":".into()]);
        }
        value.push(self.folder.join(PRELOAD.0));
        (NAME.into(), value)
    }

    /// Stops the agents and removes the folder. If one of `survivors` still has the library, the folder stays
    /// without its logs, until a later recording finds it unused.
    pub fn remove(self, survivors: &[u32]) {
        let logs = self.logs();
        drop(self.recording);
        fs::remove_dir_all(logs).ok();
        if survivors.iter().any(|&pid| proc::is_running(pid)) {
            std::thread::sleep(EXEC_TIME);
        }
    }
}

#[allow(unsafe_code)]
fn may_lead_to_node(program: &OsStr, everywhere: bool) -> bool {
    unsafe extern "C" {
        fn calor_may_lead_to_node(file: *const c_char, searches_path: c_int, everywhere: c_int) -> c_int;
    }
    let Ok(file) = CString::new(program.as_bytes()) else { return false };
    // SAFETY: the function is that of `agent/launchers.h`, and only reads the string during the call.
    unsafe { calor_may_lead_to_node(file.as_ptr(), 1, everywhere.into()) != 0 }
}
