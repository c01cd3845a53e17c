//! HiDebug's limits on how often, how widely and under what load a program may profile itself. They are made for
//! phones, so they belong to these calls and not to the Rust API.

use calor_sdk::{Error, host, usage};
use nix::fcntl::{FcntlArg, fcntl};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

const DAY_SECONDS: u64 = 24 * 3600;
const MAX_DAILY_PROFILES: usize = 10;
const MAX_DAILY_SAMPLINGS: usize = 20;
const MAX_PROCESSES: i64 = 4;
const MAX_STORED_TRACES: usize = 3;
const MAX_CPU_SHARE: f64 = 0.70;
/// Of memory, and of the disk.
const MIN_FREE_SHARE: f64 = 0.15;

/// Why a call is refused.
pub(crate) enum Refusal {
    DailyQuota,
    TooManyProcesses,
    TooManyTraces,
    CpuOverloaded,
    MemoryPressure,
    StoragePressure,
    /// It is no matter of quotas.
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(cause: Error) -> Self {
        Self::Other(cause)
    }
}

impl From<io::Error> for Refusal {
    fn from(cause: io::Error) -> Self {
        Self::Other(cause.into())
    }
}

fn are_lifted() -> bool {
    host::setting("CALOR_NO_QUOTAS").is_some_and(|value| value != "0")
}

/// Checks whether a profile may start. The file keeps this process among those that are being profiled.
pub(crate) fn admit_profile() -> Result<Option<File>, Refusal> {
    if are_lifted() {
        return Ok(None);
    }
    check_load()?;
    let program = host::program_name();
    let file = open(&format!("running-{program}"))?;
    if !(0..MAX_PROCESSES).any(|place| fcntl(&file, FcntlArg::F_SETLK(&byte_lock(place))).is_ok()) {
        return Err(Refusal::TooManyProcesses);
    }
    spend(&format!("profiler-{program}"), MAX_DAILY_PROFILES)?;
    Ok(Some(file))
}

pub(crate) fn admit_sampling() -> Result<(), Refusal> {
    if are_lifted() { Ok(()) } else { spend("sampling", MAX_DAILY_SAMPLINGS) }
}

/// `folder` holds the requested traces.
pub(crate) fn admit_trace(folder: &Path) -> Result<(), Refusal> {
    let stored =
        folder.read_dir()?.flatten().filter(|it| it.path().extension().is_some_and(|it| it == "trace"));
    if stored.count() >= MAX_STORED_TRACES && !are_lifted() { Err(Refusal::TooManyTraces) } else { Ok(()) }
}

fn open(name: &str) -> Result<File, Refusal> {
    let path = host::subfolder("quotas")?.join(name);
    Ok(File::options().read(true).write(true).create(true).truncate(false).open(path)?)
}

/// Forked children do not inherit such a lock, and it ends with its file or its process.
fn byte_lock(at: i64) -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: at, l_len: 1, l_pid: 0 }
}

/// Uses one of the starts that the last 24 hours allow.
fn spend(name: &str, max_starts: usize) -> Result<(), Refusal> {
    let (mut file, mut text) = (open(name)?, Vec::new());
    while fcntl(&file, FcntlArg::F_SETLKW(&byte_lock(0))) == Err(nix::Error::EINTR) {}
    file.read_to_end(&mut text)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    let text = String::from_utf8_lossy(&text);
    let recent: Vec<u64> =
        text.lines().flat_map(str::parse).filter(|&time| now.abs_diff(time) < DAY_SECONDS).collect();
    if recent.len() >= max_starts {
        return Err(Refusal::DailyQuota);
    }
    let text: String = recent.iter().chain([&now]).map(|time| format!("{time}\n")).collect();
    if text.len() as u64 > host::file_size_limit() {
        return Err(io::Error::from(nix::Error::EFBIG).into());
    }
    file.write_all_at(text.as_bytes(), 0)?;
    Ok(file.set_len(text.len() as u64)?)
}

fn check_load() -> Result<(), Refusal> {
    let disk = nix::sys::statvfs::statvfs(&calor_sdk::folder()?).map_err(io::Error::from)?;
    let memory = usage::system_memory()?;
    if (memory.available as f64) < MIN_FREE_SHARE * memory.total as f64 {
        Err(Refusal::MemoryPressure)
    } else if (disk.blocks_available() as f64) < MIN_FREE_SHARE * disk.blocks() as f64 {
        Err(Refusal::StoragePressure)
    } else if usage::system_cpu()? > MAX_CPU_SHARE {
        Err(Refusal::CpuOverloaded)
    } else {
        Ok(())
    }
}
