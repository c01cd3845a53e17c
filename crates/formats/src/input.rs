//! The way in for every input: unpacking, the limits on size, and the choice of a reader.

use crate::detect::{self, InputFormat};
use crate::limited::Limited;
use crate::limits::{FREE_EXPANSION, MAX_EXPANSION, MAX_GZIP_LAYERS, MAX_INPUT};
use crate::{Detail, Error, aggregation, error, folded, ftrace, hiperf, json, perf_script, pprof};
use calor_profile::Profile;
use flate2::read::MultiGzDecoder;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// An input whose format is known.
pub struct Opened<'a> {
    /// Its format.
    pub format: InputFormat,
    /// Its bytes from the first, without any gzip. Reading fails once they are over a limit.
    pub stream: Box<dyn Read + Send + 'a>,
}

/// Takes off any gzip, and tells the format from the first bytes.
pub fn open<'a>(input: impl Read + Send + 'a) -> Result<Opened<'a>, Error> {
    let packed = Arc::new(AtomicU64::new(0));
    let mut stream: Box<dyn Read + Send + 'a> = Box::new(Counted { input, count: packed.clone() });
    let mut head = Vec::new();
    for layers in 0.. {
        error::check_limit(layers, MAX_GZIP_LAYERS, "layers of gzip")?;
        stream.by_ref().take(detect::MAGIC_BYTES).read_to_end(&mut head)?;
        if !head.starts_with(GZIP_MAGIC) {
            break;
        }
        let decoder = MultiGzDecoder::new(Cursor::new(std::mem::take(&mut head)).chain(stream));
        stream = Box::new(Unpacked { decoder, packed: packed.clone(), unpacked: 0 });
    }
    let format = match detect::by_magic(&head) {
        Some(format) => format,
        None => {
            let more = stream.by_ref().take(detect::HEAD_BYTES).read_to_end(&mut head)?;
            detect::by_content(&head, (more as u64) < detect::HEAD_BYTES)?
        }
    };
    Ok(Opened { format, stream: Box::new(Limited::new(Cursor::new(head).chain(stream), MAX_INPUT)) })
}

impl Opened<'_> {
    /// Reads any format but perf.data and packages, whose readers live in other crates.
    pub fn read(self, detail: Detail) -> Result<Profile, Error> {
        match self.format {
            InputFormat::Calor => Ok(calor_store::Reader::new(self.stream)?.read_all(detail)?),
            InputFormat::PerfData | InputFormat::Package => {
                Err(Error::invalid("it is perf.data or a package, which this reader does not take"))
            }
            InputFormat::Json => json::read(self.stream, detail),
            InputFormat::Folded => folded::read(self.stream),
            InputFormat::PerfScript => perf_script::read(self.stream, detail),
            InputFormat::Dtrace => aggregation::dtrace::read(self.stream, detail),
            InputFormat::Bpftrace => aggregation::bpftrace::read(self.stream, detail),
            InputFormat::Ftrace => ftrace::read(self.stream, detail),
            InputFormat::Pprof => pprof::read(self.stream, detail),
            InputFormat::HiperfProto => hiperf::proto::read(self.stream, detail),
        }
    }
}

struct Counted<R> {
    input: R,
    count: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&count| _ = self.count.fetch_add(count as u64, Relaxed))
    }
}

struct Unpacked<R> {
    decoder: MultiGzDecoder<R>,
    /// The bytes taken from the file itself, outside every layer.
    packed: Arc<AtomicU64>,
    unpacked: u64,
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        let count = self.decoder.read(buffer).map_err(|cause| match cause.kind() {
            InvalidInput | UnexpectedEof => {
                io::Error::new(InvalidData, format!("its gzip is cut short or damaged: {cause}"))
            }
            _ => cause,
        })?;
        self.unpacked += count as u64;
        if self.unpacked > FREE_EXPANSION && self.unpacked / MAX_EXPANSION > self.packed.load(Relaxed) {
            let what = "times its size when unpacked; if it is a real profile, unpack it first";
            return Err(io::Error::other(Error::Limit { limit: MAX_EXPANSION, what }));
        }
        Ok(count)
    }
}
