//! The samples of a file, kept one by one or added up as they come.

use calor_profile::{Detail, NO_CPU, Sample, Table, Thread, ThreadId, ThreadMerger, Totals};

/// Samples are added up this many at a time. In so tight a loop, their cache misses overlap.
const BATCH_SIZE: usize = 1024;

pub(super) struct Rows {
    /// All the samples, or those that are not in the totals yet.
    samples: Vec<Sample>,
    totals: Option<Totals>,
    merger: Option<ThreadMerger>,
    keeps_cpus: bool,
}

impl Rows {
    pub fn new(detail: Detail) -> Self {
        Self {
            samples: Vec::new(),
            totals: (detail < Detail::Samples).then(Totals::default),
            merger: (detail == Detail::Summary).then(ThreadMerger::default),
            keeps_cpus: detail > Detail::Functions,
        }
    }

    #[inline]
    pub fn add(&mut self, sample: Sample) {
        self.samples.push(if self.keeps_cpus { sample } else { Sample { cpu: NO_CPU, ..sample } });
        if self.samples.len() >= BATCH_SIZE {
            self.add_up();
        }
    }

    /// The same, for a sample whose names do not depend on its process, as those of generated code do.
    #[inline]
    pub fn add_for_any_process(&mut self, threads: &Table<ThreadId, Thread>, mut sample: Sample) {
        if let Some(merger) = &mut self.merger {
            sample = merger.merge(threads, sample);
        }
        self.add(sample);
    }

    fn add_up(&mut self) {
        if let Some(totals) = &mut self.totals {
            for sample in self.samples.drain(..) {
                totals.add(sample);
            }
        }
    }

    /// From now on each sample keeps its own time.
    pub fn stop_adding_up(&mut self) {
        self.add_up();
        self.merger = None;
        if let Some(totals) = self.totals.take() {
            self.samples = totals.into_rows();
        }
    }

    pub fn into_samples(mut self) -> Vec<Sample> {
        self.stop_adding_up();
        self.samples
    }
}
