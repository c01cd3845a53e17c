//! HiDebug's limits on how often, how widely and under what load a program may profile itself.

use crate::{Error, folder, usage};
use nix::fcntl::{FcntlArg, fcntl};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

const DAY: u64 = 24 * 3600;
const MOST_PROCESSES: i64 = 4;
const MOST_CPU: f64 = 0.70;
const LEAST_FREE: f64 = 0.15;

pub(crate) fn are_lifted() -> bool {
    folder::setting("CALOR_NO_QUOTAS").is_some_and(|value| value != "0")
}

fn open(name: &str) -> Result<File, Error> {
    let path = folder::subfolder("quotas")?.join(name);
    Ok(File::options().read(true).write(true).create(true).truncate(false).open(path)?)
}

/// A lock on one byte. Forked children do not inherit it, and it ends with its file or its process.
fn byte(at: i64) -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: at, l_len: 1, l_pid: 0 }
}

/// Uses one of the `most` starts that the last 24 hours allow.
pub(crate) fn spend(name: &str, most: usize) -> Result<(), Error> {
    if are_lifted() {
        return Ok(());
    }
    let (mut file, mut text) = (open(name)?, Vec::new());
    while fcntl(&file, FcntlArg::F_SETLKW(&byte(0))) == Err(nix::Error::EINTR) {}
    file.read_to_end(&mut text)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    let text = String::from_utf8_lossy(&text);
    let recent: Vec<u64> =
        text.lines().flat_map(str::parse).filter(|&time| now.abs_diff(time) < DAY).collect();
    if recent.len() >= most {
        return Err(Error::DailyQuota);
    }
    let text: String = recent.iter().chain([&now]).map(|time| format!("{time}\n")).collect();
    if text.len() as u64 > crate::sys::file_size_limit() {
        return Err(nix::Error::EFBIG.into());
    }
    file.write_all_at(text.as_bytes(), 0)?;
    Ok(file.set_len(text.len() as u64)?)
}

/// Takes one of the program's places among the processes that are being profiled, until the file is closed.
pub(crate) fn take_place() -> Result<Option<File>, Error> {
    if are_lifted() {
        return Ok(None);
    }
    let file = open(&format!("running-{}", folder::program_name()))?;
    let is_ours = (0..MOST_PROCESSES).any(|place| fcntl(&file, FcntlArg::F_SETLK(&byte(place))).is_ok());
    is_ours.then_some(Some(file)).ok_or(Error::TooManyProcesses)
}

pub(crate) fn check_load() -> Result<(), Error> {
    let folder = folder::folder()?;
    if are_lifted() {
        return Ok(());
    }
    let (memory, disk) = (usage::system_memory()?, nix::sys::statvfs::statvfs(&folder)?);
    if (memory.available as f64) < LEAST_FREE * memory.total as f64 {
        Err(Error::MemoryPressure)
    } else if (disk.blocks_available() as f64) < LEAST_FREE * disk.blocks() as f64 {
        Err(Error::StoragePressure)
    } else if usage::system_cpu()? > MOST_CPU {
        Err(Error::CpuOverloaded)
    } else {
        Ok(())
    }
}
