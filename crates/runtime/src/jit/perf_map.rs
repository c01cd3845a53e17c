//! `/tmp/perf-PID.map`: a line of `START SIZE LABEL` for each piece of code, with no times.

use std::fs;
use std::path::PathBuf;

/// One line of a perf map.
#[derive(Debug, PartialEq, Eq)]
pub struct PerfMapLine<'a> {
    /// Where the code starts.
    pub start: u64,
    /// The length of the code, in bytes.
    pub size: u64,
    /// What the runtime calls it. [`Label::parse`](super::Label::parse) makes sense of that.
    pub label: &'a str,
}

impl<'a> PerfMapLine<'a> {
    /// The numbers are in hex, with or without `0x`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut rest = line.trim_start_matches('\u{feff}').trim();
        let mut number = || {
            let (digits, after) = rest.split_once([' ', '\t'])?;
            rest = after.trim_start();
            u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
        };
        let (start, size) = (number()?, number()?);
        Some(Self { start, size, label: rest })
    }
}

/// The perf map of a process, also of one in a container. A file that another user has put there is not it.
pub fn perf_map_of(pid: u32) -> Option<PathBuf> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let own_pid = status.lines().find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().next_back());
    let inside = own_pid.map(|own| format!("/proc/{pid}/root/tmp/perf-{own}.map"));
    let paths = inside.into_iter().chain([format!("/tmp/perf-{pid}.map")]).map(PathBuf::from);
    paths
        .into_iter()
        .find(|path| path.symlink_metadata().is_ok_and(|file| file.is_file() && is_trusted(&file)))
}

#[cfg(unix)]
fn is_trusted(file: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0 || [0, own.uid()].contains(&file.uid()))
}

#[cfg(not(unix))]
fn is_trusted(_: &fs::Metadata) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::PerfMapLine;

    #[test]
    fn lines_are_read_as_v8_and_java_write_them() {
        let line = Some(PerfMapLine { start: 0x7f10, size: 0x2a, label: "void A.b(int,  long)" });
        assert_eq!(PerfMapLine::parse("7f10 2a void A.b(int,  long)"), line);
        assert_eq!(PerfMapLine::parse("0x00007f10\t0x002a  void A.b(int,  long)\r"), line);
        for wrong in ["", "7f10 2a", "7f10 size name", "# a remark here"] {
            assert_eq!(PerfMapLine::parse(wrong), None, "{wrong}");
        }
    }
}
