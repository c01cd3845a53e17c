//! Bytes to [`PerfRecord`]s, by the layouts in `linux/perf_event.h`.

use crate::abi::{kind, misc, read_format, sample_type};
use crate::{Count, FileIdentity, Mapping, PerfRecord, PerfSample, Switch, Task};

const REGISTERS_64: u64 = 2;
const BRANCH_HW_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// A record that is shorter than its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The attributes of an event that decide what its records look like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Bits of [`sample_type`].
    pub sample_type: u64,
    /// Bits of [`read_format`].
    pub read_format: u64,
    /// `sample_regs_user`.
    pub registers: u64,
    /// `branch_sample_type`.
    pub branches: u64,
    /// `sample_id_all`: whether the other records end in some of a sample's fields.
    pub trailer: bool,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    fn bytes(&mut self, len: u64) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..usize::try_from(len).map_err(|_| Malformed)?).ok_or(Malformed)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.bytes(N as u64)?.try_into().map_err(|_| Malformed)
    }

    #[inline]
    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    fn u64_if(&mut self, present: bool) -> Result<u64, Malformed> {
        if present { self.u64() } else { Ok(0) }
    }

    #[inline]
    fn task(&mut self) -> Result<Task, Malformed> {
        Ok(Task { pid: self.u32()?, tid: self.u32()? })
    }

    /// A count, and then that many items of `size` bytes.
    #[inline]
    fn list_if(&mut self, present: bool, size: u64) -> Result<&'a [u8], Malformed> {
        let count = self.u64_if(present)?;
        self.bytes(count.checked_mul(size).ok_or(Malformed)?)
    }

    fn text(&self) -> Result<&'a [u8], Malformed> {
        Ok(std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| Malformed)?.to_bytes())
    }
}

impl Layout {
    #[inline]
    fn has(&self, bit: u64) -> bool {
        self.sample_type & bit != 0
    }

    /// The word of the field `bit`, which in a sample has the fields `before` in front of it, and in another
    /// record the fields `after` behind it. 0 if the record has no such field.
    #[inline]
    fn word(&self, record: &[u8], bit: u64, before: u64, after: u64) -> Result<u64, Malformed> {
        let size = |bits: u64| 8 * (self.sample_type & bits).count_ones() as usize;
        let at = match Fields(record).u32()? {
            kind::SAMPLE => 8 + size(before),
            _ if self.trailer => record.len().checked_sub(size(bit | after)).ok_or(Malformed)?,
            _ => return Ok(0),
        };
        Fields(record.get(at..).ok_or(Malformed)?).u64_if(self.has(bit))
    }

    /// The time of a whole record, header included, without decoding the rest.
    #[inline]
    pub fn time(&self, record: &[u8]) -> Result<u64, Malformed> {
        use sample_type::*;
        self.word(record, TIME, IDENTIFIER | IP | TID, ID | STREAM_ID | CPU | IDENTIFIER)
    }

    /// The id of its event, in the same way.
    #[inline]
    pub fn id(&self, record: &[u8]) -> Result<u64, Malformed> {
        use sample_type::*;
        if self.has(IDENTIFIER) {
            self.word(record, IDENTIFIER, 0, 0)
        } else {
            self.word(record, ID, IP | TID | TIME | ADDR, STREAM_ID | CPU)
        }
    }

    /// Decodes a whole record, header included.
    #[inline]
    pub fn decode<'a>(&self, record: &'a [u8]) -> Result<PerfRecord<'a>, Malformed> {
        let mut fields = Fields(record);
        let (kind, misc) = (fields.u32()?, fields.u32()? as u16);
        Ok(match kind {
            kind::SAMPLE => PerfRecord::Sample(self.sample(misc, fields)?),
            kind::MMAP | kind::MMAP2 => {
                PerfRecord::Map { task: fields.task()?, mapping: mapping(kind, misc, fields)? }
            }
            kind::COMM => PerfRecord::Name {
                task: fields.task()?,
                name: String::from_utf8_lossy(fields.text()?).into_owned(),
                exec: misc & misc::COMM_EXEC != 0,
            },
            kind::FORK | kind::EXIT => {
                let [pid, parent_pid, tid, parent_tid] =
                    [fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?];
                let (task, parent) = (Task { pid, tid }, Task { pid: parent_pid, tid: parent_tid });
                if kind == kind::FORK { PerfRecord::Fork { task, parent } } else { PerfRecord::Exit(task) }
            }
            kind::READ => PerfRecord::Total { task: fields.task()?, count: self.count(fields.0)? },
            kind::SWITCH | kind::SWITCH_CPU_WIDE if self.trailer && self.has(sample_type::TID) => {
                let _other_thread = fields.u64_if(kind == kind::SWITCH_CPU_WIDE)?;
                let kind = match (misc & misc::SWITCH_OUT, misc & misc::SWITCH_OUT_PREEMPT) {
                    (0, _) => Switch::In,
                    (_, 0) => Switch::Blocked,
                    _ => Switch::Preempted,
                };
                PerfRecord::Switch { task: fields.task()?, time: self.time(record)?, kind }
            }
            kind::LOST => PerfRecord::Lost(fields.u64().and_then(|_id| fields.u64())?),
            kind::THROTTLE => PerfRecord::Throttle,
            kind::UNTHROTTLE => PerfRecord::Unthrottle,
            _ => PerfRecord::Other,
        })
    }

    /// Decodes what `read(2)` gives for an event.
    pub fn count(&self, bytes: &[u8]) -> Result<Count, Malformed> {
        self.counts(bytes)?.first().copied().ok_or(Malformed)
    }

    /// The same, for each event of a group.
    pub fn counts(&self, bytes: &[u8]) -> Result<Vec<Count>, Malformed> {
        use read_format::*;
        let has = |bit| self.read_format & bit != 0;
        let mut fields = Fields(bytes);
        let first = fields.u64()?;
        let enabled_ns = fields.u64_if(has(TOTAL_TIME_ENABLED))?;
        let running_ns = fields.u64_if(has(TOTAL_TIME_RUNNING))?;
        let count = |_| {
            let value = if has(GROUP) { fields.u64()? } else { first };
            Ok(Count {
                value,
                enabled_ns,
                running_ns,
                id: fields.u64_if(has(ID))?,
                lost: fields.u64_if(has(LOST))?,
            })
        };
        (0..if has(GROUP) { first } else { 1 }).map(count).collect()
    }

    fn size_of_counts(&self, fields: &Fields<'_>) -> Result<u64, Malformed> {
        use read_format::*;
        let words = |bits: u64| u64::from((self.read_format & bits).count_ones());
        let events = if words(GROUP) == 1 { Fields(fields.0).u64()?.min(u16::MAX.into()) } else { 1 };
        Ok(8 * (words(GROUP | TOTAL_TIME_ENABLED | TOTAL_TIME_RUNNING) + events * (1 + words(ID | LOST))))
    }

    /// Most fields after the stack, such as a weight or a data source, are left alone.
    #[inline]
    fn sample<'a>(&self, misc: u16, mut fields: Fields<'a>) -> Result<PerfSample<'a>, Malformed> {
        use sample_type::*;
        let mut sample = PerfSample {
            in_kernel: misc & misc::MODE == misc::KERNEL,
            id: fields.u64_if(self.has(IDENTIFIER))?,
            ip: fields.u64_if(self.has(IP))?,
            task: if self.has(TID) { fields.task()? } else { Task::default() },
            time: fields.u64_if(self.has(TIME))?,
            ..PerfSample::default()
        };
        sample.address = fields.u64_if(self.has(ADDR))?;
        sample.id = if self.has(ID) { fields.u64()? } else { sample.id };
        let _stream = fields.u64_if(self.has(STREAM_ID))?;
        sample.cpu = fields.u64_if(self.has(CPU))? as u32;
        sample.period = fields.u64_if(self.has(PERIOD))?;
        if self.has(READ) {
            sample.counts = fields.bytes(self.size_of_counts(&fields)?)?.into();
        }
        sample.callchain = fields.list_if(self.has(CALLCHAIN), 8)?.into();
        if self.has(RAW) {
            let size = fields.u32()?;
            sample.fields = fields.bytes(size.into())?.into();
        }
        if self.has(BRANCH_STACK) {
            let count = fields.u64()?.min(u16::MAX.into());
            let _index = fields.u64_if(self.branches & BRANCH_HW_INDEX != 0)?;
            sample.branches = fields.bytes(24 * count)?.into();
            fields.bytes(if self.branches & BRANCH_COUNTERS != 0 { 8 * count } else { 0 })?;
        }
        if self.has(REGS_USER) {
            let abi = fields.u64()?;
            let words = if abi == 0 { 0 } else { self.registers.count_ones() };
            let registers = fields.bytes(8 * u64::from(words))?;
            sample.registers = if abi == REGISTERS_64 { registers } else { &[] }.into();
            (sample.register_mask, sample.kernel_only) = (self.registers, abi == 0 && sample.in_kernel);
        }
        fields.list_if(self.has(SERVER_PIDS), 8)?;
        // The record always has room for the whole copy. A word after it says how much was filled.
        let mut copy = Fields(fields.list_if(self.has(STACK_USER), 1)?);
        sample.stack = copy.bytes(fields.u64_if(!copy.0.is_empty())?)?.into();
        sample.page_size = fields.u64_if(self.has(DATA_PAGE_SIZE) && !self.has(BEFORE_PAGE_SIZE))?;
        Ok(sample)
    }
}

fn mapping(kind: u32, misc: u16, mut fields: Fields<'_>) -> Result<Mapping, Malformed> {
    let [start, len, offset] = [fields.u64()?, fields.u64()?, fields.u64()?];
    let mut identity = FileIdentity::Unknown;
    if kind == kind::MMAP2 {
        let mut file = Fields(fields.bytes(24)?);
        identity = if misc & misc::MMAP_BUILD_ID != 0 {
            let [len, ..] = file.array::<4>()?;
            FileIdentity::BuildId(file.bytes(len.into())?.to_vec())
        } else {
            let _device = file.u64()?;
            FileIdentity::Inode(file.u64()?, file.u64()?)
        };
        let _protection_and_flags = fields.u64()?;
    }
    let path = fields.text()?.into();
    Ok(Mapping { start, end: start.saturating_add(len), offset, path, identity })
}
