//! Finds the stacks of one thread's faults on huge pages.
//!
//! The kernel cannot be asked for a stack at those faults alone. So every fault is offered to a small ring of stacks,
//! which is full after a burst of ordinary faults, or when a loop fills a large block faster than the ring is read.
//! A huge page that finds no room has only its instruction. It borrows the stack of a fault of the same loop, as a
//! sampled ordinary fault stands for those before it. If there is none, its stack is cut.

use super::faults::{FAULTS_PER_STACK, Stream};
use super::report::SampleId;
use calor_profile::StackEnd;
use calor_resolve::{UnresolvedSample, UserStack};
use std::ops::Range;

/// Records that are further apart than this are not of one fault.
const MAX_GAP_NS: u64 = 20_000_000;
const MAX_WAITING: usize = 256;

/// Takes a stack for the resolver, with the id that its pages have.
pub(super) type Send<'a> = &'a mut dyn FnMut(SampleId, UnresolvedSample<'_>);

/// One record of a fault.
pub(super) struct Fault<'a> {
    pub ip: u64,
    pub page: Range<u64>,
    pub sample: UnresolvedSample<'a>,
}

impl Fault<'_> {
    fn into_owned(self) -> Fault<'static> {
        Fault { ip: self.ip, page: self.page, sample: self.sample.into_owned() }
    }

    /// Many callers share an instruction, such as `memset`'s. So the pages must also be no further apart than two
    /// sampled faults of one loop, which each CPU counts for itself.
    fn is_in_loop_of(&self, other: &Fault<'_>) -> bool {
        let gap = self.page.start.max(other.page.start).saturating_sub(self.page.end.min(other.page.end));
        self.ip == other.ip && gap <= 2 * FAULTS_PER_STACK * rustix::param::page_size() as u64
    }

    /// The stack of `whole`, at this fault's time.
    fn borrowing<'a>(&self, whole: &Fault<'a>) -> UnresolvedSample<'a> {
        UnresolvedSample { time: self.sample.time, ..whole.sample.clone() }
    }
}

/// A fault on a huge page, of which more records may come. They come in any order.
struct Latest {
    id: SampleId,
    page: u64,
    time: u64,
    /// The streams that have told of it.
    streams: Vec<Stream>,
    /// Its instruction, until a whole stack has been sent.
    partial: Option<Fault<'static>>,
    is_sent: bool,
}

#[derive(Default)]
pub(super) struct HugeFaults {
    latest: Option<Latest>,
    /// The last whole stack, while the thread may still be in the loop that it was taken in.
    lender: Option<Fault<'static>>,
    /// Faults that wait for the next whole stack. They are all of one loop.
    waiting: Vec<(SampleId, Fault<'static>)>,
}

impl HugeFaults {
    /// Takes in one record of a fault on a huge page, and returns the id of that fault's stack.
    pub fn take(
        &mut self,
        stream: Stream,
        mut fault: Fault<'_>,
        last_id: &mut SampleId,
        send: Send<'_>,
    ) -> SampleId {
        let (page, time) = (fault.page.start, fault.sample.time);
        let is_another = |it: &Latest| {
            it.page != page || it.streams.contains(&stream) || time.abs_diff(it.time) > MAX_GAP_NS
        };
        if self.latest.as_ref().is_some_and(is_another) {
            self.close_latest(send);
        }
        let latest = self.latest.get_or_insert_with(|| Latest {
            id: last_id.advance(),
            page,
            time,
            streams: Vec::new(),
            partial: None,
            is_sent: false,
        });
        latest.streams.push(stream);
        let id = latest.id;
        if latest.is_sent {
            return id;
        }
        match (stream, &mut fault.sample.user) {
            (Stream::Addresses, UserStack::Walked { end, .. }) => {
                *end = StackEnd::Pressure;
                latest.partial = Some(fault.into_owned());
            }
            (Stream::Stacks | Stream::HugePageStacks, _) => {
                (latest.partial, latest.is_sent) = (None, true);
                send(id, fault.sample.clone());
                self.lend(fault, send);
            }
            _ => {}
        }
        id
    }

    /// Takes in the instruction of a fault on an ordinary page.
    pub fn take_ordinary(&mut self, ip: u64, send: Send<'_>) {
        self.close_latest(send);
        self.lender.take_if(|lender| lender.ip != ip);
    }

    /// Takes in a fault on an ordinary page that has a whole stack.
    pub fn take_ordinary_stack(&mut self, fault: Fault<'_>, send: Send<'_>) {
        self.close_latest(send);
        // A loop's huge pages may have ordinary ones of other code between them, such as its allocator's tables.
        if self.waiting.last().is_none_or(|(_, last)| last.ip == fault.ip) {
            self.lend(fault, send);
        }
    }

    /// Ends the wait of the faults before `whole`, and keeps it for those after it.
    fn lend(&mut self, whole: Fault<'_>, send: Send<'_>) {
        if self.waiting.last().is_some_and(|(_, last)| last.is_in_loop_of(&whole)) {
            for (id, fault) in self.waiting.drain(..) {
                send(id, fault.borrowing(&whole));
            }
        }
        self.send_waiting(send);
        self.lender = Some(whole.into_owned());
    }

    /// If the latest fault has got no whole stack, has it borrow the last one or wait for the next.
    fn close_latest(&mut self, send: Send<'_>) {
        let Some(Latest { id, partial: Some(fault), .. }) = self.latest.take() else { return };
        // Nothing shows where one caller's block ends and the next begins, so a stack is lent onwards only once.
        if let Some(lender) = self.lender.take().filter(|lender| fault.is_in_loop_of(lender)) {
            return send(id, fault.borrowing(&lender));
        }
        let has_run_ended = self.waiting.last().is_some_and(|(_, last)| !last.is_in_loop_of(&fault));
        if has_run_ended || self.waiting.len() == MAX_WAITING {
            self.send_waiting(send);
        }
        self.waiting.push((id, fault));
    }

    fn send_waiting(&mut self, send: Send<'_>) {
        for (id, fault) in self.waiting.drain(..) {
            send(id, fault.sample);
        }
    }

    /// Sends what there is of the stacks that have not been sent.
    pub fn flush(&mut self, send: Send<'_>) {
        self.close_latest(send);
        self.send_waiting(send);
    }
}

#[cfg(test)]
mod tests {
    use super::Stream::{Addresses, HugePageStacks, Stacks};
    use super::*;
    use calor_resolve::Snapshot;
    use calor_unwind::Registers;

    const MB: u64 = 1 << 20;

    /// The stack that each huge page ends up with, in the order of their first records.
    ///
    /// A record has its page's start in MB, and at an odd one the page is an ordinary one that ends a MB later. Its text
    /// is its stack, whose first letter is its instruction.
    fn stacks_of(records: &[(u64, Stream, &str)]) -> Vec<String> {
        let (mut faults, mut last_id, mut sent) = (HugeFaults::default(), SampleId::default(), Vec::new());
        let mut send = |id: SampleId, sample: UnresolvedSample<'_>| {
            let text = match sample.user {
                UserStack::Snapshot(snapshot) => String::from_utf8_lossy(&snapshot.stack).into_owned(),
                _ => "instruction".into(),
            };
            sent.push((id, text));
        };
        for &(start, stream, stack) in records {
            let ip = stack.as_bytes()[0].into();
            let user = match stream {
                Addresses => UserStack::Walked { frames: vec![ip], end: StackEnd::LeafOnly },
                _ => UserStack::Snapshot(Snapshot::new(Registers::default(), stack.as_bytes())),
            };
            let (sample, end) = (UnresolvedSample { user, ..UnresolvedSample::default() }, (start + 1) * MB);
            if start % 2 == 0 {
                faults.take(
                    stream,
                    Fault { ip, page: start * MB..end + MB, sample },
                    &mut last_id,
                    &mut send,
                );
            } else if stream == Stacks {
                faults.take_ordinary_stack(Fault { ip, page: end - 4096..end, sample }, &mut send);
            } else {
                faults.take_ordinary(ip, &mut send);
            }
        }
        faults.flush(&mut send);
        sent.sort();
        sent.into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn the_records_of_a_fault_come_in_any_order_and_a_page_may_be_touched_again() {
        let stacks = stacks_of(&[
            (2, Addresses, "a"),
            (2, HugePageStacks, "a main"),
            (2, Stacks, "a main"),
            (4, HugePageStacks, "b main"),
            (4, Addresses, "b"),
            (6, Addresses, "c"),
            (6, Addresses, "d"),
            (6, HugePageStacks, "d main"),
        ]);
        assert_eq!(stacks, ["a main", "b main", "instruction", "d main"]);
    }

    #[test]
    fn a_stack_is_lent_to_the_next_page_only_if_the_same_loop_has_gone_on_to_it() {
        let stacks = stacks_of(&[
            (1, Stacks, "memset a main"),
            (1, Addresses, "memset"),
            (2, Addresses, "memset"),
            (4, Addresses, "memset"),
            (101, Stacks, "memset b main"),
            (101, Addresses, "sysmalloc"),
            (102, Addresses, "memset"),
            (201, Stacks, "memset c main"),
            (300, Addresses, "memset"),
        ]);
        assert_eq!(stacks, ["memset a main", "instruction", "instruction", "instruction"]);
    }

    #[test]
    fn a_stack_is_lent_to_all_the_pages_that_its_loop_has_just_filled() {
        let stacks = stacks_of(&[
            (2, Addresses, "memset"),
            (100, Addresses, "memset"),
            (901, Stacks, "tables main"),
            (102, Addresses, "memset"),
            (104, HugePageStacks, "memset b main"),
        ]);
        assert_eq!(stacks, ["instruction", "memset b main", "memset b main", "memset b main"]);
    }
}
