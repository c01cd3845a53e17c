//! The parts of a file that are not records. One that is damaged is as good as absent.

use crate::attr::Attr;
use crate::format::{Cursor, feature, header_of, text};
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Features(pub BTreeMap<u8, Vec<u8>>);

impl Features {
    pub fn insert(&mut self, bit: u8, content: Vec<u8>) {
        self.0.insert(bit, content);
    }

    pub fn append(&mut self, bit: u8, content: &[u8]) {
        self.0.entry(bit).or_default().extend(content);
    }

    pub fn get(&self, bit: u8) -> Option<Cursor<'_>> {
        self.0.get(&bit).map(|content| Cursor(content))
    }

    pub fn string(&self, bit: u8) -> Option<String> {
        self.get(bit)?.string()
    }

    pub fn is_hiperfs(&self) -> bool {
        self.0.range(192..200).next().is_some()
    }

    /// The recorder's own command line. hiperf has one string for it.
    pub fn command_line(&self) -> Vec<String> {
        let words = self
            .get(feature::CMDLINE)
            .filter(|_| !self.is_hiperfs())
            .and_then(|mut it| it.list(Cursor::string));
        words.unwrap_or_else(|| {
            self.string(feature::CMDLINE).unwrap_or_default().split_whitespace().map(Into::into).collect()
        })
    }

    /// simpleperf's keys and values.
    pub fn meta(&self) -> BTreeMap<String, String> {
        let pairs =
            self.get(feature::SIMPLEPERF_META).map(|it| it.all(|pair| pair.c_string().zip(pair.c_string())));
        pairs.into_iter().flatten().collect()
    }

    /// Paths and their build ids. One of less than 20 bytes may be padded with zeros.
    pub fn build_ids(&self) -> Vec<(String, Vec<u8>)> {
        const HAS_SIZE: u16 = 1 << 15;
        let entry = |entries: &mut Cursor<'_>| {
            let size = Cursor(entries.0).u64()? >> 48;
            let record = entries.bytes(size as usize)?;
            let (id, path) = record.get(12..)?.split_at_checked(24)?;
            let len = if header_of(record).1 & HAS_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 };
            Some((text(path), id[..len].to_vec()))
        };
        self.get(feature::BUILD_ID).map(|it| it.all(entry)).unwrap_or_default()
    }

    pub fn name_events(&self, attrs: &mut [Attr]) {
        let described = self.get(feature::EVENT_DESC).and_then(|mut fields| {
            let (count, attr_size) = (fields.u32()?, fields.u32()?);
            let event = |_| {
                let ids = fields.bytes(attr_size as usize).and_then(|_| fields.u32())?;
                let name = fields.string()?;
                fields.bytes(8 * ids as usize).map(|_| name)
            };
            (0..count).map(event).collect::<Option<Vec<_>>>()
        });
        // A line each of `name,type,config`.
        let listed = || {
            Some(
                self.meta()
                    .get("event_type_info")?
                    .lines()
                    .filter_map(|line| line.split(',').next())
                    .map(Into::into)
                    .collect(),
            )
        };
        let names = described.or_else(listed).filter(|names| names.len() == attrs.len());
        for (attr, name) in
            attrs.iter_mut().zip(names.into_iter().flatten()).filter(|(_, name)| !name.is_empty())
        {
            attr.name = Some(name);
        }
    }
}
