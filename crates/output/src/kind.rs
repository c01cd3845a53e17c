//! Tells Calor's own files from others by their first bytes.

use flate2::read::GzDecoder;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A page has its title within this many bytes.
const HEAD: u64 = 4096;

/// What an output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A `.calor` file, or perf.data with or without gzip.
    Profile,
    /// The HTML page of a profile.
    Page,
    /// The archive of `hotspot --package`.
    Package,
    /// The text of `hotspot`.
    Report,
    /// The text of `stat`.
    Counts,
    /// What `--logpath` writes.
    Log,
    /// Something that cannot be told by its contents.
    Other,
}

impl Kind {
    /// Its name in a message.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Profile => "a profile",
            Self::Page => "one of Calor's pages",
            Self::Package => "one of Calor's packages",
            Self::Report => "a report of `calor hotspot`",
            Self::Other => "empty",
            Self::Counts => "a file of counts",
            Self::Log => "one of Calor's logs",
        }
    }

    /// Whether the file that is replaced stays as `NAME.old`. The others can be made again.
    pub(crate) fn keeps_old(self) -> bool {
        matches!(self, Self::Profile | Self::Package)
    }

    /// False if `path` is a regular file that is neither empty nor known to be of this kind.
    pub fn may_replace_file(self, path: &Path) -> bool {
        !path.is_file() || File::open(path).and_then(|file| self.may_replace(file)).unwrap_or(false)
    }

    /// Whether a file is empty or of this kind.
    pub(crate) fn may_replace(self, file: impl Read) -> io::Result<bool> {
        let mut head = Vec::new();
        file.take(HEAD).read_to_end(&mut head)?;
        let text = String::from_utf8_lossy(&head);
        let is_of_kind = match self {
            Self::Profile => is_profile(&head),
            Self::Page => text.starts_with("<!doctype html>") && text.contains("<title>Calor</title>"),
            Self::Package => head.starts_with(b"manifest.json\0") && text.contains("\"bodies\""),
            Self::Report => text.trim_start().starts_with("Hotspot Summary Report"),
            Self::Other => false,
            Self::Counts => text.starts_with("# started on ") || text.lines().any(is_hiperf_heading),
            Self::Log => is_log(&text),
        };
        Ok(head.is_empty() || is_of_kind)
    }
}

fn is_profile(head: &[u8]) -> bool {
    let mut magic = [0; 8];
    let is_gzipped_perf_data = GzDecoder::new(head).read_exact(&mut magic).is_ok() && &magic == b"PERFILE2";
    head.starts_with(b"\x89CALOR\r\n") || head.starts_with(b"PERFILE2") || is_gzipped_perf_data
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
