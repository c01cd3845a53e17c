//! Reads a process's command line, masked and of a bounded length.

use crate::Clock;
use calor_target::proc::{ExecAddresses, Stat};
use std::fs::File;
use std::io::Read;

const MAX_READ_BYTES: usize = 128 << 10;
/// Of a longer command line, the start and the end are kept.
const MAX_KEPT_BYTES: usize = 4 << 10;
const OMITTED: &str = "…";

/// What `/proc` showed under a process id. Whose it is remains to be proved.
pub(super) struct Reading {
    /// Empty for a process in the middle of `execve` or of its exit, and for a thread of the kernel.
    pub words: Vec<String>,
    /// Where the program lay just after the words were read, if this user may know.
    pub image: Option<ExecAddresses>,
    /// `None` if the process had gone by then.
    pub parent: Option<u32>,
    /// When the reading was over, on the clock of the samples.
    pub time: u64,
}

impl Reading {
    pub fn of(pid: u32, clock: Clock) -> Self {
        let bytes = File::open(format!("/proc/{pid}/cmdline")).map(read_once).unwrap_or_default();
        let stat = Stat::of_process(pid);
        let time = clock.now();
        let image = stat.as_ref().and_then(|stat| known_image(stat.image));
        Self { words: words(&bytes), image, parent: stat.map(|stat| stat.parent), time }
    }
}

/// One call gives the bytes of one program. A second could give those of the next.
fn read_once(mut file: File) -> Vec<u8> {
    let mut bytes = vec![0; MAX_READ_BYTES];
    let length = file.read(&mut bytes).unwrap_or(0);
    bytes.truncate(length);
    bytes
}

/// The kernel shows zeros during `execve` and exit, and to a user who may not trace the process.
pub(super) fn known_image(image: ExecAddresses) -> Option<ExecAddresses> {
    (image.code != 0 && image.arguments != 0).then_some(image)
}

/// Masking comes before shortening, which could part a credential from the name that gives it away.
pub(super) fn words(bytes: &[u8]) -> Vec<String> {
    // A title is padded with zeros or spaces.
    let length = bytes.iter().rposition(|byte| !matches!(byte, 0 | b' ')).map_or(0, |last| last + 1);
    if length == 0 {
        return Vec::new();
    }
    let mut words: Vec<_> = bytes[..length].split(|&byte| byte == 0).map(String::from_utf8_lossy).collect();
    if bytes.len() >= MAX_READ_BYTES {
        words.pop();
        words.push(OMITTED.into());
    }
    shortened(calor_output::mask_credentials(&words))
}

fn shortened(mut words: Vec<String>) -> Vec<String> {
    if count_fitting(words.iter(), MAX_KEPT_BYTES) == words.len() {
        return words;
    }
    let first = count_fitting(words.iter(), MAX_KEPT_BYTES / 2);
    let last = words.len() - count_fitting(words.iter().rev(), MAX_KEPT_BYTES / 2);
    words.splice(first..last, [OMITTED.to_owned()]);
    words
}

fn count_fitting<'a>(words: impl Iterator<Item = &'a String>, max_bytes: usize) -> usize {
    let mut bytes = 0;
    words
        .take_while(|word| {
            bytes += word.len() + 1;
            bytes <= max_bytes
        })
        .count()
}
