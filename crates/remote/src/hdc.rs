//! The calls of hdc, which reaches an OpenHarmony device. hdc's status is 0 whatever happens, so everything is judged by its output.

use crate::{cannot_start, failure, one_line, quote};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

/// The one folder that a device's shell user may write to.
const TEMPORARY_FOLDER: &str = "/data/local/tmp";
/// The device's shell prints this, and then the status of a script.
pub(crate) const MARKER: &str = "calor-status:";

/// A device that the user's `hdc` reaches.
pub struct Hdc {
    key: Option<String>,
    wants_root: bool,
    /// The ability to start an app with.
    pub ability: Option<String>,
}

impl Hdc {
    /// With `wants_root`, puts the device's daemon in root mode if it allows that.
    pub fn connect(key: Option<&str>, wants_root: bool, ability: Option<&str>) -> io::Result<Self> {
        let hdc = Self { key: key.map(Into::into), wants_root, ability: ability.map(Into::into) };
        hdc.enter_root_mode()?;
        Ok(hdc)
    }

    /// Checks that the device answers, and puts its daemon in root mode if that is wanted and allowed.
    pub(crate) fn enter_root_mode(&self) -> io::Result<()> {
        if !self.is_root()? && self.wants_root && !is_failure(&self.call(&["smode"])?) {
            // The daemon restarts, and for a moment the old one may still answer.
            std::thread::sleep(std::time::Duration::from_secs(1));
            self.call(&["wait"])?;
        }
        Ok(())
    }

    pub(crate) fn is_root(&self) -> io::Result<bool> {
        Ok(self.run_script("whoami")?.trim() == "root")
    }

    pub(crate) fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new("hdc");
        command.args(self.key.iter().flat_map(|key| ["-t", key])).args(words).stdin(Stdio::null());
        log::debug!(target: "Remote", "{command:?}");
        command
    }

    /// What hdc printed, with plain line ends.
    pub(crate) fn call(&self, words: &[impl AsRef<OsStr>]) -> io::Result<String> {
        let output = self.command(words).output().map_err(|cause| cannot_start("hdc", cause))?;
        Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).replace('\r', ""))
    }

    /// Makes a call that prints `success` if it works.
    pub(crate) fn expect(&self, words: &[impl AsRef<OsStr>], success: &str) -> io::Result<()> {
        let printed = self.call(words)?;
        if printed.contains(success) && !is_failure(&printed) { Ok(()) } else { Err(refusal(&printed)) }
    }

    /// Runs a script there, and returns what it printed. It is an error if the script fails.
    pub(crate) fn run_script(&self, script: &str) -> io::Result<String> {
        // hdc splits and joins its command line again, which loses double quotes and more.
        let line = if script.contains(|it: char| "\"\\".contains(it) || it.is_control() || !it.is_ascii()) {
            let path = new_path();
            self.put(script, &path)?;
            format!("sh {path} 2>&1; echo {MARKER}$?; rm {path}")
        } else {
            format!("({script}) 2>&1; echo {MARKER}$?")
        };
        let printed = self.call(&["shell", &line])?;
        match printed.rsplit_once(MARKER) {
            Some((output, status)) if status.lines().next() == Some("0") => Ok(output.into()),
            Some((output, _)) => failure(format!("`{script}` failed: {}", one_line(output))),
            None => Err(refusal(&printed)),
        }
    }

    pub(crate) fn send_file(&self, local: &Path, remote: &str) -> io::Result<()> {
        let local = std::path::absolute(local)?;
        self.expect(
            &["file".as_ref(), "send".as_ref(), local.as_os_str(), remote.as_ref()],
            "FileTransfer finish",
        )
    }

    /// Writes a file there.
    pub(crate) fn put(&self, text: &str, remote: &str) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(text.as_bytes())?;
        self.send_file(&file.into_temp_path(), remote)
    }

    /// The ids of the processes of this name.
    pub fn pids(&self, name: &str) -> io::Result<Vec<u32>> {
        let printed = self.run_script(&format!("pidof {}; true", quote(name)))?;
        Ok(printed.split_whitespace().filter_map(|pid| pid.parse().ok()).collect())
    }

    /// Ends an app, if it is running.
    pub fn stop_app(&self, bundle: &str) -> io::Result<()> {
        self.run_script(&format!("aa force-stop {}; true", quote(bundle))).map(drop)
    }

    /// hiperf's scripts and `aa`'s own help spell this differently, and `aa`'s status says nothing.
    pub fn start_app(&self, bundle: &str, ability: &str) -> io::Result<()> {
        let spellings = [
            format!("-a {} -b {}", quote(ability), quote(bundle)),
            format!("-a {}", quote(&format!("{bundle}/{ability}"))),
        ];
        let mut refusals = Vec::new();
        for spelling in spellings {
            match self.run_script(&format!("aa start {spelling}; true"))? {
                printed if printed.contains("successfully") => return Ok(()),
                printed => refusals.push(one_line(&printed)),
            }
        }
        failure(format!("cannot start {ability} of {bundle}: {}", refusals[0]))
    }
}

fn is_failure(printed: &str) -> bool {
    printed.lines().any(|line| line.starts_with("[Fail]") || line.starts_with("Connect server failed"))
}

/// hdc's own words for a failure, and the hint where one is known.
pub(crate) fn refusal(printed: &str) -> io::Error {
    let is_about_key = ["connect-key", "Not match target", "not found or connected", "No any connected"]
        .iter()
        .any(|part| printed.contains(part));
    let hint = if is_about_key {
        ". `hdc list targets` shows the devices, and --remote hdc://KEY chooses one"
    } else {
        ""
    };
    io::Error::other(match one_line(printed) {
        text if text.is_empty() => "the connection broke".into(),
        text => format!("hdc says: {text}{hint}"),
    })
}

pub(crate) fn new_path() -> String {
    format!("{TEMPORARY_FOLDER}/calor-{:08x}", fastrand::u32(..))
}
