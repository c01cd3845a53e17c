//! The messages of the package `OHOS.Developtools.Hiperf.Proto`, under hiperf's names.

use prost::{Message, Oneof};

/// What follows each length.
#[derive(Clone, PartialEq, Message)]
pub struct HiperfRecord {
    /// `None` for a kind that this release does not know.
    #[prost(oneof = "RecordBody", tags = "1, 2, 3, 4, 5")]
    pub record: Option<RecordBody>,
}

/// The kinds of record.
#[derive(Clone, PartialEq, Oneof)]
pub enum RecordBody {
    /// A sample.
    #[prost(message, tag = "1")]
    Sample(CallStackSample),
    /// The last record.
    #[prost(message, tag = "2")]
    Statistic(SampleStatistic),
    /// A module.
    #[prost(message, tag = "3")]
    File(SymbolTableFile),
    /// A thread, or its new name.
    #[prost(message, tag = "4")]
    Thread(VirtualThreadInfo),
    /// The first record.
    #[prost(message, tag = "5")]
    Info(ReportInfo),
}

/// A sample.
#[derive(Clone, PartialEq, Message)]
pub struct CallStackSample {
    /// When it was taken, in nanoseconds.
    #[prost(uint64, optional, tag = "1")]
    pub time: Option<u64>,
    /// The id of the thread that was running.
    #[prost(uint32, optional, tag = "2")]
    pub tid: Option<u32>,
    /// Its frames, innermost first.
    #[prost(message, repeated, tag = "3")]
    pub call_stack_frame: Vec<CallStackFrame>,
    /// How many events the sample stands for.
    #[prost(uint64, optional, tag = "4")]
    pub event_count: Option<u64>,
    /// Its event, as an index into [`ReportInfo::config_name`].
    #[prost(uint32, optional, tag = "5")]
    pub config_name_id: Option<u32>,
}

/// A frame of a sample.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct CallStackFrame {
    /// Its address in its file.
    #[prost(uint64, optional, tag = "1")]
    pub symbols_vaddr: Option<u64>,
    /// Its file's id, if the file is known.
    #[prost(uint32, optional, tag = "2")]
    pub symbols_file_id: Option<u32>,
    /// An index into its file's [`SymbolTableFile::function_name`], or -1.
    #[prost(int32, optional, tag = "3")]
    pub function_name_id: Option<i32>,
    /// Where its function started in the process.
    #[prost(uint64, optional, tag = "4")]
    pub loaded_vaddr: Option<u64>,
}

/// The totals of a recording.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SampleStatistic {
    /// The number of samples.
    #[prost(uint64, optional, tag = "1")]
    pub count: Option<u64>,
    /// The number of lost samples.
    #[prost(uint64, optional, tag = "2")]
    pub lost: Option<u64>,
}

/// A module and its names.
#[derive(Clone, PartialEq, Message)]
pub struct SymbolTableFile {
    /// Its id, from 0.
    #[prost(uint32, optional, tag = "1")]
    pub id: Option<u32>,
    /// The path of the binary on the device.
    #[prost(string, optional, tag = "2")]
    pub path: Option<String>,
    /// The names of its functions.
    #[prost(string, repeated, tag = "3")]
    pub function_name: Vec<String>,
}

/// A thread.
#[derive(Clone, PartialEq, Message)]
pub struct VirtualThreadInfo {
    /// The thread id.
    #[prost(uint32, optional, tag = "1")]
    pub tid: Option<u32>,
    /// The id of its process.
    #[prost(uint32, optional, tag = "2")]
    pub pid: Option<u32>,
    /// Its name, which the kernel may have cut in the middle of a character.
    #[prost(bytes = "vec", optional, tag = "3")]
    pub name: Option<Vec<u8>>,
}

/// What was recorded.
#[derive(Clone, PartialEq, Message)]
pub struct ReportInfo {
    /// The names of the events.
    #[prost(string, repeated, tag = "1")]
    pub config_name: Vec<String>,
    /// The command that was launched.
    #[prost(string, optional, tag = "2")]
    pub workload_cmd: Option<String>,
}
