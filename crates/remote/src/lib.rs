//! Runs a profiler on another machine: Calor over [`Ssh`], or a device's hiperf over [`Hdc`].
//!
//! Both start the user's own program, and so have the user's keys and configuration.

mod address;
pub mod arkts;
pub mod debuggers;
#[cfg(target_os = "linux")]
pub mod far_end;
mod hdc;
mod hdc_link;
mod hiperf;
mod interrupts;
mod ssh;

pub use address::RemoteAddress;
pub use hdc::Hdc;
pub use interrupts::Interrupts;
pub use ssh::Ssh;

use std::io;
use std::path::Path;
use std::time::Duration;

/// What `calor far-end --hello` prints. The number changes when the two ends no longer understand each other.
pub const GREETING: &str = "calor far-end 1";

/// One use of one of Calor's flags.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GivenFlag {
    /// The name of its field, such as `all_cpus`.
    pub id: String,
    /// As it is typed, such as `--all-cpus`.
    pub name: String,
    /// `None` for a switch.
    pub value: Option<String>,
}

impl GivenFlag {
    /// A flag whose long name is its id.
    pub fn new(id: &str, value: Option<&str>) -> Self {
        Self { id: id.into(), name: format!("--{}", id.replace('_', "-")), value: value.map(Into::into) }
    }
}

/// A command of Calor's, to be carried out on the other machine.
#[derive(Clone, Debug)]
pub struct Job {
    /// What [`Link::profiler`] gave.
    pub program: String,
    /// `record`, `stat` or `list`.
    pub verb: String,
    /// The flags that the user gave, less those that are about this machine.
    pub flags: Vec<GivenFlag>,
    /// What follows the flags.
    pub words: Vec<String>,
    /// What [`Link::make_folder`] gave.
    pub folder: String,
    /// How long the other side goes on without a sign from this one.
    pub silence_timeout: Duration,
}

/// A way to another machine.
pub trait Link {
    /// Runs a script there, and returns what it printed. It is an error if the script fails.
    fn shell(&self, script: &str) -> io::Result<String>;

    /// Copies a file there.
    fn send(&self, local: &Path, remote: &str) -> io::Result<()>;

    /// Copies a file from there.
    fn fetch(&self, remote: &str, local: &Path) -> io::Result<()>;

    /// Makes a new folder there, and returns its path.
    fn make_folder(&self) -> io::Result<String>;

    /// The program that takes jobs there. `upload` is a build of Calor to use.
    fn profiler(&self, upload: Option<&Path>) -> io::Result<String>;

    /// Runs a job to its end, with its output on ours, and returns its status. An interrupt stops it in
    /// good order.
    fn run(&self, job: &Job, interrupts: &Interrupts) -> io::Result<u8>;

    /// Whether there is a file that is not empty.
    fn has_file(&self, remote: &str) -> io::Result<bool> {
        Ok(self.shell(&format!("[ ! -s {} ] || echo yes", quote(remote)))?.contains("yes"))
    }

    /// Removes a folder that [`Link::make_folder`] made.
    fn remove_folder(&self, folder: &str) -> io::Result<()> {
        self.shell(&format!("rm -rf {}", quote(folder))).map(drop)
    }
}

/// One word for a POSIX shell. No path or argument can hold a NUL, so one is left out.
pub fn quote(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).map(String::from).unwrap_or_default()
}

fn failure<T>(message: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(message.into()))
}

/// What another program printed, on one line.
fn one_line(text: &str) -> String {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ")
}

fn cannot_start(program: &str, cause: io::Error) -> io::Error {
    io::Error::other(match cause.kind() {
        io::ErrorKind::NotFound => format!("there is no {program} on the PATH"),
        _ => format!("cannot run {program}: {cause}"),
    })
}
