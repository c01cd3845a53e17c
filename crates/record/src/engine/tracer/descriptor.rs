//! What can be learned from outside about a descriptor of a stopped thread.

use super::sys;
use calor_perf_event::Task;
use rustix::net::sockopt;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::termios::{self, LocalModes, SpecialCodeIndex};
use std::fs::{self, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

/// The major number of `/dev/zero` and `/dev/urandom`.
const MEMORY_DEVICES: u64 = 1;
/// `/dev/ptmx`.
const PSEUDOTERMINAL_MASTER: u64 = nix::sys::stat::makedev(5, 2);
/// Since Linux 5.11, a read of a terminal waits for no more bytes than this.
const TERMINAL_PIECE: u64 = 64;

pub(super) struct Descriptor {
    task: Task,
    number: i32,
    file: Metadata,
}

impl Descriptor {
    /// The one that an argument of a system call names.
    pub fn of(task: Task, argument: u64) -> Option<Self> {
        let number = argument as i32;
        Some(Self { task, number, file: fs::metadata(path(task, "fd", number)).ok()? })
    }

    /// Those for which `/proc` shows this name.
    pub fn all_linked_to(task: Task, name: &str) -> Vec<Self> {
        let entries = fs::read_dir(format!("/proc/{}/task/{}/fd", task.pid, task.tid));
        let entries = entries.into_iter().flatten().flatten();
        entries
            .filter(|entry| fs::read_link(entry.path()).is_ok_and(|link| link.as_os_str() == name))
            .filter_map(|entry| Self::of(task, entry.file_name().to_str()?.parse().ok()?))
            .collect()
    }

    pub fn number(&self) -> i32 {
        self.number
    }

    /// Whether its number still names the same file. Another thread may have closed it, and opened another.
    pub fn is_unchanged(&self) -> bool {
        let identity = |file: &Metadata| (file.dev(), file.ino());
        Self::of(self.task, self.number as u64).is_some_and(|it| identity(&it.file) == identity(&self.file))
    }

    /// Whether it is a TCP socket that has moved far fewer bytes than a call, and so is not the one that the call was made on.
    /// The kernel's TLS may still hold some of them.
    pub fn has_moved_fewer(&self, bytes: u64) -> bool {
        let is_tcp = self.kind().is_socket() && self.protocol().is_some_and(|name| name.starts_with(b"TCP"));
        is_tcp
            && self.copy_of_socket().and_then(|copy| sys::tcp_bytes(&copy)).is_some_and(|all| all < bytes / 2)
    }

    pub fn kind(&self) -> fs::FileType {
        self.file.file_type()
    }

    pub fn is_memory_device(&self) -> bool {
        self.kind().is_char_device() && nix::sys::stat::major(self.file.rdev()) == MEMORY_DEVICES
    }

    /// Its file in `fdinfo`.
    pub fn info(&self) -> String {
        fs::read_to_string(path(self.task, "fdinfo", self.number)).unwrap_or_default()
    }

    /// Whether a call with these `MSG_` flags waits for it.
    pub fn blocks(&self, flags: i32) -> bool {
        let info = self.info();
        let mode =
            info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        flags & libc::MSG_DONTWAIT == 0 && mode.is_some_and(|mode| mode & libc::O_NONBLOCK == 0)
    }

    pub fn is_stream_socket(&self) -> bool {
        if !self.kind().is_socket() {
            return false;
        }
        self.protocol()
            .is_some_and(|it| [&b"TCP"[..], b"MPTCP", b"UNIX-STREAM"].iter().any(|name| it.starts_with(name)))
    }

    /// A socket's `SO_RCVLOWAT`: how many bytes a read waits for.
    pub fn low_water_mark(&self) -> Option<u64> {
        sys::low_water_mark(&self.copy_of_socket()?)
    }

    /// Whether a socket is known to have no `SO_PEEK_OFF`, so that a second peek gives the same bytes.
    pub fn peeks_from_start(&self) -> bool {
        self.copy_of_socket().is_some_and(|copy| sys::peek_offset(&copy).is_none())
    }

    /// Whether it is a socket whose reads have come to urgent data, where each ends.
    pub fn is_at_mark(&self) -> bool {
        self.copy_of_socket().is_some_and(|copy| sys::is_at_mark(&copy))
    }

    /// Whether it is a socket whose next bytes may be of another sender, where a read with `SO_PASSCRED` ends.
    pub fn may_be_at_new_sender(&self) -> bool {
        self.copy_of_socket().is_some_and(|copy| sys::passes_credentials(&copy))
            && self.unread_bytes() > Some(0)
    }

    /// A socket's `SO_RCVTIMEO` or `SO_SNDTIMEO`, if that is set.
    pub fn timeout(&self, direction: sockopt::Timeout) -> Option<Duration> {
        sockopt::socket_timeout(self.copy_of_socket()?, direction).ok()?
    }

    pub fn is_unix_socket(&self) -> bool {
        self.protocol().is_some_and(|name| name.starts_with(b"UNIX"))
    }

    fn protocol(&self) -> Option<Vec<u8>> {
        sys::attribute(&path(self.task, "fd", self.number), c"system.sockprotoname")
    }

    fn copy_of_socket(&self) -> Option<OwnedFd> {
        // A socket takes on the network class of each process that gets a copy of it.
        if !self.kind().is_socket() || network_cgroups(&self.task.pid.to_string()) != network_cgroups("self")
        {
            return None;
        }
        self.copy()
    }

    /// The settings of a terminal whose reads do not go by lines.
    fn raw_terminal(&self) -> Option<termios::Termios> {
        // The master of a pseudoterminal shows the settings of its other end.
        if !self.kind().is_char_device() || self.file.rdev() == PSEUDOTERMINAL_MASTER {
            return None;
        }
        termios::tcgetattr(self.copy()?).ok().filter(|it| !it.local_modes.contains(LocalModes::ICANON))
    }

    /// How many bytes a read of such a terminal waits for.
    pub fn terminal_minimum(&self) -> Option<u64> {
        Some(TERMINAL_PIECE.min(self.raw_terminal()?.special_codes[SpecialCodeIndex::VMIN].into()))
    }

    /// How long a pause between two bytes ends that wait, if any does.
    pub fn terminal_pause(&self) -> Option<Duration> {
        let tenths = self.raw_terminal()?.special_codes[SpecialCodeIndex::VTIME];
        (tenths > 0).then(|| Duration::from_millis(100) * tenths.into())
    }

    /// How many bytes a pipe or a socket holds.
    pub fn unread_bytes(&self) -> Option<u64> {
        rustix::io::ioctl_fionread(self.copy()?).ok()
    }

    /// Linux 5.6 and later allow this.
    fn copy(&self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.task.pid as i32)?, PidfdFlags::empty()).ok()?;
        pidfd_getfd(process, self.number, PidfdGetfdFlags::empty()).ok()
    }
}

fn path(task: Task, folder: &str, number: i32) -> String {
    format!("/proc/{}/task/{}/{folder}/{number}", task.pid, task.tid)
}

fn network_cgroups(process: &str) -> Vec<String> {
    let all = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    all.lines().filter(|line| line.contains("net_cls") || line.contains("net_prio")).map(Into::into).collect()
}
