//! What `/proc` says about processes, by `proc(5)`. Paths and names there need not be UTF-8, and a
//! process may vanish at any moment, so each answer is optional.

mod thread;

pub use thread::{
    Schedstat, SignalSets, blocked_in, children, code_kb, last_on_cpu, process_and_parent, runnable_threads,
};

use calor_perf_event::{FileIdentity, Mapping, Task, parse_cpus};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::fs;

fn text(path: String) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

pub fn sysctl(name: &str) -> Option<i64> {
    text(format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}

pub fn status_field(tid: u32, field: &str) -> Option<String> {
    let status = text(format!("/proc/{tid}/status"))?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// The thread with this id.
pub fn task(tid: u32) -> Option<Task> {
    Some(Task { pid: status_field(tid, "Tgid")?.parse().ok()?, tid })
}

pub fn processes() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The first word of a process's command line. The kernel's own threads and zombies have none.
pub fn program(pid: u32) -> Option<String> {
    text(format!("/proc/{pid}/cmdline"))?.split('\0').next().filter(|word| !word.is_empty()).map(Into::into)
}

/// The user stack pointer and program counter of a thread, unless it is running.
pub fn blocked_at(Task { pid, tid }: Task) -> std::io::Result<Option<[u64; 2]>> {
    let line = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall"))?;
    let mut last = line
        .split_whitespace()
        .rev()
        .map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    Ok(last.next().zip(last.next()).map(|(pc, sp)| [sp, pc]))
}

/// How often a thread has left a CPU.
pub fn switches(tid: u32) -> Option<u64> {
    let status = text(format!("/proc/{tid}/status"))?;
    let counts = status
        .lines()
        .filter_map(|line| line.strip_prefix("non").unwrap_or(line).strip_prefix("voluntary_ctxt_switches:"));
    counts.map(|count| count.trim().parse::<u64>().ok()).sum()
}

pub fn threads(pid: u32) -> Vec<Task> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(Task { pid, tid: entry.file_name().to_str()?.parse().ok()? })).collect()
}

/// A thread's CPU time. For one that is on a CPU it may be a scheduler tick old.
pub fn cpu_time_ns(task: Task) -> Option<u64> {
    Some(Schedstat::of(task)?.cpu_ns)
}

/// Some fields of `stat`.
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: u32,
    /// Minor and major page faults.
    pub faults: [u64; 2],
    /// User and system time in clock ticks, with that of the children that were waited for.
    pub ticks: [u64; 2],
    pub threads: u64,
    pub cpu: u32,
    /// Whether it has forked, and not called `execve` since.
    pub is_fresh_fork: bool,
    pub virtual_bytes: u64,
    /// Where its code, its stack and its arguments begin. The first is 0 once it has given up its memory.
    pub image: [u64; 3],
    /// The signal that its parent gets when it ends. A thread other than the first has -1.
    pub exit_signal: i32,
}

impl Stat {
    pub fn of_thread(Task { pid, tid }: Task) -> Option<Self> {
        Self::parse(&text(format!("/proc/{pid}/task/{tid}/stat"))?)
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        Self::parse(&text(format!("/proc/{pid}/stat"))?)
    }

    /// Whether it waits for something other than a CPU or its tracer.
    pub fn is_blocked(&self) -> bool {
        matches!(self.state, 'S' | 'D' | 'T' | 'I')
    }

    /// Whether it is a zombie, or past that.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    fn parse(line: &str) -> Option<Self> {
        const PF_FORKNOEXEC: u64 = 0x40;
        let (name, rest) = line.split_once(" (")?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        // The manual counts from 1, and the state is its third.
        let number = |field: usize| fields.get(field - 3)?.trim().parse::<u64>().ok();
        Some(Self {
            name: name.into(),
            state: rest.chars().next()?,
            parent: number(4)? as u32,
            faults: [number(10)?, number(12)?],
            ticks: [number(14)? + number(16)?, number(15)? + number(17)?],
            threads: number(20)?,
            cpu: number(39)? as u32,
            is_fresh_fork: number(9)? & PF_FORKNOEXEC != 0,
            virtual_bytes: number(23)?,
            image: [number(26)?, number(28)?, number(48)?],
            exit_signal: fields.get(38 - 3)?.parse().ok()?,
        })
    }
}

/// A process whose first thread has ended is a zombie, though its other threads run on.
pub fn is_running(pid: u32) -> bool {
    Stat::of_process(pid).is_some_and(|stat| !stat.has_ended() || stat.threads > 1)
}

/// Whether a thread has ended or given up its memory, after which it has no owner.
pub fn is_ending(task: Task) -> bool {
    areas(task)
        .map_or_else(|cause| cause.kind() != std::io::ErrorKind::PermissionDenied, |areas| areas.is_empty())
}

/// A line of `maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub readable: bool,
    pub executable: bool,
    pub mapping: Mapping,
}

/// The address space of a thread, in ascending order.
pub fn areas(Task { pid, tid }: Task) -> std::io::Result<Vec<Area>> {
    Ok(fs::read(format!("/proc/{pid}/task/{tid}/maps"))?
        .split(|&byte| byte == b'\n')
        .filter_map(area)
        .collect())
}

/// The areas that the resolver needs: those with code, and the one that follows code if it is part of a file that
/// has no code mapped. That is all that tells of a binary whose text has been moved onto anonymous pages.
pub fn code_areas(areas: &[Area]) -> impl Iterator<Item = &Area> {
    let has_code =
        |file: &Area| areas.iter().any(|area| area.executable && area.mapping.path == file.mapping.path);
    let follows_moved_text = move |index: usize, area: &Area| {
        index > 0
            && areas[index - 1].executable
            && !area.mapping.is_anonymous()
            && !has_code(area)
            && (area.mapping.offset > 0 || index > 1 && areas[index - 2].mapping.path == area.mapping.path)
    };
    // The files come first, so that a copy of their text can be recognised.
    let files = areas.iter().enumerate().filter(move |&(index, area)| follows_moved_text(index, area));
    files.map(|(_, area)| area).chain(areas.iter().filter(|area| area.executable))
}

fn area(line: &[u8]) -> Option<Area> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let (permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?);
    let mapping = Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        path: fields.next().unwrap_or_default().trim_ascii_start().into(),
        identity: FileIdentity::Inode(inode.parse().ok()?, 0),
    };
    Some(Area { readable: permissions.contains('r'), executable: permissions.contains('x'), mapping })
}

/// The CPUs that are online, in ascending order.
///
/// In a container, lxcfs renumbers the kernel's list from 0, while perf events go by the true numbers. So the list
/// is completed with the CPUs that the scheduler lets this process have.
pub fn online_cpus() -> std::io::Result<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    let mut cpus =
        parse_cpus(&list).ok_or_else(|| std::io::Error::other("the list of online CPUs cannot be read"))?;
    cpus.extend(allowed_cpus().unwrap_or_default());
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

/// The CPUs of this thread's cpuset. Its affinity may be narrower than that of the program to be recorded, so it
/// asks for every CPU, reads what the kernel has granted, and puts its affinity back.
fn allowed_cpus() -> nix::Result<Vec<u32>> {
    let this_thread = Pid::from_raw(0);
    let own = sched_getaffinity(this_thread)?;
    let mut every = CpuSet::new();
    for cpu in 0..CpuSet::count() {
        every.set(cpu)?;
    }
    let granted = sched_setaffinity(this_thread, &every).and_then(|()| sched_getaffinity(this_thread));
    sched_setaffinity(this_thread, &own).ok();
    let granted = granted.unwrap_or(own);
    Ok((0..CpuSet::count()).filter(|&cpu| granted.is_set(cpu) == Ok(true)).map(|cpu| cpu as u32).collect())
}

/// Whether the kernel knows of no such thread. Unlike a look into `/proc`, this needs no right to the thread.
pub fn is_gone(tid: u32) -> bool {
    sched_getaffinity(Pid::from_raw(tid as i32)) == Err(nix::Error::ESRCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_its_bytes() {
        let area = area(b"55d0c0a00000-55d0c0a21000 r-xp 00002000 fe:00 1234     /opt/my app/\xff (deleted)")
            .unwrap();
        assert!(area.executable);
        assert_eq!((area.mapping.end - area.mapping.start, area.mapping.offset), (0x21000, 0x2000));
        assert_eq!(area.mapping.file_path(), b"/opt/my app/\xff");
    }

    #[test]
    fn a_name_may_look_like_the_fields_after_it() {
        let numbers: Vec<_> = (4..=52).map(|field| field.to_string()).collect();
        let stat = Stat::parse(&format!("7 (a) S (b) R {}\n", numbers.join(" "))).unwrap();
        assert_eq!(
            (&*stat.name, stat.state, stat.ticks, stat.threads, stat.cpu),
            ("a) S (b", 'R', [30, 32], 20, 39)
        );
    }
}
