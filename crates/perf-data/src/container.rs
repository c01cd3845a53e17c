//! Finds the attributes, the features and the data of a file, in either mode.

use crate::Error;
use crate::attr::Attr;
use crate::features::Features;
use crate::format::{Cursor, HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, feature, header_of, text, user};
use crate::records::{self, RawRecord};
use calor_perf_event::abi::kind;
use rustc_hash::FxHashMap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

/// As many as a `.calor` file holds.
const MAX_ATTRS: usize = 4096;
/// For the attributes, their ids and the features together. A large Android recording has 50 MB of symbols.
const MAX_METADATA: u64 = 1 << 30;
const DAMAGED: Error = Error::Invalid("its perf.data header is damaged or cut short");

pub(crate) struct Container<R> {
    input: R,
    size: u64,
    metadata_bytes: u64,
    /// The first 104 bytes, or 16 in pipe mode.
    pub header: Vec<u8>,
    pub data: Range<u64>,
    pub attrs: Vec<Attr>,
    pub features: Features,
    /// False if the recorder never completed the header, or the file ends early.
    pub is_finished: bool,
}

fn section(cursor: &mut Cursor<'_>) -> Option<Range<u64>> {
    let (offset, size) = (cursor.u64()?, cursor.u64()?);
    Some(offset..offset.checked_add(size)?)
}

impl<R: Read + Seek> Container<R> {
    pub fn open(mut input: R) -> Result<Self, Error> {
        let size = input.seek(SeekFrom::End(0))?;
        let (header, attrs, features) = Default::default();
        let mut file =
            Self { input, size, metadata_bytes: 0, header, data: 0..0, attrs, features, is_finished: true };
        let start = file.bytes(0..PIPE_HEADER_SIZE)?.ok_or(DAMAGED)?;
        let header_size = match Cursor(&start).bytes(8) {
            Some(magic) if magic == MAGIC => Cursor(&start[8..]).u64().ok_or(DAMAGED)?,
            Some(b"2ELIFREP") => {
                return Err(Error::Invalid(
                    "it was recorded on a big-endian machine; convert it there with `perf script`",
                ));
            }
            _ => return Err(Error::Invalid("not a perf.data file")),
        };
        file.header = file.bytes(0..header_size.min(HEADER_SIZE))?.ok_or(DAMAGED)?;
        if header_size == PIPE_HEADER_SIZE { file.read_pipe() } else { file.read_sections() }?;
        if file.attrs.is_empty() {
            return Err(Error::Invalid("it describes no event"));
        } else if file.features.get(feature::DIR_FORMAT).is_some() {
            return Err(Error::Invalid(
                "it is one part of a recording made with --threads; join the parts with `perf inject`",
            ));
        }
        file.features.name_events(&mut file.attrs);
        Ok(file)
    }

    /// `None` if the file does not have them all.
    fn bytes(&mut self, range: Range<u64>) -> Result<Option<Vec<u8>>, Error> {
        if range.end > self.size {
            return Ok(None);
        }
        self.metadata_bytes += range.end - range.start;
        if self.metadata_bytes > MAX_METADATA {
            return Err(Error::Invalid("its attributes and features are over the limit of 1 GB"));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.input.seek(SeekFrom::Start(range.start))?;
        self.input.read_exact(&mut bytes)?;
        Ok(Some(bytes))
    }

    fn read_sections(&mut self) -> Result<(), Error> {
        let header = self.header.clone();
        let mut fields = Cursor(header.get(16..).ok_or(DAMAGED)?);
        let attr_size = fields.u64().filter(|size| (32..=4096).contains(size)).ok_or(DAMAGED)? as usize;
        let attrs = section(&mut fields).ok_or(DAMAGED)?;
        let data = section(&mut fields).ok_or(DAMAGED)?;
        let types = section(&mut fields);
        for entry in self.bytes(attrs)?.ok_or(DAMAGED)?.chunks_exact(attr_size) {
            let (attr, ids) = entry.split_at(attr_size - 16);
            let ids = self.bytes(section(&mut Cursor(ids)).ok_or(DAMAGED)?)?.ok_or(DAMAGED)?;
            add_attr(&mut self.attrs, attr, &ids)?;
        }
        if let Some(types) = types {
            for entry in self.bytes(types)?.unwrap_or_default().chunks_exact(72) {
                name_by_config(&mut self.attrs, entry);
            }
        }

        // The size of the data is written last.
        self.is_finished = !data.is_empty() && data.end <= self.size;
        self.data = data.start.min(self.size)..if self.is_finished { data.end } else { self.size };
        if data.is_empty() {
            return Ok(());
        }
        let bits = (0..=u8::MAX)
            .filter(|&bit| fields.0.get(usize::from(bit / 8)).is_some_and(|byte| byte >> (bit % 8) & 1 == 1));
        for (bit, at) in bits.zip((self.data.end..).step_by(16)) {
            if let Some(place) = self.bytes(at..at + 16)?.and_then(|entry| section(&mut Cursor(&entry)))
                && let Some(content) = self.bytes(place)?
            {
                self.features.insert(bit, content);
            } else {
                self.is_finished = false;
            }
        }
        Ok(())
    }

    fn read_pipe(&mut self) -> Result<(), Error> {
        self.data = PIPE_HEADER_SIZE..self.size;
        self.input.seek(SeekFrom::Start(self.data.start))?;
        let (attrs, features) = (&mut self.attrs, &mut self.features);
        records::for_each_packed(&mut self.input, |RawRecord { bytes: record, .. }| {
            let mut fields = Cursor(&record[8..]);
            match header_of(record).0 {
                user::ATTR => {
                    let size = fields.0.get(4..).and_then(|rest| Cursor(rest).u32()).ok_or(DAMAGED)?;
                    add_attr(attrs, fields.bytes((size as usize).max(64)).ok_or(DAMAGED)?, fields.0)?;
                }
                user::EVENT_TYPE => name_by_config(attrs, fields.0),
                user::BUILD_ID => features.append(feature::BUILD_ID, record),
                user::FEATURE => {
                    if let Some(Ok(bit)) = fields.u64().map(u8::try_from) {
                        features.insert(bit, fields.0.into());
                    }
                }
                user::EVENT_UPDATE => {
                    const NAME: u64 = 2;
                    if let (Some(NAME), Some(id)) = (fields.u64(), fields.u64()) {
                        for attr in attrs.iter_mut().filter(|attr| attr.ids.contains(&id)) {
                            attr.name = Some(text(fields.0));
                        }
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Visits each record with the position of its attribute, which is `None` for a sample whose id no
    /// attribute has. False if the data is damaged or cut short.
    pub fn for_each_record(
        &mut self,
        mut visit: impl FnMut(RawRecord<'_>, Option<usize>, &Ids) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let mut ids = Ids::default();
        for (position, attr) in self.attrs.iter().enumerate() {
            ids.extend(attr.ids.iter().map(|&id| (id, position)));
        }
        let (first, count) = (self.attrs[0].layout, self.attrs.len());
        self.input.seek(SeekFrom::Start(self.data.start))?;
        records::for_each(self.input.by_ref().take(self.data.end - self.data.start), |record| {
            let (kind, _) = header_of(record.bytes);
            if kind == user::EVENT_ID {
                let mut pairs = Cursor(record.bytes.get(16..).unwrap_or_default());
                while let (Some(position), Some(id)) = (pairs.u64(), pairs.u64()) {
                    if position < count as u64 {
                        ids.insert(id, position as usize);
                    }
                }
            }
            // All attributes have the id in the same place. Records that a tool made up have none, or 0.
            let id = if count > 1 && kind < user::FIRST { first.id(record.bytes).unwrap_or(0) } else { 0 };
            let position = match id {
                0 => Some(0),
                _ if kind == kind::SAMPLE => ids.get(&id).copied(),
                _ => ids.get(&id).copied().or(Some(0)),
            };
            visit(record, position, &ids)
        })
    }
}

/// The position of the attribute that each id belongs to.
pub(crate) type Ids = FxHashMap<u64, usize>;

fn add_attr(attrs: &mut Vec<Attr>, bytes: &[u8], ids: &[u8]) -> Result<(), Error> {
    attrs.push(Attr::parse(bytes, Cursor(ids).all(Cursor::u64)));
    if attrs.len() > MAX_ATTRS {
        Err(Error::Invalid("it has more events than the limit of 4,096"))
    } else {
        Ok(())
    }
}

/// Before 2013, perf gave the name of a tracepoint after its `config`.
fn name_by_config(attrs: &mut [Attr], entry: &[u8]) {
    let mut fields = Cursor(entry);
    let config = fields.u64();
    for attr in attrs {
        if Some(attr.code.config[0]) == config && attr.code.generic_name().is_none() {
            attr.name = Some(text(fields.0));
        }
    }
}
