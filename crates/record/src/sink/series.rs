//! A file for each profile of a recording.

use super::{FileSink, SavedProfile, SegmentSink};
use calor_output::{Error, FileKind, Output};
use calor_profile::Profile;
use std::io;
use std::path::PathBuf;

/// Hands out files that are numbered from 1.
pub struct NumberedFiles {
    path_of: Box<dyn Fn(u32) -> PathBuf + Send>,
    force: bool,
    /// The number of the last file.
    number: u32,
}

impl NumberedFiles {
    /// With `force`, they may replace files that are no profiles.
    pub fn new(path_of: impl Fn(u32) -> PathBuf + Send + 'static, force: bool) -> Self {
        Self { path_of: Box::new(path_of), force, number: 0 }
    }

    /// It is too late to refuse, so a number is passed over if its file may not be replaced.
    pub(super) fn reserve_next(&mut self) -> io::Result<(u32, Output)> {
        loop {
            self.number += 1;
            match Output::reserve(&(self.path_of)(self.number), FileKind::Profile, self.force) {
                Ok(output) => return Ok((self.number, output)),
                Err(Error::Foreign { .. } | Error::Busy(_)) => {}
                Err(cause) => return Err(io::Error::other(cause)),
            }
        }
    }
}

/// Writes each profile to a file of its own, as it is made.
pub struct SeriesSink {
    files: NumberedFiles,
    open: Option<(u32, FileSink)>,
}

impl SeriesSink {
    /// Makes no file until the first segment comes.
    pub fn new(files: NumberedFiles) -> Self {
        Self { files, open: None }
    }
}

impl SegmentSink for SeriesSink {
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>> {
        let (number, mut file) = match self.open.take() {
            Some(open) => open,
            None => {
                let (number, output) = self.files.reserve_next()?;
                (number, FileSink::new(output))
            }
        };
        let Some(saved) = file.add(segment)? else {
            self.open = Some((number, file));
            return Ok(None);
        };
        Ok(Some(SavedProfile { number: Some(number), ..saved }))
    }

    fn size(&self) -> u64 {
        self.open.as_ref().map_or(0, |(_, file)| file.size())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_profile::Run;

    #[test]
    fn each_profile_gets_the_next_number_whose_file_may_be_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_owned();
        std::fs::write(root.join("2"), "mine").unwrap();
        let mut sink =
            SeriesSink::new(NumberedFiles::new(move |number| root.join(number.to_string()), false));
        let mut numbers = Vec::new();
        for (duration_ns, finished) in [(1, false), (2, true), (5, true), (0, false)] {
            let segment =
                Profile { run: Run { duration_ns, finished, ..Run::default() }, ..Profile::default() };
            numbers.push(sink.add(&segment).unwrap().and_then(|saved| saved.number));
        }
        assert_eq!(numbers, [None, Some(1), Some(3), None]);
        let run =
            |name| calor_store::read(std::fs::File::open(folder.path().join(name)).unwrap()).unwrap().run;
        assert_eq!([run("1").duration_ns, run("3").duration_ns], [2, 5]);
        assert!(!run("4").finished && std::fs::read(folder.path().join("2")).unwrap() == b"mine");
    }
}
