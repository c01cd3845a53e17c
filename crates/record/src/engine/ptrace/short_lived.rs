//! Decides what to trace between stops, so that threads and processes that live between two looks are seen.
//!
//! A traced thread that ends stays in `/proc`, with its name and its CPU time, until its tracer has read them. Being
//! traced has its risks, so it lasts only while the program is seen to have short-lived threads or processes:
//!
//! | It has | Then |
//! |---|---|
//! | Short-lived threads | The threads of that process are held, and the kernel reports each new one. |
//! | Short-lived processes | New processes are looked for more often, and held while they are young, if that is harmless. |

use calor_binary::Elf;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const MS: u64 = 1_000_000;
/// A thread or process that ends with less CPU time than this would lose much of it between two looks.
pub(super) const SHORT_LIFE_NS: u64 = 10 * MS;
/// A process that has lived for this long is not young, however little it has run.
pub(super) const YOUTH_NS: u64 = 500 * MS;
/// So many short lives, each within `LINGER_NS` of the last, are a habit of the program.
const MIN_SHORT_LIVES: u32 = 3;
const LINGER_NS: u64 = 1000 * MS;
/// The time of threads that were never seen counts as one short life for each of these.
const UNSEEN_LIFE_NS: u64 = MS / 2;
const MAX_KNOWN_PROGRAMS: usize = 4096;

/// Counts the short lives that have ended lately.
#[derive(Clone, Copy, Default)]
pub(super) struct Churn {
    lives: u32,
    last_end: u64,
}

impl Churn {
    pub fn add_life(&mut self, time: u64) {
        let earlier = if time > self.last_end + LINGER_NS { 0 } else { self.lives };
        *self = Self { lives: earlier.saturating_add(1), last_end: time };
    }

    pub fn add_unseen(&mut self, cpu_ns: u64, time: u64) {
        for _ in 0..(cpu_ns / UNSEEN_LIFE_NS).min(MIN_SHORT_LIVES.into()) {
            self.add_life(time);
        }
    }

    pub fn is_high(&self, time: u64) -> bool {
        self.lives >= MIN_SHORT_LIVES && time <= self.last_end + LINGER_NS
    }
}

/// Remembers, by device and inode, which programs may be traced while they are young.
#[derive(Default)]
pub(super) struct HarmlessPrograms(HashMap<(u64, u64), bool>);

impl HarmlessPrograms {
    /// Whether the program that a process runs now is one of them.
    pub fn contains(&mut self, pid: u32) -> bool {
        let path = format!("/proc/{pid}/exe");
        let Ok(file) = std::fs::metadata(&path) else { return false };
        let key = (file.dev(), file.ino());
        if let Some(&known) = self.0.get(&key) {
            return known;
        }
        let Ok(elf) = Elf::open(Path::new(&path)) else { return false };
        // It may have become another program meanwhile.
        if !std::fs::metadata(&path).is_ok_and(|again| (again.dev(), again.ino()) == key) {
            return false;
        }
        let is_harmless = dynamic_strings(elf.bytes()).is_some_and(are_harmless);
        if self.0.len() < MAX_KNOWN_PROGRAMS {
            self.0.insert(key, is_harmless);
        }
        is_harmless
    }
}

fn dynamic_strings(file: &[u8]) -> Option<&[u8]> {
    ElfFile64::<Endianness>::parse(file).ok()?.section_by_name(".dynstr")?.data().ok()
}

/// A program must not be held if it may ask to be traced, trace itself as a sanitizer does, or become a program with
/// privileges. Only a program that makes its calls through a shared libc shows that by the names that it imports.
fn are_harmless(dynamic_strings: &[u8]) -> bool {
    let has = |part: &str| memchr::memmem::find(dynamic_strings, part.as_bytes()).is_some();
    has("libc.") && !["ptrace", "san.so", "san_init", "execv", "execl"].into_iter().any(has)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_short_lives_in_a_row_are_a_habit_for_a_second() {
        let mut churn = Churn::default();
        for ms in [2000, 4000, 4100] {
            churn.add_life(ms * MS);
            assert!(!churn.is_high(ms * MS));
        }
        churn.add_life(4200 * MS);
        assert!(churn.is_high(5100 * MS) && !churn.is_high(5300 * MS));
    }

    #[test]
    fn a_program_that_may_exec_or_trace_or_is_static_is_not_harmless() {
        assert!(are_harmless(b"\0read\0regexec\0libc.so.6\0"));
        for strings in
            [&b"\0execvp\0libc.so.6\0"[..], b"\0ptrace\0libc.so.6\0", b"\0libasan.so.8\0libc.so.6\0", b"\0"]
        {
            assert!(!are_harmless(strings));
        }
    }
}
