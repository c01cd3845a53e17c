//! The samples of a file, kept one by one or added up as they come.

use calor_profile::{Detail, NO_CPU, Sample, Table, Thread, ThreadId, ThreadMerger, Totals};

pub(super) struct Rows {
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
        match &mut self.totals {
            Some(totals) if self.keeps_cpus => totals.add(sample),
            Some(totals) => totals.add(Sample { cpu: NO_CPU, ..sample }),
            None => self.samples.push(sample),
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

    /// From now on each sample keeps its own time.
    pub fn keep_times(&mut self) {
        self.merger = None;
        if let Some(totals) = self.totals.take() {
            self.samples = totals.into_rows();
        }
    }

    pub fn into_samples(self) -> Vec<Sample> {
        self.totals.map_or(self.samples, Totals::into_rows)
    }
}
