//! The share of a profile that goes into one segment.

use calor_profile::{Gap, Marker, Profile, Sample, WaitCause};

/// Rows of a profile, which refer to its tables.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub profile: &'a Profile,
    pub samples: &'a [Sample],
    pub branches: &'a [Sample],
    pub gaps: &'a [Gap],
    pub markers: &'a [Marker],
    pub wait_causes: &'a [WaitCause],
    /// The last part has what a profile has once: the account, the processes and the provisional rows. Only
    /// it says that the recording is finished.
    pub is_last: bool,
}

impl<'a> Part<'a> {
    pub fn whole(profile: &'a Profile) -> Self {
        let Profile { samples, branches, gaps, markers, wait_causes, .. } = profile;
        Self { profile, samples, branches, gaps, markers, wait_causes, is_last: true }
    }

    pub fn provisional(&self) -> &'a [Sample] {
        if self.is_last { &self.profile.provisional } else { &[] }
    }

    /// The length of its longest list.
    pub fn rows(&self) -> usize {
        let others = [self.branches.len(), self.gaps.len(), self.markers.len(), self.wait_causes.len()];
        others.into_iter().fold(self.samples.len(), usize::max)
    }

    /// The first half of each list, and the second.
    pub fn halves(self) -> (Self, Self) {
        fn take_half<'a, T>(list: &mut &'a [T]) -> &'a [T] {
            let (first, second) = list.split_at(list.len() / 2);
            *list = second;
            first
        }
        let mut second = self;
        let first = Self {
            profile: self.profile,
            samples: take_half(&mut second.samples),
            branches: take_half(&mut second.branches),
            gaps: take_half(&mut second.gaps),
            markers: take_half(&mut second.markers),
            wait_causes: take_half(&mut second.wait_causes),
            is_last: false,
        };
        (first, second)
    }
}
