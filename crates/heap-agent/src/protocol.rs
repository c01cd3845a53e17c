//! How the recorder sets up the agent, and how the agent gets in touch.
//!
//! The recorder listens on a Unix socket, whose path is in the [`Settings`]. Each [`Message`] has a connection of its
//! own, so the agent keeps no descriptor open, and the kernel tells the recorder which process has sent it.

use core::ffi::CStr;
use core::fmt;

/// The environment variable that holds the [`Settings`].
pub const VARIABLE: &str = "CALOR_HEAP";

/// A function that the agent exports for the sdk: `fn() -> bool`. It says whether the process is being recorded.
pub const IS_RECORDING: &CStr = c"calor_heap_is_recording";
/// Another: `fn(words: *const u64, len: usize)`. The calling thread's allocations are then shown under the stacks of an
/// async context, the latest first. Each stack is its addresses from the leaf, and then one of the two words below.
pub const SET_CONTEXT: &CStr = c"calor_heap_set_context";
/// Ends a stack that has reached its root.
pub const CONTEXT_ROOT: u64 = 0;
/// Ends a stack that is cut.
pub const CONTEXT_CUT: u64 = 1;

/// What the agent is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings<'a> {
    /// Whether to take its variables out of the environment again. It is the first character of the value.
    pub is_hidden: bool,
    /// Whether to tell of mapped code, thread names and started programs, because perf events do not.
    pub describes_process: bool,
    /// The `CLOCK_*` that entries are timed by.
    pub clock: u32,
    /// The bytes between samples, if that is fixed.
    pub interval: Option<usize>,
    /// The recorder's own [`confinement`]. A program that has more may be killed for the agent's system calls.
    pub confinement: u32,
    /// The path of the recorder's socket.
    pub socket: &'a str,
}

impl<'a> Settings<'a> {
    /// Reads what `Display` writes.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.splitn(6, ':');
        Some(Self {
            is_hidden: fields.next()? == "1",
            describes_process: fields.next()? == "1",
            clock: fields.next()?.parse().ok()?,
            interval: Some(fields.next()?.parse().ok()?).filter(|&bytes| bytes > 0),
            confinement: fields.next()?.parse().ok()?,
            socket: fields.next()?,
        })
    }
}

impl fmt::Display for Settings<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (is_hidden, describes_process) = (u8::from(self.is_hidden), u8::from(self.describes_process));
        let (clock, interval, socket) = (self.clock, self.interval.unwrap_or(0), self.socket);
        write!(out, "{is_hidden}:{describes_process}:{clock}:{interval}:{}:{socket}", self.confinement)
    }
}

/// A number that grows with each seccomp filter of the process whose `/proc/PID/status` this is. Before Linux 5.9 it
/// shows only the first.
pub fn confinement(status: &[u8]) -> u32 {
    let value = |line: &[u8]| {
        let text = line.strip_prefix(b"Seccomp:").or(line.strip_prefix(b"Seccomp_filters:"))?;
        str::from_utf8(text).ok()?.trim().parse::<u32>().ok()
    };
    status.split(|&byte| byte == b'\n').filter_map(value).sum()
}

/// What has happened to the sender of a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageSubject {
    /// The agent has started in a new program. The descriptor of its [ring](crate::ring) comes with the message.
    Started = 1,
    /// The same, in a forked child.
    Forked = 2,
    /// It is about to run the named program.
    Exec = 3,
    /// It has failed to run the program that it announced.
    ExecFailed = 4,
    /// It has started the named program as the process `pid`.
    Spawned = 5,
    /// It is about to give itself a seccomp filter, after which the agent takes no samples.
    Confined = 6,
}

/// What the agent sends to the recorder when a process starts, forks or runs a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// What has happened to the sender.
    pub subject: MessageSubject,
    /// The sender or its new child, as the sender's namespace numbers them.
    pub pid: u32,
    /// When it happened, in nanoseconds of [`Settings::clock`].
    pub time: u64,
    /// The name of the program as the kernel keeps it, padded with zeros.
    pub name: [u8; 16],
}

impl Message {
    /// Its length on the socket.
    pub const LEN: usize = 32;

    /// The bytes to send.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[0] = self.subject as u8;
        bytes[4..8].copy_from_slice(&self.pid.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.time.to_le_bytes());
        bytes[16..].copy_from_slice(&self.name);
        bytes
    }

    /// `None` if the bytes are no message.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        use MessageSubject::*;
        let &code = bytes.first()?;
        Some(Self {
            subject: [Started, Forked, Exec, ExecFailed, Spawned, Confined]
                .into_iter()
                .find(|&it| it as u8 == code)?,
            pid: u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?),
            time: u64::from_le_bytes(*bytes.get(8..)?.first_chunk()?),
            name: *bytes.get(16..)?.first_chunk()?,
        })
    }
}
