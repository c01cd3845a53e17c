//! A trace file. Each line is written at once, so a crash or an exit loses none.

use super::Threads;
use crate::{Error, folder, sys};
use calor_profile::printable;
use nix::time::ClockId;
use nix::unistd::{SysconfVar, sysconf};
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// The last line of a capture that ended early. There is always room for it.
const FULL: &str = "# the capture stopped at its size limit\n";

#[derive(Clone, Copy)]
pub(super) enum Event<'a> {
    Begin(&'a str),
    End,
    Start(&'a str, i32),
    Finish(&'a str, i32),
    Count(&'a str, i64),
}

enum State {
    Open,
    Full,
    Failed(io::Error),
}

pub(super) struct Capture {
    pub path: PathBuf,
    file: File,
    state: State,
    threads: Threads,
    tags: u64,
    pid: u32,
    limit: u64,
    len: u64,
    entries: u64,
    line: String,
}

/// It has the same length for any count, so it can be written again at the end.
fn header(entries: u64, limit: u64) -> String {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(1);
    let counts = format!("{entries}/{entries}   #P:{cpus}");
    let mut text = format!(
        "# tracer: nop\n#\n# entries-in-buffer/entries-written: {counts:<32}\n#\n\
         #           TASK-PID        TGID   CPU#  ||||  TIMESTAMP  FUNCTION\n\
         #              | |           |       |   ||||     |         |\n"
    );
    let fitting = text.rmatch_indices('\n').map(|(at, _)| at + 1).find(|&len| len as u64 <= limit);
    text.truncate(fitting.unwrap_or(0));
    text
}

/// A bar would end the field, so it becomes a full-width one, which Calor's reader turns back.
fn field(name: &str) -> String {
    printable(name).replace('|', "\u{ff5c}")
}

impl Capture {
    pub fn create(
        folder: &Path,
        prefix: &str,
        threads: Threads,
        tags: u64,
        limit: u64,
    ) -> Result<Self, Error> {
        let joint = if prefix.is_empty() { "" } else { "_" };
        let stem = format!("{prefix}{joint}{}_{}", folder::program_name(), folder::timestamp());
        let ((file, path), limit) =
            (folder::create(folder, &stem, "trace")?, limit.min(sys::file_size_limit()));
        let header = header(0, limit);
        file.write_all_at(header.as_bytes(), 0)?;
        let (pid, len) = (std::process::id(), header.len() as u64);
        Ok(Self {
            path,
            file,
            state: State::Open,
            threads,
            tags,
            pid,
            limit,
            len,
            entries: 0,
            line: String::new(),
        })
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    pub fn is_full(&self) -> bool {
        matches!(self.state, State::Full)
    }

    pub fn write(&mut self, event: Event<'_>, tags: u64) {
        let (pid, tid) = (self.pid, sys::thread_id());
        if !self.is_open() || self.tags & tags == 0 || self.threads == Threads::Main && tid != pid {
            return;
        }
        let name = sys::thread_name();
        let name = sys::unpadded(&name);
        let name = printable(&name);
        let name = name.char_indices().nth_back(13).map_or(&*name, |(at, _)| &name[at..]);
        let (cpu, time) = (nix::sched::sched_getcpu().unwrap_or(0), sys::now(ClockId::CLOCK_BOOTTIME) / 1000);
        let (seconds, micros, line) = (time / 1_000_000, time % 1_000_000, &mut self.line);
        line.clear();
        write!(
            line,
            "  {name:>14}-{tid:<7} ({pid:>7}) [{cpu:03}] .... {seconds}.{micros:06}: tracing_mark_write: "
        )
        .ok();
        match event {
            Event::Begin(name) => write!(line, "B|{pid}|H:{}|I", field(name)),
            Event::End => write!(line, "E|{pid}|I"),
            Event::Start(name, task) => write!(line, "S|{pid}|H:{}|{task}|I", field(name)),
            Event::Finish(name, task) => write!(line, "F|{pid}|H:{}|{task}|I", field(name)),
            Event::Count(name, value) => write!(line, "C|{pid}|H:{}|{value}|I", field(name)),
        }
        .ok();
        for bit in (0..64).filter(|bit| tags >> bit & 1 == 1) {
            write!(line, "{bit:02}").ok();
        }
        line.push('\n');

        if self.len + (line.len() + FULL.len()) as u64 > self.limit {
            let last = if self.len + FULL.len() as u64 <= self.limit { FULL } else { "" };
            self.state = self.close(last).map_or_else(State::Failed, |()| State::Full);
        } else if let Err(cause) = self.file.write_all_at(line.as_bytes(), self.len) {
            self.state = State::Failed(cause);
        } else {
            self.len += line.len() as u64;
            self.entries += 1;
        }
    }

    fn close(&self, last_line: &str) -> io::Result<()> {
        self.file.write_all_at(last_line.as_bytes(), self.len)?;
        self.file.write_all_at(header(self.entries, self.limit).as_bytes(), 0)
    }

    pub fn finish(self) -> Result<PathBuf, Error> {
        match self.state {
            State::Open => self.close("")?,
            State::Full => {}
            State::Failed(cause) => return Err(cause.into()),
        }
        Ok(self.path)
    }
}
