//! Tells the files that Calor writes from others, by how they begin and end.

use flate2::read::GzDecoder;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// How many bytes are read at each end of a file. A report's title and its notes may both be long.
const EXCERPT_BYTES: u64 = 256 << 10;
/// A page has its title, and a package the keys of its manifest, within this many bytes.
const HEADER_BYTES: usize = 4096;

/// What an output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A `.calor` file, or perf.data with or without gzip.
    Profile,
    /// The HTML page of a profile.
    Page,
    /// The archive of `hotspot --package`.
    Package,
    /// The text, CSV, Markdown or JSON of `report`, `diff`, `annotate`, `dump` or `hotspot`.
    Report,
    /// The text of `stat`.
    Counts,
    /// What `--logpath` writes.
    Log,
    /// Folded stacks.
    Folded,
    /// One of Calor's flame graphs as a picture.
    Svg,
    /// A gzipped pprof profile.
    Pprof,
    /// Calor's export for the Firefox Profiler.
    Firefox,
    /// Calor's export for speedscope.
    Speedscope,
    /// Calor's export as a .cpuprofile.
    CpuProfile,
    /// Calor's export as a Chrome trace.
    ChromeTrace,
    /// The text of `perf script`.
    PerfScript,
    /// Calor's export as an SQLite database.
    Sqlite,
    /// hiperf's protobuf report.
    HiperfProto,
    /// Something that cannot be told by its contents.
    Other,
}

impl FileKind {
    /// Its name in a message.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Profile => "a profile",
            Self::Page => "one of Calor's pages",
            Self::Package => "one of Calor's packages",
            Self::Report => "one of Calor's reports",
            Self::Counts => "a file of counts",
            Self::Log => "one of Calor's logs",
            Self::Folded => "a file of folded stacks",
            Self::Svg => "one of Calor's flame graphs",
            Self::Pprof => "a pprof profile",
            Self::Firefox => "one of Calor's exports for the Firefox Profiler",
            Self::Speedscope => "one of Calor's exports for speedscope",
            Self::CpuProfile => "a .cpuprofile that Calor wrote",
            Self::ChromeTrace => "a Chrome trace that Calor wrote",
            Self::PerfScript => "the text of `perf script`",
            Self::Sqlite => "one of Calor's databases",
            Self::HiperfProto => "a protobuf report",
            Self::Other => "empty",
        }
    }

    /// Whether the file that is replaced stays as `NAME.old`. The others can be made again.
    pub(crate) fn keeps_old(self) -> bool {
        matches!(self, Self::Profile | Self::Package)
    }

    /// False if `path` is a regular file that is neither empty nor known to be of this kind.
    pub fn may_replace_file(self, path: &Path) -> bool {
        !path.is_file() || File::open(path).and_then(|mut file| self.may_replace(&mut file)).unwrap_or(false)
    }

    /// Whether a file is empty or of this kind.
    pub(crate) fn may_replace(self, file: &mut File) -> io::Result<bool> {
        let head = read_excerpt(file, 0)?;
        let text = || String::from_utf8_lossy(&head);
        let header = String::from_utf8_lossy(&head[..head.len().min(HEADER_BYTES)]);
        let is_of_kind = match self {
            Self::Profile => is_profile(&head),
            Self::Page => header.starts_with("<!doctype html>") && header.contains("<title>Calor</title>"),
            Self::Package => header.starts_with("manifest.json\0") && header.contains("\"bodies\""),
            Self::Report => {
                let tail_start = file.metadata()?.len().saturating_sub(EXCERPT_BYTES);
                is_report(&text(), &String::from_utf8_lossy(&read_excerpt(file, tail_start)?))
            }
            Self::Counts => header.starts_with("# started on ") || header.lines().any(is_hiperf_heading),
            Self::Log => is_log(&header),
            Self::Folded => is_folded(&text(), head.len() as u64 == EXCERPT_BYTES),
            Self::Svg => {
                header.contains("font-size=\"12\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>")
            }
            Self::Pprof => is_pprof(&head),
            Self::Firefox => header.starts_with('{') && header.contains("\"meta\":{\"calorEvent\":"),
            Self::Speedscope => {
                header.starts_with("{\"$schema\":") && header.contains("\"exporter\":\"calor\"")
            }
            Self::CpuProfile => header.starts_with("{\"aotTime\":"),
            Self::ChromeTrace => header.starts_with("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n"),
            Self::PerfScript => is_perf_script(&text()),
            Self::Sqlite => {
                header.starts_with("SQLite format 3\0") && text().contains("CREATE VIEW self_weights")
            }
            Self::HiperfProto => header.starts_with("HIPERF_PB_"),
            Self::Other => false,
        };
        Ok(head.is_empty() || is_of_kind)
    }
}

/// Whether a recording of this name is to be perf.data.
pub fn is_perf_data(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "data")
}

fn read_excerpt(file: &mut File, start: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.by_ref().take(EXCERPT_BYTES).read_to_end(&mut bytes)?;
    file.rewind()?;
    Ok(bytes)
}

/// The first bytes of what a gzip stream holds.
fn gunzipped_start<const N: usize>(head: &[u8]) -> Option<[u8; N]> {
    let mut start = [0; N];
    GzDecoder::new(head).read_exact(&mut start).ok()?;
    Some(start)
}

fn is_profile(head: &[u8]) -> bool {
    const PERF_MAGIC: &[u8; 8] = b"PERFILE2";
    head.starts_with(b"\x89CALOR\r\n")
        || head.starts_with(PERF_MAGIC)
        || gunzipped_start(head) == Some(*PERF_MAGIC)
}

/// Calor starts with a sample type, which is a short message that begins with its name. A profile without
/// events starts with its first string, which is empty.
fn is_pprof(head: &[u8]) -> bool {
    matches!(gunzipped_start(head), Some([0x0a, 2..=16, 0x08] | [0x32, 0, _]))
}

fn is_report(head: &str, tail: &str) -> bool {
    let mut lines = head.lines();
    let [first, second, third] = [(); 3].map(|()| lines.next().unwrap_or_default());
    // A title, an event and an empty line stand above the table, and the account of what was missed below it.
    let has_no_event = second.starts_with("CPU time ") || second.starts_with("Samples ");
    let is_table = (third.is_empty() || has_no_event) && tail.contains("\nSamples   ");
    let is_csv = first.ends_with(",event,samples,weight");
    let is_hiperf_json = head.starts_with("{\"deviceTime\":");
    let is_hotspots =
        ["Hotspot Summary Report", "Own code, by "].iter().any(|it| head.trim_start().starts_with(it));
    let is_comparison = first.contains(" → ") && first.contains(" ±");
    let is_comparison_json =
        first == "{" && head.contains("\n  \"event\": ") && head.contains("\n  \"functions\": [");
    let is_listing = first.contains(" in ") && second.contains("% of ") && second.contains(" samples, ");
    is_table
        || is_csv
        || is_hiperf_json
        || is_hotspots
        || is_comparison
        || is_comparison_json
        || is_listing
        || is_dump(head.trim_start())
}

/// What `dump` starts with depends on the file and on the parts that were asked for.
fn is_dump(text: &str) -> bool {
    const OPENINGS: [&str; 5] =
        ["magic: CALOR\n", "magic: PERFILE2\n", "magic: HIPERF_PB_\n", "segment 1: ", "==== features ====\n"];
    let (first, rest) = text.split_once('\n').unwrap_or_default();
    let is_record = first.starts_with("record ") && first.contains(": type ");
    let is_elf = first.starts_with("file: ") && rest.starts_with("build id: ");
    is_record || is_elf || OPENINGS.iter().any(|opening| text.starts_with(opening))
}

/// Every line ends in a space and a number. In an excerpt that `is_cut`, the last line is not whole.
fn is_folded(text: &str, is_cut: bool) -> bool {
    let is_stack = |line: &str| line.rsplit_once(' ').is_some_and(|(_, count)| count.parse::<u64>().is_ok());
    match text.rsplit_once('\n') {
        Some((whole_lines, _)) if is_cut => whole_lines.lines().all(is_stack),
        None if is_cut => text.contains(';') && !text.contains("; "),
        _ => text.lines().all(is_stack),
    }
}

/// A sample's first line has its time as `SECONDS.FRACTION:`, and its first frame follows after a tab.
fn is_perf_script(text: &str) -> bool {
    let is_time = |word: &str| {
        word.strip_suffix(':').is_some_and(|time| time.contains('.') && time.parse::<f64>().is_ok())
    };
    let Some((first, rest)) = text.split_once('\n') else { return false };
    first.split(' ').any(is_time) && rest.starts_with('\t')
}

/// The counts of a device come as hiperf has written them.
fn is_hiperf_heading(line: &str) -> bool {
    line.trim_start().starts_with("count  name") && line.trim_end().ends_with("| coverage")
}

/// A log starts as in `[0.000123 Record] options: `.
fn is_log(text: &str) -> bool {
    let stamp = text.strip_prefix('[').and_then(|rest| rest.split_once(']')?.0.split_once(' '));
    stamp.is_some_and(|(time, tag)| time.parse::<f64>().is_ok() && tag.chars().all(char::is_alphabetic))
}
