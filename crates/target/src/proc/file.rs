//! Reading the files of `/proc`.

use calor_perf_event::Task;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

/// The path of one of a thread's files.
pub(super) fn thread_path(Task { pid, tid }: Task, name: &str) -> String {
    format!("/proc/{pid}/task/{tid}/{name}")
}

pub(super) fn text(path: String) -> Option<String> {
    Some(String::from_utf8_lossy(&bytes(path).ok()?).into_owned())
}

/// These files show no size, so `fs::read` would take many small steps.
pub(super) fn bytes(path: String) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8 << 10);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file of `/proc` that stays open. Reading it again then takes one system call, and no lookup of its path.
#[derive(Debug)]
pub struct ProcFile(File);

impl ProcFile {
    /// Opens the file, if it exists.
    pub fn open(path: &str) -> Option<Self> {
        File::open(path).ok().map(Self)
    }

    /// Gives `parse` the first kilobyte of the file as it is now.
    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut bytes = [0; 1024];
        let len = self.0.read_at(&mut bytes, 0).ok()?;
        parse(&String::from_utf8_lossy(&bytes[..len]))
    }
}
