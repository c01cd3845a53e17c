//! The text of a crash report. It is written twice: first with nothing that could fail, then with names.

use super::{Kind, arena, current};
use crate::script::Scripts;
use crate::stack::{FileIdentity, Frame, Loaded, Name, Start, Symbols, Walker};
use crate::sys::{self, OwnMemory, RawFile};
use calor_profile::Synthetic;
use calor_unwind::Memory;
use nix::sys::signal::Signal;
use std::ffi::CStr;
use std::fmt::{self, Write};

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

/// Bytes of the host's as one line of plain text.
struct Text<'a>(&'a [u8]);

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for part in chunk.valid().split_inclusive(char::is_control) {
                let plain = part.trim_end_matches(char::is_control);
                write!(out, "{plain}{}", part[plain.len()..].escape_default())?;
            }
            write!(out, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// `may_allocate` says that this is a copy of the process, whose imports may be changed.
pub(super) fn write(
    crash: &Crash,
    path: Option<&CStr>,
    walker: &mut Walker,
    may_allocate: bool,
) -> Option<()> {
    let file = path.and_then(RawFile::create);
    let has_file = file.is_some();
    let mut out = file.unwrap_or(RawFile::STANDARD_ERROR);
    heading(&mut out, crash).and_then(|()| object(&mut out)).ok()?;
    out.write_str("Backtrace:\n").ok()?;
    let start = out.position().filter(|_| has_file);
    walker.walk(Start::Interrupted(crash.context), MAX_FRAMES);
    crate::context::append_current(walker, crate::context::Depths::ALL);
    frames(&mut out, walker, bare).ok()?;

    if !may_allocate {
        return None;
    }
    arena::take_over()?;
    let (mut symbols, mut scripts, mut named) = (Symbols::new(), Scripts::of(crash.pid), String::new());
    frames(&mut named, walker, |out, address| match Loaded::at(address) {
        Some(loaded) => {
            write!(out, "{}", symbols.file(&FileIdentity::of(&loaded)).name(address - loaded.image.bias()))
        }
        None => match scripts.at(address) {
            Some(script) => write!(out, "{script}"),
            None => write!(out, "{}", Name { relative_pc: address, ..Name::default() }),
        },
    })
    .ok()?;
    match start {
        Some(start) => out.rewind_to(start),
        None => out.write_str("With names:\n").ok()?,
    }
    out.write_str(&named).ok()
}

fn heading(out: &mut impl Write, crash: &Crash) -> fmt::Result {
    let (mut room, name) = ([0; 4096], sys::thread_name());
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    let time = jiff::Timestamp::from_millisecond(crash.time_ms as i64).unwrap_or_default();
    writeln!(out, "Program: {}\nTime: {time}", Text(sys::program_path(&mut room)))?;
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

/// Writes the last walk. `code` writes the frame at an address.
fn frames<W: Write>(
    out: &mut W,
    walker: &Walker,
    mut code: impl FnMut(&mut W, u64) -> fmt::Result,
) -> fmt::Result {
    for (level, &frame) in walker.frames().iter().enumerate() {
        write!(out, "#{level:02} ")?;
        match frame {
            Frame::Code { address, .. } => code(out, address)?,
            Frame::Cut => out.write_str(Synthetic::Cut.label())?,
            Frame::Async => out.write_str(Synthetic::Async.label())?,
        }
        writeln!(out)?;
    }
    Ok(())
}

/// A frame by its file and its build id, which is enough to name it by hand.
fn bare(out: &mut RawFile, address: u64) -> fmt::Result {
    let Some(loaded) = Loaded::at(address) else {
        return write!(out, "pc {:016x} [Unknown]", address);
    };
    write!(out, "pc {:016x} {}(", address - loaded.image.bias(), Text(loaded.path(&mut [0; 4096])))?;
    for byte in loaded.build_id() {
        write!(out, "{byte:02x}")?;
    }
    out.write_str(")")
}
