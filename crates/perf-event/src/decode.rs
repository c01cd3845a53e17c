//! Bytes to [`Record`]s, by the layouts in `linux/perf_event.h`.

use crate::{Count, FileIdentity, Mapping, Record, Sample, Task};

/// The `PERF_SAMPLE_*` bits that can be decoded.
#[allow(missing_docs, reason = "they are the kernel's names")]
pub mod sample_type {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
}

/// The `PERF_FORMAT_*` bits that can be decoded.
#[allow(missing_docs, reason = "they are the kernel's names")]
pub mod read_format {
    pub const TOTAL_TIME_RUNNING: u64 = 1 << 1;
    pub const LOST: u64 = 1 << 4;
}

const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const UNTHROTTLE: u32 = 6;
const FORK: u32 = 7;
const READ: u32 = 8;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;

const MISC_MODE: u16 = 7;
const MISC_KERNEL: u16 = 1;
const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;
const REGISTERS_64: u64 = 2;

/// A record that is shorter than its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The attributes of an event that decide what its records look like. `sample_id_all` is taken as set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Bits of [`sample_type`].
    pub sample_type: u64,
    /// Bits of [`read_format`].
    pub read_format: u64,
    /// `sample_regs_user`.
    pub registers: u64,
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

    fn text(&self) -> Result<&'a [u8], Malformed> {
        Ok(std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| Malformed)?.to_bytes())
    }
}

impl Layout {
    #[inline]
    fn has(&self, bit: u64) -> bool {
        self.sample_type & bit != 0
    }

    /// The time of a whole record, header included, without decoding the rest.
    #[inline]
    pub fn time(&self, record: &[u8]) -> Result<u64, Malformed> {
        use sample_type::*;
        let words = |bits: u64| 8 * (self.sample_type & bits).count_ones() as usize;
        let at = match Fields(record).u32()? {
            SAMPLE => 8 + words(IP | TID),
            _ => record.len().checked_sub(words(TIME | CPU)).ok_or(Malformed)?,
        };
        Fields(record.get(at..).ok_or(Malformed)?).u64_if(self.has(TIME))
    }

    /// Decodes a whole record, header included.
    #[inline]
    pub fn decode<'a>(&self, record: &'a [u8]) -> Result<Record<'a>, Malformed> {
        let mut fields = Fields(record);
        let (kind, misc) = (fields.u32()?, fields.u32()? as u16);
        Ok(match kind {
            SAMPLE => Record::Sample(self.sample(misc, fields)?),
            MMAP2 => Record::Map { task: fields.task()?, mapping: mapping(misc, fields)? },
            COMM => Record::Name {
                task: fields.task()?,
                name: String::from_utf8_lossy(fields.text()?).into_owned(),
                exec: misc & MISC_COMM_EXEC != 0,
            },
            FORK | EXIT => {
                let [pid, parent_pid, tid, parent_tid] =
                    [fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?];
                let (task, parent) = (Task { pid, tid }, Task { pid: parent_pid, tid: parent_tid });
                if kind == FORK { Record::Fork { task, parent } } else { Record::Exit(task) }
            }
            READ => Record::Total { task: fields.task()?, count: self.count(fields.0)? },
            LOST => Record::Lost(fields.u64().and_then(|_id| fields.u64())?),
            THROTTLE => Record::Throttle,
            UNTHROTTLE => Record::Unthrottle,
            _ => Record::Other,
        })
    }

    /// Decodes what `read(2)` gives for an event.
    pub fn count(&self, bytes: &[u8]) -> Result<Count, Malformed> {
        let mut fields = Fields(bytes);
        Ok(Count {
            value: fields.u64()?,
            running_ns: fields.u64_if(self.read_format & read_format::TOTAL_TIME_RUNNING != 0)?,
            lost: fields.u64_if(self.read_format & read_format::LOST != 0)?,
        })
    }

    #[inline]
    fn sample<'a>(&self, misc: u16, mut fields: Fields<'a>) -> Result<Sample<'a>, Malformed> {
        use sample_type::*;
        let mut sample = Sample {
            in_kernel: misc & MISC_MODE == MISC_KERNEL,
            ip: fields.u64_if(self.has(IP))?,
            task: if self.has(TID) { fields.task()? } else { Task::default() },
            time: fields.u64_if(self.has(TIME))?,
            cpu: fields.u64_if(self.has(CPU))? as u32,
            period: fields.u64_if(self.has(PERIOD))?,
            ..Sample::default()
        };
        let depth = fields.u64_if(self.has(CALLCHAIN))?;
        sample.callchain = fields.bytes(depth.checked_mul(8).ok_or(Malformed)?)?.into();
        let abi = fields.u64_if(self.has(REGS_USER))?;
        if abi != 0 {
            let registers = fields.bytes(8 * u64::from(self.registers.count_ones()))?;
            sample.registers = if abi == REGISTERS_64 { registers } else { &[] }.into();
        }
        // The record always has room for the whole copy. A word after it says how much was filled.
        let room = fields.u64_if(self.has(STACK_USER))?;
        let mut copy = Fields(fields.bytes(room)?);
        sample.stack = copy.bytes(fields.u64_if(room != 0)?)?.into();
        Ok(sample)
    }
}

fn mapping(misc: u16, mut fields: Fields<'_>) -> Result<Mapping, Malformed> {
    let [start, len, offset] = [fields.u64()?, fields.u64()?, fields.u64()?];
    let mut file = Fields(fields.bytes(24)?);
    let identity = if misc & MISC_MMAP_BUILD_ID != 0 {
        let [len, ..] = file.array::<4>()?;
        FileIdentity::BuildId(file.bytes(len.into())?.to_vec())
    } else {
        let _device = file.u64()?;
        FileIdentity::Inode(file.u64()?, file.u64()?)
    };
    let _protection_and_flags = fields.u64()?;
    Ok(Mapping {
        start,
        end: start.checked_add(len).ok_or(Malformed)?,
        offset,
        path: fields.text()?.into(),
        identity,
    })
}
