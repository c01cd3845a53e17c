//! The perf.data file, by `tools/perf/Documentation/perf.data-file-format.txt` in Linux, with what hiperf
//! and simpleperf add to it.
//!
//! ```text
//! header │ attributes and their ids │ records │ a table of features │ features
//! ```
//!
//! In *pipe mode* there is only a short header, and attributes and features come as records.

mod attr;
mod container;
mod convert;
mod dump;
mod features;
mod format;
mod read;
mod records;
mod tracing;
mod write;

pub use convert::{sample_to_input, to_input};
pub use dump::{Parts, RawSample, dump, raw_sample, write_frames};
pub use read::{LookupContext, read};
pub use write::{Description, Journal, write};

/// Visits the records that can be decoded, in the file's order, which is not that of time.
pub fn for_each_record(
    input: impl std::io::Read + std::io::Seek,
    mut visit: impl FnMut(calor_perf_event::PerfRecord<'_>),
) -> Result<(), Error> {
    let mut file = container::Container::open(input)?;
    let attrs = file.attrs.clone();
    file.for_each_record(|raw, attr, _| {
        if let Some(Ok(record)) = attr.map(|attr| attrs[attr].layout.decode(raw.bytes)) {
            visit(record);
        }
        Ok(())
    })?;
    Ok(())
}

/// Why a file could not be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is no perf.data that can be read, for this reason.
    #[error("{0}")]
    Invalid(&'static str),
    /// The profile that Calor put in it is damaged.
    #[error(transparent)]
    Store(#[from] calor_store::Error),
}
