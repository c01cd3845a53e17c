//! The text of a crash report. It is written twice: first with nothing that could fail, then with names.

use super::{Kind, arena, current};
use crate::script::Scripts;
use crate::stack::{Frame, Identity, Loaded, Name, Start, Symbols, Walker};
use crate::sys::{self, OwnMemory};
use calor_unwind::Memory;
use nix::sys::signal::Signal;
use rustix::fs::{Mode, OFlags, SeekFrom};
use std::ffi::CStr;
use std::fmt::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

/// Enough to see the cycle of an endless recursion, and what led to most.
const MAX_FRAMES: usize = 1024;

pub(super) struct Crash {
    pub signal: Signal,
    pub code: i32,
    pub address: u64,
    pub context: u64,
    pub pid: u32,
    pub tid: u32,
    pub time_ms: u64,
}

/// Writes without a buffer, so whatever was reached is on the disk.
struct Out<'a>(BorrowedFd<'a>);

impl Write for Out<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            rest = &rest[rustix::io::write(self.0, rest).map_err(|_| fmt::Error)?..];
        }
        Ok(())
    }
}

/// Bytes of the host's as one line of plain text.
struct Text<'a>(&'a [u8]);

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            for part in chunk.valid().split_inclusive(char::is_control) {
                let plain = part.trim_end_matches(char::is_control);
                write!(out, "{plain}{}", part[plain.len()..].escape_default())?;
            }
            write!(out, "{}", chunk.invalid().escape_ascii())
        })
    }
}

/// `may_allocate` says that this is a copy of the process, whose imports may be changed.
pub(super) fn write(
    crash: &Crash,
    path: Option<&CStr>,
    walker: &mut Walker,
    may_allocate: bool,
) -> Option<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = path.and_then(|path| rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR).ok());
    let standard_error = std::io::stderr();
    let mut out = Out(file.as_ref().map_or(standard_error.as_fd(), AsFd::as_fd));
    heading(&mut out, crash).and_then(|()| object(&mut out)).ok()?;
    out.write_str("Backtrace:\n").ok()?;
    let start = file.as_ref().and_then(|file| rustix::fs::tell(file).ok());
    walker.walk(Start::Interrupted(crash.context), MAX_FRAMES);
    crate::context::append_current(walker, crate::context::Depths::ALL);
    frames(&mut out, walker, bare).ok()?;

    may_allocate.then(arena::take_over)??;
    let (mut symbols, mut scripts, mut named) = (Symbols::in_host(), Scripts::of(crash.pid), String::new());
    frames(&mut named, walker, |out, frame| match Loaded::at(frame.address) {
        Some(loaded) => {
            write!(out, "{}", symbols.file(&Identity::of(&loaded)).name(frame.address - loaded.image.bias))
        }
        None => match scripts.at(frame.address) {
            Some(script) => write!(out, "{script}"),
            None => write!(out, "{}", Name { relative_pc: frame.address, ..Name::default() }),
        },
    })
    .ok()?;
    match start {
        Some(start) => {
            _ = rustix::fs::seek(out.0, SeekFrom::Start(start))
                .and_then(|_| rustix::fs::ftruncate(out.0, start))
        }
        None => out.write_str("With names:\n").ok()?,
    }
    out.write_str(&named).ok()
}

fn heading(out: &mut impl Write, crash: &Crash) -> fmt::Result {
    let (mut room, name) = ([0; 4096], sys::thread_name());
    let program = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self/exe", &mut room[..]).unwrap_or(0);
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    let time = jiff::Timestamp::from_millisecond(crash.time_ms as i64).unwrap_or_default();
    writeln!(out, "Program: {}\nTime: {time}", Text(&room[..program]))?;
    writeln!(out, "Pid: {}\nTid: {}, ThreadName: {}", crash.pid, crash.tid, Text(name))?;
    write!(out, "Signal: {}, code {}", crash.signal, crash.code)?;
    // A signal that was sent has its sender in that place.
    if crash.code > 0 { writeln!(out, ", address {:#018x}", crash.address) } else { writeln!(out) }
}

fn object(out: &mut impl Write) -> fmt::Result {
    let Some((kind, address)) = current() else { return Ok(()) };
    let mut memory = OwnMemory::default();
    if kind == Kind::Text {
        let is_text = |&at: &u64| memory.read(at, 1).is_some_and(|byte| byte != [0]);
        let len = (address..).take(kind.len()).take_while(is_text).count();
        return writeln!(
            out,
            "LastFatalMessage: {}",
            Text(memory.read(address, len).unwrap_or(b"(unreadable)"))
        );
    }
    writeln!(out, "ExtraCrashInfo(Memory start address {address:016x}):")?;
    for offset in (0..kind.len() as u64).step_by(32) {
        write!(out, "+{offset:#05x}:")?;
        for at in (address + offset..).step_by(8).take(4) {
            match memory.word(at) {
                Some(word) => write!(out, " {word:016x}")?,
                None => out.write_str(" ????????????????")?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn frames<W: Write>(
    out: &mut W,
    walker: &Walker,
    mut code: impl FnMut(&mut W, Frame) -> fmt::Result,
) -> fmt::Result {
    walker.frames().enumerate().try_for_each(|(level, frame)| {
        write!(out, "#{level:02} ")?;
        match frame {
            Frame::CUT => out.write_str(calor_profile::CUT),
            Frame::ASYNC => out.write_str(crate::ledger::ASYNC),
            _ => code(out, frame),
        }?;
        writeln!(out)
    })
}

/// A frame by its file and its build id, which is enough to name it by hand.
fn bare(out: &mut Out<'_>, frame: Frame) -> fmt::Result {
    let Some(loaded) = Loaded::at(frame.address) else {
        return write!(out, "pc {:016x} [Unknown]", frame.address);
    };
    write!(out, "pc {:016x} {}(", frame.address - loaded.image.bias, Text(loaded.path(&mut [0; 4096])))?;
    loaded.image.build_id().iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
    out.write_str(")")
}
