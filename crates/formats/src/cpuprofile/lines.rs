//! Gives a node's samples their lines.
//!
//! V8 counts how many were at each line, but not which. So the lines are dealt out evenly over the samples, and any
//! stretch of time has about the same mix.

use super::document::LineTicks;

pub(super) struct LineDealer {
    /// Each line, after the ticks of all lines up to and with it.
    ends: Vec<(u64, u32)>,
    position: u64,
    stride: u64,
}

impl LineDealer {
    /// `None` if no line has a tick.
    pub fn new(lines: &[LineTicks]) -> Option<Self> {
        let (mut ends, mut total) = (Vec::new(), 0);
        for entry in lines.iter().filter(|it| it.line.0 >= 1.0 && it.ticks.0 >= 1.0) {
            total += u64::from(entry.ticks.0 as u32);
            ends.push((total, entry.line.0 as u32));
        }
        // Steps of the golden section spread best. With no common divisor, they visit each tick once in a round.
        let stride =
            ((total as f64 * 0.618) as u64..total).find(|&it| greatest_common_divisor(it, total) == 1)?;
        Some(Self { ends, position: 0, stride })
    }

    pub fn next_line(&mut self) -> u32 {
        let (total, _) = self.ends[self.ends.len() - 1];
        self.position = (self.position + self.stride) % total;
        self.ends[self.ends.partition_point(|&(end, _)| end <= self.position)].1
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
