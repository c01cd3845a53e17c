//! What stands around the records.

use crate::attr::{self, Attr};
use crate::format::{HEADER_SIZE, KERNEL, MAGIC, feature};
use calor_binary::RunningKernel;
use calor_perf_event::abi::misc;
use calor_perf_event::{FileIdentity, Mapping, Task};
use calor_profile::Run;
use std::collections::BTreeMap;

pub(super) const KERNEL_TASK: Task = Task { pid: u32::MAX, tid: 0 };

/// The kernel's mapping. With `running`, it says where the kernel lies, so that a reader can name its frames.
pub(super) fn kernel_mapping(running: Option<&RunningKernel>) -> Mapping {
    let marks = ["_text", "_stext"].into_iter();
    let (mark, offset) =
        marks.filter_map(|mark| Some((mark, running?.address_of(mark)?))).next().unwrap_or(("_text", 0));
    let path = [KERNEL, mark].concat().into();
    Mapping {
        start: if offset == 0 { 1 << 63 } else { offset },
        end: u64::MAX,
        offset,
        path,
        identity: FileIdentity::Unknown,
    }
}

fn words(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

fn counted(count: usize, items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    (count as u32).to_le_bytes().into_iter().chain(items.into_iter().flatten()).collect()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn string(text: &str) -> Vec<u8> {
    let bytes = padded(text);
    counted(bytes.len(), [bytes])
}

/// The parts of a file before and after its records.
pub(super) struct Envelope {
    /// Each has one id, its position plus 1.
    pub attrs: Vec<Attr>,
    pub features: BTreeMap<u8, Vec<u8>>,
}

impl Envelope {
    /// The header, the ids and the attributes. Their size is the same whatever the features and `data_size`.
    pub fn head(&self, data_size: u64) -> Vec<u8> {
        let (count, attr_size) = (self.attrs.len() as u64, attr::SIZE as u64 + 16);
        let attrs_at = HEADER_SIZE + 8 * count;
        let mut bits = [0u8; 32];
        for bit in self.features.keys() {
            bits[usize::from(bit / 8)] |= 1 << (bit % 8);
        }
        let sections = words([
            HEADER_SIZE,
            attr_size,
            attrs_at,
            count * attr_size,
            attrs_at + count * attr_size,
            data_size,
            0,
            0,
        ]);
        let attrs = self
            .attrs
            .iter()
            .zip(0..)
            .flat_map(|(attr, position)| [attr.to_bytes(), words([HEADER_SIZE + 8 * position, 8])]);
        [MAGIC.to_vec(), sections, bits.to_vec(), words(1..=count)]
            .into_iter()
            .chain(attrs)
            .flatten()
            .collect()
    }

    /// The table of features, and the features, for data that ends at `data_end`.
    pub fn tail(&self, data_end: u64) -> Vec<u8> {
        let mut at = data_end + 16 * self.features.len() as u64;
        let place = |content: &Vec<u8>| {
            at += content.len() as u64;
            [at - content.len() as u64, content.len() as u64]
        };
        [words(self.features.values().flat_map(place)), self.features.values().flatten().copied().collect()]
            .concat()
    }

    /// Adds the features that say what was recorded, and from which binaries.
    pub fn describe<'a>(&mut self, run: &Run, build_ids: impl Iterator<Item = (&'a str, Vec<u8>)>) {
        const HAS_SIZE: u16 = 1 << 15;
        let entry = |(path, mut id): (&str, Vec<u8>)| {
            let (len, mode) = (id.len() as u8, if path == KERNEL { misc::KERNEL } else { misc::USER });
            id.resize(20, 0);
            let path = padded(path);
            let header = u64::from(mode | HAS_SIZE) << 32 | (36 + path.len() as u64) << 48;
            [words([header]), vec![0xff; 4], id, vec![len, 0, 0, 0], path].concat()
        };
        let fitting = build_ids.filter(|(path, id)| (1..=20).contains(&id.len()) && path.len() < 4096);
        let event = |(attr, id): (&Attr, u64)| {
            [attr.to_bytes(), counted(1, [string(&attr.name()), words([id])])].concat()
        };
        let events = [counted(attr::SIZE, self.attrs.iter().zip(1..).map(event))];
        let features = [
            (feature::BUILD_ID, fitting.flat_map(entry).collect()),
            (feature::HOSTNAME, string(&run.host)),
            (feature::OSRELEASE, string(&run.kernel)),
            (feature::ARCH, if run.arch.is_empty() { Vec::new() } else { string(&run.arch) }),
            (feature::CMDLINE, counted(run.command.len(), run.command.iter().map(|word| string(word)))),
            (feature::EVENT_DESC, counted(self.attrs.len(), events)),
        ];
        self.features.extend(features.into_iter().filter(|(_, content)| !content.is_empty()));
    }
}
