//! `hiperf report --proto`: a magic, a version of 16 bits, and then protobuf records, each after its length in
//! 32 bits. A length of 0 ends them.

mod messages;
mod read;
mod write;

pub use messages::{
    CallStackFrame, CallStackSample, HiperfRecord, RecordBody, ReportInfo, SampleStatistic, SymbolTableFile,
    VirtualThreadInfo,
};
pub use read::{Records, read};
pub use write::write;

/// The first bytes of the file.
pub const MAGIC: &[u8] = b"HIPERF_PB_";
/// The only version.
pub const VERSION: u16 = 1;
