//! Weight that no sample saw, and the rows that show it.

use crate::{
    Detail, EventId, Id, NO_CPU, Profile, Sample, StackEnd, StackId, StackNode, Synthetic, ThreadId, Totals,
    Unit, Unsampled,
};
use rustc_hash::FxHashMap;

/// On a timeline, a gap is shown in rows of about this much time: one period at the default rate.
const ROW_NS: u64 = 250_000;
/// Cutting gaps into rows adds at most about this many. Past that, the rows get longer.
const MAX_EXTRA_ROWS: u64 = 2_000_000;

/// Weight that a thread is known to have spent within a stretch of time, and that no sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The event that it is weight of.
    pub event: EventId,
    /// The thread that spent it. One with the id 0 stands for threads that cannot be told apart.
    pub thread: ThreadId,
    /// Why there is no sample.
    pub reason: Unsampled,
    /// How much, in the event's unit.
    pub weight: u64,
    /// The start of the stretch, in nanoseconds of the run's clock. The weight counts as spread evenly over it.
    pub from: u64,
    /// Its end, which is not before its start.
    pub to: u64,
    /// The CPU that it was spent on, or [`NO_CPU`].
    pub cpu: u32,
}

impl Gap {
    /// The part of it from `start` on, if that has any weight.
    pub fn since(self, start: u64) -> Option<Self> {
        if self.from >= start {
            return Some(self);
        }
        let weight = portion(self.weight, self.to.checked_sub(start)?, self.to - self.from);
        (weight > 0).then_some(Self { from: start, weight, ..self })
    }
}

/// `amount` times `part` over `whole`, rounded down.
pub fn portion(amount: u64, part: u64, whole: u64) -> u64 {
    let exact = u128::from(amount) * u128::from(part) / u128::from(whole.max(1));
    exact.try_into().unwrap_or(u64::MAX)
}

impl Profile {
    /// Interns the stack `[unsampled: REASON];NAME`.
    pub fn unsampled_stack(&mut self, reason: Unsampled, name: &str) -> StackId {
        let root = self.synthetic_frame(Synthetic::Unsampled(reason));
        let caller = Some(self.stacks.intern(StackNode { caller: None, frame: root }));
        let frame = self.named_synthetic_frame(Synthetic::Unsampled(reason), name);
        self.stacks.intern(StackNode { caller, frame })
    }

    /// Why there are no samples for a row that shows a gap. `None` for a row of real samples.
    pub fn unsampled(&self, row: &Sample) -> Option<Unsampled> {
        if !row.is_gap() {
            return None;
        }
        let module = self.frames[self.stacks[row.stack].frame].module;
        Some(self.modules[module].unsampled().unwrap_or(Unsampled::Unknown))
    }

    /// Moves the gaps into `samples`, as rows with a count of 0 and the stack `[unsampled: REASON];THREAD`.
    /// The [provisional](Self::provisional) rows go there too.
    ///
    /// Whoever opens a profile calls this once. Filters, views and exports then need no rule of their own: at
    /// [`Detail::Samples`] a gap becomes short rows all along its stretch of time, which a range of time keeps or
    /// drops just as it does samples.
    pub fn show_gaps(&mut self, detail: Detail) {
        let gaps = std::mem::take(&mut self.gaps);
        // A cycle is near enough to a nanosecond to choose a number of rows by.
        let is_time: Vec<_> =
            self.events.values().map(|it| matches!(it.unit, Unit::Nanoseconds | Unit::Cycles)).collect();
        let busy_ns = |gap: &Gap| {
            let length = gap.to - gap.from;
            if is_time[gap.event.index()] { length.min(gap.weight) } else { length }
        };
        let all_busy_ns = gaps.iter().map(busy_ns).fold(0, u64::saturating_add);
        let row_ns = ROW_NS.max(all_busy_ns / MAX_EXTRA_ROWS);

        let stacks = self.gap_stacks(&gaps);
        let (mut rows, mut totals) = (std::mem::take(&mut self.provisional), Totals::default());
        for (gap, stack) in gaps.iter().zip(stacks) {
            if detail == Detail::Samples {
                let count = busy_ns(gap).div_ceil(row_ns).min(gap.weight).clamp(1, MAX_EXTRA_ROWS);
                rows.extend((0..count).map(|number| row(gap, stack, number, count)));
            } else {
                totals.add(row(gap, stack, 0, 1));
            }
        }
        rows.sort_by_key(|row| row.time);
        interleave(&mut self.samples, rows);
        self.samples.extend(totals.into_rows());
    }

    /// The stack that shows each of `gaps`.
    fn gap_stacks(&mut self, gaps: &[Gap]) -> Vec<StackId> {
        // Unless the profile has such stacks already, they are new, and its large table of stacks needs no index.
        let are_new = self.modules.values().all(|module| module.unsampled().is_none());
        let (mut nodes, mut by_thread) = (FxHashMap::default(), FxHashMap::default());
        let mut stacks = Vec::with_capacity(gaps.len());
        for gap in gaps {
            stacks.push(*by_thread.entry((gap.reason, gap.thread)).or_insert_with(|| {
                let (kind, name) = (Synthetic::Unsampled(gap.reason), self.threads[gap.thread].name.clone());
                let (root, leaf) = (self.synthetic_frame(kind), self.named_synthetic_frame(kind, &name));
                let mut add = |caller, frame| {
                    let node = StackNode { caller, frame };
                    let new = || if are_new { self.stacks.push(node) } else { self.stacks.intern(node) };
                    *nodes.entry(node).or_insert_with(new)
                };
                let caller = add(None, root);
                add(Some(caller), leaf)
            }));
        }
        stacks
    }
}

/// One of `count` equal rows of a gap, timed at the middle of its share of the stretch.
fn row(gap: &Gap, stack: StackId, number: u64, count: u64) -> Sample {
    let time = gap.from + portion(gap.to - gap.from, 2 * number + 1, 2 * count);
    Sample {
        time: time - time % 1000,
        weight: portion(gap.weight, number + 1, count) - portion(gap.weight, number, count),
        event: gap.event,
        thread: gap.thread,
        stack,
        cpu: gap.cpu,
        count: 0,
        joined: 0,
        fields: None,
        end: StackEnd::Root,
    }
}

/// Puts `rows`, which are sorted by time, among `samples`, whose order stays as it is. It works from the back,
/// so that the samples need no second copy.
fn interleave(samples: &mut Vec<Sample>, mut rows: Vec<Sample>) {
    let mut unmoved = samples.len();
    samples.extend_from_slice(&rows);
    while let Some(&row) = rows.last() {
        let place = unmoved + rows.len() - 1;
        if unmoved > 0 && samples[unmoved - 1].time > row.time {
            unmoved -= 1;
            samples[place] = samples[unmoved];
        } else {
            samples[place] = row;
            rows.pop();
        }
    }
}

impl Profile {
    /// The inverse of [`show_gaps`](Self::show_gaps) for the rows from `first` on, which are from a file that had
    /// no table of gaps. Their time and their CPU were made up, so they get the whole run and no CPU.
    pub fn gather_gaps(&mut self, first: usize) {
        let (from, to) = (self.run.start_ns, self.run.start_ns.saturating_add(self.run.duration_ns));
        for mut row in self.samples.split_off(first) {
            if let Some(reason) = self.unsampled(&row) {
                row.cpu = NO_CPU;
                // A row without a time is a total, and one that a filter has reshaped keeps its shape.
                if row.time > 0 && self.has_gap_stack(&row, reason) {
                    let Sample { event, thread, weight, cpu, .. } = row;
                    self.gaps.push(Gap { event, thread, reason, weight, from, to, cpu });
                    continue;
                }
            }
            self.samples.push(row);
        }
    }

    fn has_gap_stack(&self, row: &Sample, reason: Unsampled) -> bool {
        let names = self.names(row.stack);
        names == [reason.label(), &self.threads[row.thread].name] || names == [Unsampled::Unknown.label()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, Thread};

    const MS: u64 = 1_000_000;

    fn with_gap(weight: u64, from: u64, to: u64) -> Profile {
        let mut profile = Profile::default();
        let event = profile.events.intern(Event::new("cpu-clock", Unit::Nanoseconds));
        let thread =
            profile.threads.intern(Thread { pid: 1, tid: 2, name: "dd".into(), process: "dd".into() });
        profile.gaps.push(Gap { event, thread, reason: Unsampled::System, weight, from, to, cpu: NO_CPU });
        profile
    }

    #[test]
    fn a_range_of_time_gets_its_share_of_a_gap() {
        let mut profile = with_gap(300 * MS + 7, 1000 * MS, 1600 * MS);
        profile.show_gaps(Detail::Samples);
        let within = |from, to| -> u64 {
            profile.samples.iter().filter(|row| (from..to).contains(&row.time)).map(|row| row.weight).sum()
        };
        assert_eq!(within(1000 * MS, 1600 * MS), 300 * MS + 7);
        assert!(within(1550 * MS, u64::MAX).abs_diff(25 * MS) <= ROW_NS);
        assert_eq!(profile.names(profile.samples[0].stack), ["[unsampled: system time]", "dd"]);
        assert!(profile.gaps.is_empty() && profile.samples.iter().all(|row| row.cpu == NO_CPU));
    }

    #[test]
    fn rows_go_among_the_samples_in_the_order_of_time() {
        let mut profile = with_gap(2 * ROW_NS, 10 * MS, 30 * MS);
        let stack = profile.unsampled_stack(Unsampled::Short, "other");
        let model = Sample { count: 1, ..row(&profile.gaps[0], stack, 0, 1) };
        profile.samples = [5, 20, 40].map(|ms| Sample { time: ms * MS, ..model }).into();
        profile.show_gaps(Detail::Samples);
        let found: Vec<_> = profile.samples.iter().map(|row| (row.time / MS, row.count)).collect();
        assert_eq!(found, [(5, 1), (15, 0), (20, 1), (25, 0), (40, 1)]);
    }

    #[test]
    fn an_absurd_gap_makes_a_bounded_number_of_rows() {
        let mut profile = with_gap(u64::MAX, 0, u64::MAX);
        profile.show_gaps(Detail::Samples);
        assert!(profile.samples.len() as u64 <= MAX_EXTRA_ROWS);
        assert_eq!(profile.samples.iter().map(|row| row.weight).sum::<u64>(), u64::MAX);
    }

    #[test]
    fn a_gap_is_cut_at_the_start_of_a_window() {
        let gap = with_gap(60, 100, 400).gaps[0];
        assert_eq!(gap.since(100), Some(gap));
        assert_eq!(gap.since(300), Some(Gap { from: 300, weight: 20, ..gap }));
        assert_eq!((gap.since(400), gap.since(500)), (None, None));
    }
}
