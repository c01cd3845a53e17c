//! Tells a format from the start of an input. A file's name plays no part.

use crate::aggregation::{bpftrace, dtrace};
use crate::{Error, folded, ftrace, hiperf, lines, perf_script, pprof};
use std::io::Read;

/// Enough for the longest magic.
pub(crate) const MAGIC_BYTES: u64 = 10;
/// Enough to get past the comments of `perf script --header -I` on a large machine.
pub(crate) const HEAD_BYTES: u64 = 1 << 20;
/// Text is judged by this many lines, so that one bad line is named and not taken for another format.
const MAX_JUDGED_LINES: usize = 200;

/// A format that Calor reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    /// Calor's own.
    Calor,
    /// The recordings of Linux perf, hiperf and simpleperf, in either byte order.
    PerfData,
    /// A tar archive, as `calor hotspot --package` writes.
    Package,
    /// The formats of V8, Chrome, speedscope and the Firefox Profiler, which only the whole of a file tells apart.
    Json,
    /// Folded stacks.
    Folded,
    /// The text of `perf script`.
    PerfScript,
    /// The stacks that DTrace prints.
    Dtrace,
    /// The stacks that bpftrace prints.
    Bpftrace,
    /// ftrace's text, as the library's captures are.
    Ftrace,
    /// pprof's protobuf.
    Pprof,
    /// What `hiperf report --proto` writes.
    HiperfProto,
}

pub(crate) fn by_magic(head: &[u8]) -> Option<InputFormat> {
    let magics: [(&[u8], _); 4] = [
        (b"\x89CALOR\r\n", InputFormat::Calor),
        (b"PERFILE2", InputFormat::PerfData),
        (b"2ELIFREP", InputFormat::PerfData),
        (hiperf::proto::MAGIC, InputFormat::HiperfProto),
    ];
    magics.into_iter().find(|(magic, _)| head.starts_with(magic)).map(|(_, format)| format)
}

/// For the formats that have no magic. `is_whole` says that nothing follows `head`.
pub(crate) fn by_content(head: &[u8], is_whole: bool) -> Result<InputFormat, Error> {
    if matches!(head.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")) {
        return Ok(InputFormat::Package);
    } else if pprof::is_pprof(head) {
        return Ok(InputFormat::Pprof);
    }
    let mut text = String::new();
    lines::decoded(head).read_to_string(&mut text)?;
    if text.contains('\0') {
        let is_wide = head.iter().take(64).filter(|&&byte| byte == 0).count() == head.len().min(64) / 2;
        return Err(Error::Unknown(if is_wide {
            "perhaps UTF-16 without a byte-order mark, and "
        } else {
            ""
        }));
    }
    let after = |mark| text.trim_start().strip_prefix(mark).map(str::trim_start);
    if after('{').is_some_and(|rest| rest.starts_with(['"', '}']))
        || after('[').is_some_and(|rest| rest.starts_with(['{', ']']))
    {
        return Ok(InputFormat::Json);
    } else if ftrace::is_trace(&text) {
        return Ok(InputFormat::Ftrace);
    }
    let content = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    // A script may print any amount before its stacks.
    if content.clone().any(bpftrace::is_typical) {
        return Ok(InputFormat::Bpftrace);
    }
    let judged: Vec<_> = content.take(MAX_JUDGED_LINES).collect();
    // Under a sample's first line, a frame needs no particular indentation.
    let has_sample = judged.iter().any(|line| perf_script::starts_sample(line));
    let is_perf = |line: &str| perf_script::is_typical(line) || has_sample && perf_script::is_frame(line);
    let perf = judged.iter().filter(|line| is_perf(line)).count();
    let folded = judged.iter().filter(|line| folded::is_stack(line) && !is_perf(line)).count();
    let dtrace = judged.iter().filter(|line| dtrace::is_typical(line)).count();
    // DTrace's counts and the rows of its histograms end in a number too.
    let is_named = |line: &str| line.trim().parse::<u64>().is_err() && !line.contains('|');
    let named = judged.iter().filter(|line| folded::is_stack(line) && is_named(line)).count();
    match judged[..] {
        [] if text.trim().is_empty() => Err(Error::Unknown("empty, ")),
        [] => Err(Error::Unknown("nothing but comments, ")),
        // One stack so deep that its weight is out of sight.
        [line] if !is_whole && line.contains(';') => Ok(InputFormat::Folded),
        _ if dtrace > perf && !has_sample && dtrace * 2 > named => Ok(InputFormat::Dtrace),
        _ if perf > 0 && perf >= folded && perf * 4 >= judged.len() => Ok(InputFormat::PerfScript),
        _ if folded * 3 >= judged.len() => Ok(InputFormat::Folded),
        _ => Err(Error::Unknown("")),
    }
}
