//! The two ends of `calor record --heap`.
//!
//! The command runs with the library preloaded and [`VARIABLE`] set. Each of its processes then keeps a
//! ledger in the folder that the variable names, and `calor` reads and names them when it has ended.

use crate::hooks::{dispatch, heap, programs};
use crate::ledger::{Book, Converter, Ledger, PROFILER, Recorder, Settings};
use crate::profiler::Resource;
use crate::stack::Symbols;
use crate::{folder, sys};
use calor_binary::Locator;
use calor_profile::Profile;
use nix::time::ClockId;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::io;
use std::path::Path;
use std::sync::OnceLock;

/// Holds the interval in bytes or 0, a colon, and the folder.
pub const VARIABLE: &str = "CALOR_HEAP";

static ORDERS: OnceLock<(Option<usize>, Vec<u8>)> = OnceLock::new();

/// Starts recording as the value of [`VARIABLE`] says. The C library's constructors need not have run.
pub fn start(value: &[u8]) -> Option<()> {
    folder::trusts_environment().then_some(())?;
    let (interval, folder) = value.split_at(value.iter().position(|&byte| byte == b':')?);
    let interval = Some(str::from_utf8(interval).ok()?.parse().ok()?).filter(|&bytes| bytes > 0);
    ORDERS.set((interval, folder[1..].into())).ok()?;
    dispatch::install().ok()?;
    programs::install();
    PROFILER.start(*recorder()?)?;
    heap::start(interval);
    Some(())
}

/// The variable also tells a copy of this crate that is linked into the program.
pub(crate) fn is_recording() -> bool {
    ORDERS.get().is_some() || folder::setting(VARIABLE).is_some()
}

/// The folder of ledgers, if this process is recorded.
pub(crate) fn ledger_folder() -> Option<&'static [u8]> {
    ORDERS.get().map(|(_, folder)| &folder[..])
}

/// A recorder for this process, if it is to be recorded. Its file is named after the time and the process.
pub(crate) fn recorder() -> Option<Box<Recorder>> {
    let (interval, folder) = ORDERS.get()?;
    let name = format!("/{:020}-{}", sys::now(ClockId::CLOCK_MONOTONIC), std::process::id());
    let book = Book::in_file(CString::new([folder, name.as_bytes()].concat()).ok()?);
    let mut recorder =
        Recorder::new(Settings { interval: *interval, ..Settings::new(Resource::Heap) }, book)?;
    heap::note_allocator(&mut recorder);
    Some(Box::new(recorder))
}

/// A recording, as `calor` sees it.
pub struct Recording<'a> {
    folder: &'a Path,
    start_ns: u64,
}

impl<'a> Recording<'a> {
    /// One that starts now. The folder must be empty, and its path absolute.
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, start_ns: sys::now(ClockId::CLOCK_MONOTONIC) }
    }

    /// The value of [`VARIABLE`] for the command.
    pub fn value(&self, interval: Option<u64>) -> OsString {
        let mut value = OsString::from(format!("{}:", interval.unwrap_or(0)));
        value.push(self.folder);
        value
    }

    /// The profile of all its processes, or `None` if the library got into none.
    pub fn collect(&self, command: Vec<String>, locator: Locator) -> io::Result<Option<Profile>> {
        let mut converter = Converter::new(Resource::Heap, Symbols::new(locator), command, self.start_ns);
        let mut paths =
            self.folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort_unstable();
        // The latest first: an earlier ledger of a process is that of the program which it ran before.
        let (mut pids, mut unread) = (FxHashSet::default(), 0);
        // The processes that have a later file, and those whose next one is a ledger.
        let (mut went_on, mut recorded_next) = (FxHashSet::default(), FxHashSet::default());
        let mut missed = BTreeSet::new();
        for path in paths.iter().rev() {
            let Some(pid) = pid_in_name(path) else { continue };
            let has_gone_on = !went_on.insert(pid);
            if path.extension().is_some_and(|extension| extension == programs::MARK) {
                if !recorded_next.remove(&pid) {
                    missed.extend(marked_program(path));
                }
                continue;
            }
            recorded_next.insert(pid);
            let words = std::fs::read(path)
                .map(|bytes| bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect());
            match words.ok().and_then(|words: Vec<_>| Ledger::parse(&words)) {
                Some(ledger) => stacker::maybe_grow(sys::NAMING_STACK / 16, sys::NAMING_STACK, || {
                    pids.insert(ledger.pid);
                    converter.add(&ledger, has_gone_on);
                }),
                None => unread += 1,
            }
        }
        let account = &mut converter.profile.account;
        if !missed.is_empty() {
            account.note(missed_note(&missed));
        }
        if unread > 0 {
            account.note(format!(
                "{unread} of the processes found no room for their samples, or were killed at once."
            ));
        }
        if pids.len() > 1 {
            account.note(format!(
                "peak-bytes adds up the peaks of {} processes, each at its own time.",
                pids.len()
            ));
        }
        Ok((!pids.is_empty()).then(|| converter.finish()))
    }
}

fn pid_in_name(path: &Path) -> Option<u32> {
    path.file_stem()?.to_str()?.split_once('-')?.1.parse().ok()
}

fn marked_program(mark: &Path) -> Option<String> {
    Some(mark.read_link().ok()?.file_name()?.to_string_lossy().into_owned())
}

fn missed_note(programs: &BTreeSet<String>) -> String {
    const MOST_NAMES: usize = 5;
    let mut names = programs.iter().take(MOST_NAMES).map(String::as_str).collect::<Vec<_>>().join(", ");
    if programs.len() > MOST_NAMES {
        names += &format!(" and {} more", programs.len() - MOST_NAMES);
    }
    format!(
        "The allocations of {names} are missing. --heap cannot follow a program that gets a cleared environment, is \
         set-user-id, or is not linked dynamically with glibc."
    )
}
