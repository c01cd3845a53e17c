//! Puts records in the order of time.
//!
//! A recorder empties each CPU's ring in turn, and then marks the end of a *round*. Nothing that comes after
//! that mark is older than the newest record of the round before.

/// Without rounds, this many bytes count as one.
const LONGEST_ROUND: usize = 64 << 20;

struct Entry {
    time: u64,
    start: u32,
    len: u32,
    attr: usize,
}

#[derive(Default)]
pub(super) struct Order {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    spare: Vec<u8>,
    newest: u64,
    safe: u64,
    round_bytes: usize,
}

impl Order {
    /// True if it is time to end a round.
    pub fn push(&mut self, time: u64, record: &[u8], attr: usize) -> bool {
        self.entries.push(Entry { time, start: self.bytes.len() as u32, len: record.len() as u32, attr });
        self.bytes.extend_from_slice(record);
        self.newest = self.newest.max(time);
        self.round_bytes += record.len();
        self.round_bytes > LONGEST_ROUND
    }

    /// Delivers what can no longer be overtaken, or at the end everything.
    pub fn end_round(&mut self, is_last: bool, mut deliver: impl FnMut(&[u8], usize)) {
        let limit = if is_last { u64::MAX } else { std::mem::replace(&mut self.safe, self.newest) };
        self.entries.sort_by_key(|entry| entry.time);
        self.spare.clear();
        self.entries.retain_mut(|entry| {
            let record = &self.bytes[entry.start as usize..][..entry.len as usize];
            if entry.time <= limit {
                deliver(record, entry.attr);
            } else {
                entry.start = self.spare.len() as u32;
                self.spare.extend_from_slice(record);
            }
            entry.time > limit
        });
        std::mem::swap(&mut self.bytes, &mut self.spare);
        self.round_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_may_be_overtaken_by_one_of_the_next_round_and_ties_keep_their_order() {
        let (mut order, mut seen) = (Order::default(), Vec::new());
        for (number, round) in [&[(5, b'c'), (2, b'a')][..], &[(3, b'b'), (9, b'f'), (5, b'd')], &[(7, b'e')]]
            .into_iter()
            .enumerate()
        {
            round.iter().for_each(|&(time, name)| _ = order.push(time, &[name], 0));
            order.end_round(number == 2, |record, _| seen.extend_from_slice(record));
        }
        assert_eq!(seen, b"abcdef");
    }
}
