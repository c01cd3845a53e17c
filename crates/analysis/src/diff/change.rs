//! A change of weight, and its verdict.

use super::noise::ConfidenceInterval;
use calor_profile::Event;

/// What the runs say about a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It got heavier by more than noise.
    Grown,
    /// It got lighter by more than noise.
    Shrunk,
    /// The spread of the runs explains it.
    WithinNoise,
    /// There is one run a side, and a machine that was slower in one of them could explain it.
    CannotTell,
    /// Some run has a [`Flaw`](super::Flaw).
    NoEvidence,
}

/// How a weight has changed. Weights are means over each side's runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The function's name, without what a rebuild may change, or that of a total.
    pub name: String,
    /// Its weight before.
    pub before: f64,
    /// Its weight after.
    pub after: f64,
    /// The lowest and the highest true difference that the runs leave possible.
    pub interval: ConfidenceInterval,
    /// What the interval says about the change.
    pub verdict: Verdict,
}

impl Change {
    /// Above 0 if it got heavier.
    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    /// The difference as a share of the weight before, unless there was none.
    pub fn relative(&self) -> Option<f64> {
        (self.before > 0.0).then(|| self.difference() / self.before)
    }

    /// How much of the difference may be noise: the reach of the interval in the direction of no change.
    pub fn margin(&self) -> f64 {
        let difference = self.difference();
        if difference < 0.0 { self.interval.high - difference } else { difference - self.interval.low }
    }

    /// Whether it is more than noise.
    pub fn is_significant(&self) -> bool {
        matches!(self.verdict, Verdict::Grown | Verdict::Shrunk)
    }
}

/// The comparison of one event.
#[derive(Clone, Debug)]
pub struct Diff {
    /// What was compared.
    pub event: Event,
    /// All functions together.
    pub total: Change,
    /// The self weight of each function, by falling size of its change.
    pub functions: Vec<Change>,
    /// The functions whose weight has changed through their callees. Only significant changes are here.
    pub with_callees: Vec<Change>,
    /// The significant changes of the weight that is charged to own code. Empty unless the runs came in pairs, and
    /// these say something that the self weights do not.
    pub own_code: Vec<Change>,
    /// If the total was told from noise only by the functions that did not change, their share of it.
    pub reference_share: Option<f64>,
}
