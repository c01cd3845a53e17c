//! Gives the weight of a thread's deep samples to the whole stacks that were read at its stops.
//!
//! A sample is *deep* if its walk reaches past the kernel's copy. A thread that has such samples is stopped
//! now and then, by its own CPU clock, and its whole stack is read. Stops cost more than samples, so there are
//! fewer. The samples say how much time was spent deep, and the deep stops say where:
//!
//! ```text
//! samples   s s D D D D s s D D D D s      8 deep samples
//! stops       s     D       s     D        2 deep stops, which get the weight of 4 each
//! ```
//!
//! No frame moves from one stack to another. The stops of a batch get equal shares, because a stop that took
//! just the samples since the last would weigh less after a shallow stretch, and so favour some callers.

use crate::Stopping;
use crate::module::ModuleOffset;
use calor_profile::StackEnd;

/// A batch is closed after this many stops, which bounds how far in time a weight can move.
const BATCH_STOPS: usize = 32;
/// It is closed after this many samples too, which bounds its memory where the stops fail to come.
const BATCH_SAMPLES: usize = 1024;
/// Stops begin a few milliseconds after the first deep sample. If the thread stays deep meanwhile, they stand
/// for this many samples from before as well.
const LEAD_SAMPLES: usize = 32;
/// A stop stands for at most this many times its due. Past that, stops have been missed.
const MAX_OVER_DUE: usize = 3;

/// A sample whose frames are known, and not yet interned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unwound {
    pub time: u64,
    pub weight: u64,
    pub count: u32,
    pub cpu: u32,
    pub end: StackEnd,
    /// From the root inwards.
    pub places: Vec<ModuleOffset>,
}

#[derive(Default)]
struct Batch {
    samples: Vec<Unwound>,
    stops: Vec<Unwound>,
    /// How many samples the stops should stand for together.
    due: usize,
}

impl Batch {
    fn close(&mut self, done: &mut Vec<Unwound>) {
        let Self { mut samples, stops, due } = std::mem::take(self);
        let most = if stops.is_empty() { 0 } else { MAX_OVER_DUE * due + LEAD_SAMPLES };
        let covered = samples.split_off(samples.len().saturating_sub(most));
        done.append(&mut samples);
        let mut last = None;
        for (index, sample) in covered.iter().enumerate() {
            let stop = (2 * index + 1) * stops.len() / (2 * covered.len());
            // Weight stays on the CPU where it was spent.
            match done.last_mut().filter(|_| last == Some((stop, sample.cpu))) {
                Some(row) => (row.weight, row.count) = (row.weight + sample.weight, row.count + 1),
                None => done.push(Unwound { weight: sample.weight, cpu: sample.cpu, ..stops[stop].clone() }),
            }
            last = Some((stop, sample.cpu));
        }
    }
}

/// One thread's deep samples that wait for its stops. Each method appends to `done` what is ready to be stored.
#[derive(Default)]
pub(crate) struct DeepSamples {
    state: Stopping,
    batch: Batch,
}

impl DeepSamples {
    /// Whether it is known that no stop will stand for a sample. One in the program says nothing of the kernel.
    pub fn refuses(&self, in_kernel: bool) -> bool {
        self.state == Stopping::Refused || self.state == Stopping::InProgram && in_kernel
    }

    pub fn set_state(&mut self, state: Stopping, done: &mut Vec<Unwound>) {
        if (self.state, state) != (Stopping::Off, Stopping::On) {
            self.close(done);
        }
        self.state = state;
    }

    pub fn add_sample(&mut self, sample: Unwound, done: &mut Vec<Unwound>) {
        let samples = &mut self.batch.samples;
        samples.push(sample);
        if self.state == Stopping::Off && samples.len() > LEAD_SAMPLES {
            done.push(samples.remove(0));
        } else if samples.len() >= BATCH_SAMPLES {
            self.close(done);
        }
    }

    /// A stretch of deep samples that was over before the stops began is not one that they can speak for.
    pub fn saw_shallow_sample(&mut self, done: &mut Vec<Unwound>) {
        if self.state == Stopping::Off {
            self.close(done);
        }
    }

    pub fn add_stop(&mut self, stop: Unwound, due: u32, done: &mut Vec<Unwound>) {
        // Stops at different rates do not stand for equal shares.
        let has_new_rate = self.batch.due != self.batch.stops.len() * due as usize;
        if self.batch.stops.len() >= BATCH_STOPS || has_new_rate {
            self.close(done);
        }
        self.batch.stops.push(stop);
        self.batch.due += due as usize;
    }

    /// Settles all that waits. Samples that no stop stands for keep their own stacks, which are cut.
    pub fn close(&mut self, done: &mut Vec<Unwound>) {
        self.batch.close(done);
    }

    pub fn is_empty(&self) -> bool {
        self.batch.samples.is_empty() && self.batch.stops.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::ModuleKey;

    fn seen(time: u64, name: u64, end: StackEnd) -> Unwound {
        let places = vec![ModuleOffset { module: ModuleKey(9), offset: name }];
        Unwound { time, weight: 250, count: 1, cpu: 0, end, places }
    }

    fn weight(done: &[Unwound], test: impl Fn(&Unwound) -> bool) -> u64 {
        done.iter().filter(|it| test(it)).map(|it| it.weight).sum()
    }

    /// A round of 10,007 µs has 2000 deep under caller 1 and, after a shallow stretch, 100 under caller 2.
    #[test]
    fn a_brief_caller_after_a_shallow_stretch_gets_its_true_share_and_no_weight_is_lost() {
        let caller_at = |time: u64| match time % 10_007 {
            0..2000 => Some(1),
            6000..6100 => Some(2),
            _ => None,
        };
        let (mut deep, mut done, mut taken) = (DeepSamples::default(), Vec::new(), 0);
        deep.set_state(Stopping::On, &mut done);
        // The engine draws each interval between two stops anew, from half its mean to one and a half.
        let (mut random, mut next_stop) = (fastrand::Rng::with_seed(1), 0);
        for time in (0..400_000_000).step_by(250) {
            if caller_at(time).is_some() {
                taken += 250;
                deep.add_sample(seen(time, 0, StackEnd::CopyEnded), &mut done);
            }
            if next_stop < time + 250 {
                if let Some(caller) = caller_at(next_stop) {
                    deep.add_stop(seen(next_stop, caller, StackEnd::Root), 4, &mut done);
                }
                next_stop += random.u64(500..=1500);
            }
        }
        deep.close(&mut done);
        assert_eq!(weight(&done, |it| it.end == StackEnd::Root), taken);
        let share = weight(&done, |it| it.places[0].offset == 2) as f64 / taken as f64;
        assert!((share - 100.0 / 2100.0).abs() < 0.002, "{share}");
    }

    #[test]
    fn stops_do_not_speak_for_an_earlier_stretch_or_for_far_more_than_their_due() {
        let (mut deep, mut done) = (DeepSamples::default(), Vec::new());
        deep.add_sample(seen(0, 1, StackEnd::CopyEnded), &mut done);
        deep.saw_shallow_sample(&mut done);
        deep.set_state(Stopping::On, &mut done);
        for time in 0..100 {
            deep.add_sample(seen(2 + time, 3, StackEnd::CopyEnded), &mut done);
        }
        deep.add_stop(seen(200, 4, StackEnd::Root), 4, &mut done);
        deep.close(&mut done);
        let samples_of = |name| weight(&done, |it| it.places[0].offset == name) / 250;
        assert_eq!([1, 3, 4].map(samples_of), [1, 56, 44]);
        deep.set_state(Stopping::InProgram, &mut done);
        assert!(deep.refuses(true) && !deep.refuses(false));
    }
}
