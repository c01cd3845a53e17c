//! The arguments that every reading command has, and the one profile that they stand for.

use super::filters::Filters;
use super::reading::{default_input, open};
use super::result::ResultFile;
use super::server::{self, ServerArgs};
use crate::text::say_once;
use anyhow::{Result, anyhow, bail};
use calor_analysis::Row;
use calor_annotate::SourcesAndCode;
use calor_fleet::redacted;
use calor_load::{Error, FlatProfile, LoadWarning, Query};
use calor_profile::{Detail, Note, Profile};
use std::path::{Path, PathBuf};

#[derive(clap::Args, Default)]
pub struct Input {
    /// A profile of any format, a clickhouse:// URL, or - for standard input. Several are merged [default: profile.calor, else perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// The same as -i
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Look for unstripped binaries and debug files under these folders
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    pub symbol_dir: Vec<PathBuf>,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub choice: ServerArgs,
}

/// What the inputs and the filters come to.
pub struct Loaded {
    pub profile: Profile,
    /// The code and the sources that came in packages.
    pub material: SourcesAndCode,
    /// How many samples there were before the filters.
    pub all_samples: u64,
    /// The notes that came with the inputs.
    pub input_notes: Vec<Note>,
}

impl Loaded {
    /// For results that have no room for the account: says what a reader must not overlook.
    pub fn warn(&self) {
        for note in &self.input_notes {
            say_once(&format!("warning: {note}"));
        }
    }
}

impl Input {
    /// One file, and no filters.
    pub fn of(path: &Path) -> Self {
        Self { input: vec![path.into()], ..Self::default() }
    }

    /// Takes out the one bare argument that is no profile, if there is one.
    pub fn take_word(&mut self) -> Result<Option<String>> {
        let is_profile = |path: &PathBuf| {
            path == "-"
                || server::url(path).is_some()
                || path.exists() && (!path.is_file() && !path.is_dir() || open(path).is_ok())
        };
        let position = self.files.iter().position(|path| !is_profile(path));
        let word = position.map(|position| self.files.remove(position).into_os_string().into_string());
        word.transpose().or_else(|word| bail!("{} is neither a profile nor text", word.display()))
    }

    pub fn paths(&self) -> Vec<&Path> {
        let given: Vec<_> = self.input.iter().chain(&self.files).map(PathBuf::as_path).collect();
        if given.is_empty() { vec![default_input()] } else { given }
    }

    /// Each option and its value.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let paths =
            self.paths().iter().map(|path| redacted(&path.to_string_lossy())).collect::<Vec<_>>().join(",");
        let folders = self.symbol_dir.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(",");
        [("input", paths), ("symbol-dir", folders)]
            .into_iter()
            .chain(self.filters.options())
            .chain(self.choice.options())
            .collect()
    }

    pub fn read(&self, detail: Detail) -> Result<Loaded> {
        self.choice.check(self.paths())?;
        self.read_from(&self.paths(), detail)
    }

    /// The same, of other files.
    pub fn read_from(&self, paths: &[&Path], detail: Detail) -> Result<Loaded> {
        self.announce(calor_load::load(paths, &self.query(), detail))
    }

    /// The same, for a caller that applies the filters itself.
    pub fn read_unfiltered(&self, paths: &[&Path], detail: Detail) -> Result<Loaded> {
        self.announce(calor_load::load_unfiltered(paths, &self.query(), detail))
    }

    /// See [`calor_load::load_flat`].
    pub fn read_flat(&self) -> Option<(Loaded, Vec<Vec<Row>>)> {
        let FlatProfile { loaded, rows } = calor_load::load_flat(&self.paths(), &self.query())?;
        Some((self.announce(Ok(loaded)).ok()?, rows))
    }

    /// See [`calor_load::for_each_segment`].
    pub fn for_each_segment(&self, visit: impl FnMut(Profile)) -> Result<Loaded> {
        self.choice.check(self.paths())?;
        self.announce(calor_load::for_each_segment(&self.paths(), &self.query(), visit))
    }

    fn query(&self) -> Query {
        Query {
            filter: self.filters.filter(),
            symbol_dirs: self.symbol_dir.clone(),
            server: self.choice.query(),
        }
    }

    /// Prints the warnings of a load. Those and its errors get the names of the flags that they are about.
    fn announce(&self, loaded: Result<calor_load::Loaded, Error>) -> Result<Loaded> {
        let loaded = loaded.map_err(|error| match error {
            Error::NoTimes(path) => {
                anyhow!("--time needs the time of each sample, which {} does not hold", path.display())
            }
            Error::RangeOnServer => anyhow!("--time is for files; with a URL, use --since and --until"),
            Error::IdsOnServer => anyhow!("{error}; use --comms or --thread"),
            other => other.into(),
        })?;
        if let Some(recorded) = loaded.recorded_on_servers {
            self.choice.compare_length(recorded);
        }
        for warning in &loaded.warnings {
            match warning {
                LoadWarning::NoBuildIds => {
                    say_once(
                        "warning: the profile has no build ids to check the files under --symbol-dir against",
                    );
                }
                LoadWarning::Symbols(note) => say_once(note),
                other => say_once(&format!("warning: {other}")),
            }
        }
        let calor_load::Loaded { profile, material, all_samples, input_notes, .. } = loaded;
        Ok(Loaded { profile, material, all_samples, input_notes })
    }

    /// Where a result that is made of these inputs goes.
    pub fn result_file<'a>(&'a self, path: Option<&'a Path>, force: bool) -> ResultFile<'a> {
        ResultFile { path, force, inputs: self.paths() }
    }
}
