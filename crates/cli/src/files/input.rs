//! The arguments that every reading command has, and the one profile that they stand for.

use super::filters::Filters;
use super::server::{self, Choice};
use super::{Sink, cannot_write, default_input, finish, is_same_file, open, read_all};
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_analysis::merge;
use calor_annotate::Material;
use calor_fleet::redacted;
use calor_formats::Detail;
use calor_profile::{Profile, Thread};
use calor_resolve::Renamer;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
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
    pub choice: Choice,
}

/// What the inputs and the filters come to.
pub struct Loaded {
    /// Freeing a large profile takes a while, and the process is about to end.
    pub profile: ManuallyDrop<Profile>,
    /// The code and the sources that came in packages.
    pub material: Material,
    /// How many samples there were before the filters.
    pub all_samples: u64,
    /// The notes that came with the inputs.
    warnings: Vec<String>,
}

impl Loaded {
    /// For results that have no room for the account: says what a reader must not overlook.
    pub fn warn(&self) {
        self.warnings.iter().for_each(|note| say(&format!("warning: {note}")));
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
        let (filter, mut material) = (self.filters.filter(), Material::default());
        if paths.iter().filter(|&&path| path == "-").count() > 1 {
            bail!("standard input can be read only once");
        }
        let locator = super::locator(&self.symbol_dir)?;
        // Better names are found by address.
        let renames = !self.symbol_dir.is_empty() || locator.has_build_ids();
        let needed = detail.max(filter.detail()).max(if renames { Detail::Totals } else { detail });
        let (mut origins, mut recorded) = (Vec::new(), Vec::new());
        let mut read = |path: &Path| {
            if let Some(url) = server::url(path) {
                let fetched = self.choice.fetch(url, &self.filters, needed)?;
                origins.push(self.choice.describe(&fetched));
                recorded.push(fetched.recorded);
                return Ok(fetched.profile);
            }
            let mut profile = read_all(path, &locator, needed, &mut material)?;
            if paths.len() > 1 {
                name_thread_by_file(&mut profile, path);
            }
            if filter.time.is_some() && !profile.has_times() && !profile.samples.is_empty() {
                bail!("--time needs the time of each sample, which {} does not hold", path.display());
            }
            Ok(profile)
        };
        let mut profile =
            paths[1..].iter().try_fold(read(paths[0])?, |sum, path| anyhow::Ok(merge(sum, read(path)?)?))?;
        if !recorded.is_empty() {
            self.choice.compare_length(recorded.into_iter().sum());
        }
        if renames {
            if !self.symbol_dir.is_empty()
                && profile.modules.values().all(|module| module.build_id.is_empty())
            {
                say("warning: the profile has no build ids to check the files under --symbol-dir against");
            }
            let mut renamer = Renamer::new(locator, None).only_from_folders(self.symbol_dir.is_empty());
            renamer.rename(&mut profile);
            renamer.notes.iter().for_each(|note| say(note));
        }
        let (warnings, had_samples) = (
            profile.account.notes.iter().map(|note| note.text.clone()).collect(),
            !profile.samples.is_empty(),
        );
        profile.account.notes.extend(origins.into_iter().map(Into::into));
        let all_samples = profile.samples.iter().map(|sample| u64::from(sample.count)).sum();
        let mut profile = filter.apply(profile)?;
        if had_samples && profile.samples.is_empty() {
            say("warning: no sample passes the filters");
        }
        if filter.time.is_some() {
            profile = detail.apply(profile);
        }
        Ok(Loaded { profile: ManuallyDrop::new(profile), material, all_samples, warnings })
    }

    /// Writes a result to `output`, which must not be an input, or else to standard output.
    pub fn write_result(
        &self,
        output: Option<&Path>,
        write: impl FnOnce(&mut Sink) -> io::Result<()>,
    ) -> Result<()> {
        let Some(path) = output.filter(|&path| path != "-") else {
            return finish(Box::new(io::stdout().lock()), write).context("cannot write to standard output");
        };
        if self.paths().iter().any(|input| is_same_file(path, input)) {
            bail!("{} is the profile itself; give -o another name", path.display());
        }
        super::refuse_if_being_recorded(path)?;
        File::create(path).and_then(|file| finish(Box::new(file), write)).with_context(|| cannot_write(path))
    }
}

/// V8 writes a file for each thread, and nothing in it says which. Merged, they would all be one.
fn name_thread_by_file(profile: &mut Profile, path: &Path) {
    let is_nameless = |thread: &Thread| thread.tid == 0 && thread.name.is_empty();
    if profile.run.engine.has_file_for_each_thread() && profile.threads.values().all(is_nameless) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        for thread in std::mem::take(&mut profile.threads).values() {
            profile.threads.intern(Thread { name: name.to_string(), ..thread.clone() });
        }
    }
}
