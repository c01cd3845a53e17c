//! `struct perf_event_attr`, of whatever size the writer knew.

use calor_perf_event::{Code, Layout, Rate};

/// The size in Linux 4.1, which has all the fields that matter here.
pub(crate) const SIZE: usize = 112;

pub(crate) mod flag {
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const FREQ: u64 = 1 << 10;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
}

#[derive(Clone, Debug)]
pub(crate) struct Attr {
    pub code: Code,
    pub rate: Rate,
    pub layout: Layout,
    pub flags: u64,
    pub stack_bytes: u32,
    pub ids: Vec<u64>,
    pub name: Option<String>,
}

impl Attr {
    /// Fields past the end of `bytes` are zero.
    pub fn parse(bytes: &[u8], ids: Vec<u64>) -> Self {
        let word = |number: usize| bytes.as_chunks().0.get(number).copied().map_or(0, u64::from_le_bytes);
        let flags = word(5);
        Self {
            code: Code { kind: word(0) as u32, config: [word(1), word(7), word(8)] },
            rate: if flags & flag::FREQ != 0 { Rate::Frequency(word(2)) } else { Rate::Period(word(2)) },
            layout: Layout {
                sample_type: word(3),
                read_format: word(4),
                branches: word(9),
                registers: word(10),
                trailer: flags & flag::SAMPLE_ID_ALL != 0,
            },
            flags,
            stack_bytes: word(11) as u32,
            ids,
            name: None,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (Rate::Frequency(rate) | Rate::Period(rate)) = self.rate;
        let frequency = if matches!(self.rate, Rate::Frequency(_)) { flag::FREQ } else { 0 };
        let Self { code: Code { kind, config }, layout, .. } = *self;
        let words: [u64; SIZE / 8] = [
            u64::from(kind) | (SIZE as u64) << 32,
            config[0],
            rate,
            layout.sample_type,
            layout.read_format,
            self.flags | frequency,
            0,
            config[1],
            config[2],
            layout.branches,
            layout.registers,
            self.stack_bytes.into(),
            0,
            0,
        ];
        words.map(u64::to_le_bytes).concat()
    }

    /// The file's name for it, or else perf's.
    pub fn name(&self) -> String {
        let by_number = || format!("type {}, config {:#x}", self.code.kind, self.code.config[0]);
        self.name.clone().or_else(|| self.code.generic_name()).unwrap_or_else(by_number)
    }

    /// The weight of a sample that does not give its own.
    pub fn period(&self) -> u64 {
        match self.rate {
            Rate::Frequency(frequency) if self.code.is_clock() => 1_000_000_000 / frequency.max(1),
            Rate::Frequency(_) => 1,
            Rate::Period(period) => period.max(1),
        }
    }
}
