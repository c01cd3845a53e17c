//! Gathers, over a whole profile, what its notes are to say. Each is said once, at its end.

use super::process::{Coverage, Process};
use super::warning::HeapWarning;
use calor_profile::Run;

/// A status above this is that of a command which a signal has ended.
const LAST_PLAIN_STATUS: i32 = 128;

#[derive(Default)]
pub(super) struct Summary {
    /// The longest interval that an allocation was sampled with.
    pub longest_interval: u64,
    /// The name of the first process that has given itself a seccomp filter.
    pub first_confined: Option<String>,
    /// The programs that have ended, and had any memory.
    ended_programs: usize,
    /// The most bytes that no hook explains in any process, and its name.
    most_unhooked: (u64, String),
}

impl Summary {
    /// Takes in a process whose report has just been made.
    pub fn add(&mut self, process: &Process, has_ended: bool) {
        let has_memory = process.blocks.peak_bytes() > 0 || process.resident.estimate().resident > 0;
        self.ended_programs += usize::from(has_ended && has_memory);
        let unhooked = process.unhooked_bytes();
        if process.has_agent && unhooked > self.most_unhooked.0 {
            self.most_unhooked = (unhooked, process.name.clone());
        }
    }

    pub fn warnings(
        &self,
        run: &Run,
        coverage: Coverage,
        running: usize,
        unfollowed: Vec<String>,
    ) -> Vec<HeapWarning> {
        let (mut warnings, has_faults) = (Vec::new(), coverage.has_faults);
        if let (bytes @ 1.., process) = self.most_unhooked.clone() {
            warnings.push(HeapWarning::Unhooked { process, bytes, has_faults });
        }
        if let Some(process) = self.first_confined.clone() {
            warnings.push(HeapWarning::Confined { process, has_faults });
        }
        if !unfollowed.is_empty() {
            warnings.push(HeapWarning::Unfollowed { names: unfollowed, has_faults });
        }
        if coverage.has_hooks && run.exit_status.is_some_and(|status| status > LAST_PLAIN_STATUS) {
            warnings.push(HeapWarning::EndedBySignal);
        }
        // These two change as a recording goes on, and a window that is saved twice would have both wordings.
        if run.finished {
            if self.ended_programs + running > 1 {
                warnings.push(HeapWarning::SeveralPeaks(self.ended_programs + running));
            }
            if self.longest_interval > 1 {
                warnings.push(HeapWarning::Sampled { interval: self.longest_interval });
            }
        }
        warnings
    }
}
