//! The counts of what an engine has missed.

use super::warning::EngineWarning;
use calor_profile::Account;

/// What has been missed since the recording began.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Losses {
    pub samples: u64,
    /// Records of mappings, names, forks and exits.
    pub records: u64,
    /// Records of context switches.
    pub switches: u64,
    /// Samples that the kernel held back.
    pub throttled: u64,
    /// How often a thread was found to have run while it could not be traced.
    pub untraceable: u64,
    /// Whether busy threads have kept the sampler from a CPU for long.
    pub was_starved: bool,
    /// Whether the samples may stand for much time in which the kernel was waking their threads.
    pub hides_wakings: bool,
    /// Whether a thread has gone without samples for the sake of a sibling's stalled write.
    pub spared_write: bool,
    /// Whether threads with brief turns have often run on before the sampler could stop them.
    pub was_overtaken: bool,
    /// The lowest frequency that the engine has gone down to by itself.
    pub lowered_to: Option<u64>,
    /// The frequency that it has gone down to because the program filled the machine.
    pub spared_at: Option<u64>,
}

impl Losses {
    /// The same, with the samples that the sink had no room for.
    pub fn with_dropped(self, samples: u64) -> Self {
        Self { samples: self.samples + samples, ..self }
    }

    /// Becomes `later`, and returns the account of what has been missed in between.
    pub fn advance_to(&mut self, later: Losses) -> Account {
        let earlier = std::mem::replace(self, later);
        let mut notes = Vec::new();
        if later.switches > earlier.switches {
            notes.push(EngineWarning::LostSwitches.into());
        }
        if later.untraceable > earlier.untraceable {
            notes.push(EngineWarning::UntraceableThreads.into());
        }
        if later.was_starved && !earlier.was_starved {
            notes.push(EngineWarning::SamplerStarved.into());
        }
        if later.hides_wakings && !earlier.hides_wakings {
            notes.push(EngineWarning::HiddenWakings.into());
        }
        if later.spared_write && !earlier.spared_write {
            notes.push(EngineWarning::StalledWrite.into());
        }
        if later.was_overtaken && !earlier.was_overtaken {
            notes.push(EngineWarning::StartsOfTurnsMissed.into());
        }
        if let Some(frequency) = later.lowered_to
            && later.lowered_to != earlier.lowered_to
        {
            notes.push(EngineWarning::RateLowered { frequency }.into());
        }
        if let (None, Some(frequency)) = (earlier.spared_at, later.spared_at) {
            notes.push(EngineWarning::MachineFull { frequency }.into());
        }
        Account {
            lost_samples: later.samples - earlier.samples,
            lost_records: later.records - earlier.records,
            throttled_samples: later.throttled - earlier.throttled,
            notes,
            ..Account::default()
        }
    }
}
