//! What the reader of a memory profile should know.

use calor_heap_agent::sampling::accurate_from;
use calor_profile::Warning;
use std::fmt;

const MAX_NAMES: usize = 5;

pub(super) enum HeapWarning {
    /// The agent has stopped sampling in a process, since that has restricted its own system calls.
    Confined {
        process: String,
        has_faults: bool,
    },
    /// The agent did not get into these programs.
    Unfollowed {
        names: Vec<String>,
        has_faults: bool,
    },
    /// Most of a process's memory came from no function that is hooked.
    Unhooked {
        process: String,
        bytes: u64,
        has_faults: bool,
    },
    /// Not every allocation was kept. This is the longest interval.
    Sampled {
        interval: u64,
    },
    /// The peaks are those of this many processes.
    SeveralPeaks(usize),
    EndedBySignal,
    /// Entries found no room in an agent's ring.
    LostEntries,
}

impl Warning for HeapWarning {}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", (bytes as f64 / 1e5).ceil() / 10.0)
}

impl fmt::Display for HeapWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let where_it_is = |has_faults| {
            if has_faults {
                "resident-bytes shows which code touched that memory."
            } else {
                "With perf events, resident-bytes would show which code touched that memory."
            }
        };
        match self {
            Self::Unfollowed { names, has_faults } => {
                write!(out, "The allocations of {}", names[..names.len().min(MAX_NAMES)].join(", "))?;
                if names.len() > MAX_NAMES {
                    write!(out, " and {} more", names.len() - MAX_NAMES)?;
                }
                write!(
                    out,
                    " are missing: Calor cannot hook a program that is static, set-user-id or another user's, or that \
                     runs under a seccomp filter, `ulimit -v` or `ulimit -d`. {}",
                    where_it_is(*has_faults)
                )
            }
            Self::Confined { process, has_faults } => write!(
                out,
                "{process} has set a seccomp filter, so its later allocations are missing, and those of the programs \
                 that it ran: the filter might have killed them for Calor's system calls. {}",
                where_it_is(*has_faults)
            ),
            Self::Unhooked { process, bytes, has_faults } => write!(
                out,
                "{process} held {} that came from no allocator that can be hooked. {}",
                megabytes(*bytes),
                where_it_is(*has_faults)
            ),
            Self::Sampled { interval } => write!(
                out,
                "Allocations were sampled. A figure of {} or more is within 10% of the truth, 19 times out of 20.",
                megabytes(accurate_from(*interval))
            ),
            Self::SeveralPeaks(count) => {
                write!(out, "The peak is the sum of the peaks of {count} programs, each at its own time.")
            }
            Self::EndedBySignal => {
                out.write_str("The command was ended by a signal, so leaked-bytes is all that it held at that moment.")
            }
            Self::LostEntries => out.write_str(
                "Calor fell behind, and missed allocations or frees. Totals may be too low, and leaks too high.",
            ),
        }
    }
}
