//! This machine's processes, as the resolver sees them.

use crate::{Clock, proc};
use calor_binary::{Binary, Elf, Locator, own_vdso};
use calor_perf_event::{FileIdentity, Mapping, Task};
use calor_resolve::{Processes, RuntimeFlag};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::{ffi::OsStrExt, fs::FileExt, fs::MetadataExt};
use std::path::{Path, PathBuf};

/// The largest deleted file that is pieced together from a process's memory.
const MAX_IMAGE: u64 = 256 << 20;

/// The time that Calor goes by, whatever the clock of the samples.
pub(crate) fn now() -> u64 {
    Clock::MONOTONIC.now()
}

/// The CPU time of the calling thread.
pub(crate) fn own_cpu_ns() -> u64 {
    let time = nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

/// Reads as much as it can from the start, and returns how much that was.
pub(crate) fn read_memory(task: Task, address: u64, buffer: &mut [u8]) -> usize {
    let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
    process_vm_readv(Pid::from_raw(task.tid as i32), &mut [IoSliceMut::new(buffer)], &remote).unwrap_or(0)
}

/// Writes where the thread itself may, and nowhere else. Returns whether it wrote all.
pub(crate) fn write_memory(task: Task, address: u64, bytes: &[u8]) -> bool {
    let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
    process_vm_writev(Pid::from_raw(task.tid as i32), &[IoSlice::new(bytes)], &remote) == Ok(bytes.len())
}

/// The memory of one thread's process.
pub(crate) struct ThreadMemory(pub Task);

impl calor_resolve::LiveMemory for ThreadMemory {
    fn read(&self, address: calor_unwind::ProcessAddress, buffer: &mut [u8]) -> usize {
        read_memory(self.0, address.0, buffer)
    }

    fn read_regions(&self, regions: &mut [calor_resolve::MemoryRegion]) -> usize {
        let mut filled = 0;
        for batch in regions.chunks_mut(libc::UIO_MAXIOV as usize) {
            let remote: Vec<_> =
                batch.iter().map(|it| RemoteIoVec { base: it.start as usize, len: it.bytes.len() }).collect();
            let mut local: Vec<_> = batch.iter_mut().map(|it| IoSliceMut::new(&mut it.bytes)).collect();
            let mut bytes =
                process_vm_readv(Pid::from_raw(self.0.tid as i32), &mut local, &remote).unwrap_or(0);
            for range in remote {
                let Some(rest) = bytes.checked_sub(range.len) else { return filled };
                (bytes, filled) = (rest, filled + 1);
            }
        }
        filled
    }
}

pub(crate) struct LiveSystem {
    pub locator: Locator,
    /// Whether all the processes are the command that Calor has launched, and its descendants.
    pub is_launched: bool,
}

impl Processes for LiveSystem {
    fn read(&self, task: Task, address: u64, buffer: &mut [u8]) -> usize {
        read_memory(task, address, buffer)
    }

    fn read_regions(&self, task: Task, regions: &mut [calor_resolve::MemoryRegion]) -> usize {
        calor_resolve::LiveMemory::read_regions(&ThreadMemory(task), regions)
    }

    fn set_flag(&self, task: Task, flag: RuntimeFlag) {
        if self.is_launched
            && let Err(cause) = write_flag(task, flag)
        {
            log::info!(target: "Record", "a runtime's flag in process {} stays off: {cause}", task.pid);
        }
    }

    fn open(&self, task: Task, mapping: &Mapping) -> Result<Binary, calor_resolve::OpenError> {
        let path = Path::new(OsStr::from_bytes(mapping.file_path()));
        let complete = |elf, root: &Path| self.locator.complete(elf, path, root);
        let our_root = Path::new("/");
        if mapping.path == b"[vdso]" {
            return own_vdso()
                .filter(|_| mapping.start > u32::MAX.into())
                .map(|elf| complete(elf, our_root))
                .ok_or(calor_resolve::OpenError::Unreadable);
        }
        if let Some(elf) = open_if_mapped(path, task, mapping) {
            return Ok(complete(elf, our_root));
        }
        // The process has another root, or the file has been replaced or deleted.
        let process = PathBuf::from(format!("/proc/{}", task.tid));
        let root = process.join("root");
        let others = [
            root.join(path.strip_prefix("/").unwrap_or(path)),
            process.join(format!("map_files/{:x}-{:x}", mapping.start, mapping.end)),
            process.join("exe"),
        ];
        let found = others.iter().find_map(|other| open_if_mapped(other, task, mapping));
        found
            .or_else(|| loaded_image(task, mapping))
            .map(|elf| complete(elf, &root))
            .ok_or(calor_resolve::OpenError::Unreadable)
    }
}

/// The file stays with the address space that it was opened on, so no exec can come between the check and the write.
fn write_flag(task: Task, flag: RuntimeFlag) -> io::Result<()> {
    let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", task.pid))?;
    let mut pointer = [0; 8];
    memory.read_exact_at(&mut pointer, flag.pointed_at_from.0)?;
    if u64::from_le_bytes(pointer) != flag.address.0 {
        return Err(io::Error::other("it runs another program"));
    }
    memory.write_all_at(&[1], flag.address.0)
}

fn open_if_mapped(path: &Path, task: Task, mapping: &Mapping) -> Option<Elf> {
    let elf = Elf::open(path).ok()?;
    let is_same = match mapping.identity {
        FileIdentity::BuildId(ref id) => elf.build_id() == id,
        FileIdentity::Unknown => false,
        // Overlay file systems have more than one number for an inode. But a file that has replaced
        // another may have the same code and other names.
        FileIdentity::Inode(inode, _) => {
            path.metadata().ok()?.ino() == inode
                || mapping.file_path() == mapping.path && has_same_code(&elf, task, mapping)
        }
    };
    is_same.then_some(elf)
}

fn has_same_code(elf: &Elf, task: Task, mapping: &Mapping) -> bool {
    let in_file = elf.bytes().get(mapping.offset as usize..).unwrap_or_default();
    let mut in_memory =
        vec![0; in_file.len().min((mapping.end - mapping.start) as usize).min(MAX_IMAGE as usize)];
    !in_memory.is_empty()
        && read_memory(task, mapping.start, &mut in_memory) == in_memory.len()
        && in_file.starts_with(&in_memory)
}

/// What is left of a deleted library for a user who may not open `map_files`: its unwind tables and its
/// build id, but no symbols.
fn loaded_image(task: Task, mapping: &Mapping) -> Option<Elf> {
    let areas = proc::areas(task).ok()?;
    let code = areas.iter().find(|area| area.mapping.start == mapping.start)?;
    let mut image = Vec::new();
    // Backwards, so that where two parts share a page of the file, the one that was not relocated wins.
    for part in areas.iter().rev().map(|area| &area.mapping).filter(|part| part.path == code.mapping.path) {
        let end = part.offset.checked_add(part.end - part.start).filter(|&end| end <= MAX_IMAGE)? as usize;
        image.resize(image.len().max(end), 0);
        read_memory(task, part.start, &mut image[part.offset as usize..end]);
    }
    Elf::from_loaded_image(image).ok().filter(|_| code.mapping.file_path() == mapping.file_path())
}

/// Half of it goes to the stacks of threads. With less, an allocation may fail and abort the recording.
pub(crate) const MIN_ADDRESS_SPACE_MB: u64 = 800;

/// Makes do with a `ulimit -v`, or says that it is too low.
#[allow(unsafe_code)]
pub(crate) fn fit_address_space() -> Result<(), crate::Error> {
    let Some(bytes) = rustix::process::getrlimit(rustix::process::Resource::As).current else {
        return Ok(());
    };
    if bytes / 1_000_000 < MIN_ADDRESS_SPACE_MB {
        return Err(crate::Error::AddressSpace(bytes / 1_000_000));
    }
    // glibc would reserve 64 MB for each thread that allocates.
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a parameter of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    Ok(())
}
