//! Several inputs and a filter as one profile.

use crate::file::{ProfileFile, Wanted, locator, mapped_calor_file};
use crate::server::{Origin, ServerQuery, url};
use crate::{Error, LoadWarning};
use calor_analysis::{Filter, Merger};
use calor_annotate::SourcesAndCode;
use calor_binary::Locator;
use calor_profile::{Detail, Note, Profile, Role, Thread};
use calor_resolve::Renamer;
use calor_store::Reader;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Linux allows a process 65,530 mappings by default.
const MAX_MAPPED_FILES: usize = 30_000;

/// What to make of the inputs.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// What to keep.
    pub filter: Filter,
    /// Folders with unstripped binaries and debug files, from which frames get better names.
    pub symbol_dirs: Vec<PathBuf>,
    /// What to ask of the inputs that are servers.
    pub server: ServerQuery,
}

/// A profile that has been opened, with what came with it.
#[derive(Debug, Default)]
pub struct Loaded {
    /// The sum of the inputs.
    pub profile: Profile,
    /// The code and the sources that came in packages.
    pub material: SourcesAndCode,
    /// How many samples there were before the filter.
    pub all_samples: u64,
    /// The notes that came with the inputs. The profile has them too, with those on its origin and its filter.
    pub input_notes: Vec<Note>,
    /// What went amiss in opening it.
    pub warnings: Vec<LoadWarning>,
    /// How much recorded time the servers among the inputs gave, if there were any.
    pub recorded_on_servers: Option<Duration>,
}

/// Opens the inputs, adds them together, and filters the sum. It has at least `detail`.
pub fn load(inputs: &[&Path], query: &Query, detail: Detail) -> Result<Loaded, Error> {
    let loaded = load_unfiltered(inputs, query, detail)?;
    filter(loaded, &query.filter, detail)
}

/// The same without the last step, for a caller that applies the filter itself. It must do so, because what the
/// filter would drop may have been left out.
pub fn load_unfiltered(inputs: &[&Path], query: &Query, detail: Detail) -> Result<Loaded, Error> {
    let mut loader = Loader::new(inputs, query, detail)?;
    let mut sum = Merger::default();
    for input in inputs {
        sum.add(loader.read(input)?)?;
    }
    Ok(loader.finish(sum.finish()?.ok_or(Error::NoInput)?))
}

/// Gives `visit` every sample that [`load`] would, in profiles that each have their own tables. The profile of the
/// result has only the run and the account.
///
/// `.calor` files come a segment at a time, so that their samples are never all in memory. Other inputs come as one
/// profile, and so do files whose filter or whose sum has to see all of them at once.
pub fn for_each_segment(
    inputs: &[&Path],
    query: &Query,
    mut visit: impl FnMut(Profile),
) -> Result<Loaded, Error> {
    if query.filter.needs_whole_profile() || inputs.iter().any(|input| url(input).is_some()) {
        return Ok(hand_over(load(inputs, query, Detail::Samples)?, visit));
    }
    let mut loader = Loader::new(inputs, query, Detail::Summary)?;
    let each_sample = Wanted { detail: Detail::Samples, range: None };
    let readers = if let &[path] = inputs {
        match ProfileFile::open(path, &loader.locator, &mut loader.material)? {
            ProfileFile::Calor(reader) => Some(vec![reader]),
            other => {
                let loaded = loader.finish(other.read(path, each_sample)?);
                return Ok(hand_over(filter(loaded, &query.filter, Detail::Samples)?, visit));
            }
        }
    } else if inputs.len() <= MAX_MAPPED_FILES {
        inputs.iter().map(|path| mapped_calor_file(path)).collect()
    } else {
        None
    };
    let Some(readers) = readers else { return Ok(hand_over(load(inputs, query, Detail::Samples)?, visit)) };

    // The totals tell whether the filter fits, and how much it keeps.
    let totals = loader.add_up(inputs, &readers, &loader.wanted)?;
    // A sum counts memory once that several profiles hold, and has no table of the processes of several machines.
    let has_memory = totals.events.values().any(|event| event.role.is_held());
    let needs_whole_sum = loader.merges && (has_memory || totals.run.host.is_empty());
    let loaded = filter(loader.finish(totals), &query.filter, Detail::Summary)?;
    // Wall time is made from cycles at the mean rate of the whole recording.
    if needs_whole_sum || loaded.profile.events.values().any(|event| event.role == Role::Wall) {
        let whole = loader.add_up(inputs, &readers, &each_sample)?;
        visit(query.filter.apply(loader.finish(whole).profile)?);
        return Ok(outline(loaded));
    }
    let loaded = outline(loaded);
    for (path, reader) in inputs.iter().zip(readers) {
        reader.for_each_segment(|mut segment| {
            calor_output::redact(&mut segment);
            if loader.merges {
                name_thread_by_file(&mut segment, path);
            }
            if let Some(renamer) = &mut loader.renamer {
                renamer.rename(&mut segment);
            }
            // The filter fits the whole, so it can only fail on a segment that lacks the chosen event.
            if let Ok(kept) = query.filter.apply(segment) {
                visit(kept);
            }
        });
    }
    Ok(loaded)
}

/// Leaves only the run and the account of the profile.
fn outline(loaded: Loaded) -> Loaded {
    hand_over(loaded, drop)
}

fn hand_over(mut loaded: Loaded, visit: impl FnOnce(Profile)) -> Loaded {
    let (run, account) = (loaded.profile.run.clone(), loaded.profile.account.clone());
    visit(std::mem::replace(&mut loaded.profile, Profile { run, account, ..Profile::default() }));
    loaded
}

fn filter(mut loaded: Loaded, filter: &Filter, detail: Detail) -> Result<Loaded, Error> {
    let had_samples = !loaded.profile.samples.is_empty() || !loaded.profile.account.unread.is_empty();
    loaded.warnings.extend(filter.warnings(&loaded.profile).into_iter().map(LoadWarning::Filter));
    loaded.profile = filter.apply(loaded.profile)?;
    if had_samples && loaded.profile.samples.is_empty() {
        loaded.warnings.push(LoadWarning::NothingPasses);
    }
    if filter.time.is_some() {
        loaded.profile = detail.apply(loaded.profile);
    }
    Ok(loaded)
}

/// What lasts from one input to the next.
struct Loader<'a> {
    query: &'a Query,
    locator: Locator,
    renamer: Option<Renamer>,
    wanted: Wanted,
    merges: bool,
    material: SourcesAndCode,
    origins: Vec<Origin>,
}

impl<'a> Loader<'a> {
    fn new(inputs: &[&Path], query: &'a Query, detail: Detail) -> Result<Self, Error> {
        if inputs.iter().filter(|&&input| input == "-").count() > 1 {
            return Err(Error::RepeatedStdin);
        }
        let locator = locator(&query.symbol_dirs).map_err(Error::Symbols)?;
        let mut wanted = Wanted { detail: detail.max(query.filter.detail()), range: None };
        let mut renamer = None;
        if !query.symbol_dirs.is_empty() || locator.has_build_ids() {
            renamer =
                Some(Renamer::new(locator.clone(), None).only_from_folders(query.symbol_dirs.is_empty()));
            // Better names are found by address.
            wanted.detail = wanted.detail.max(Detail::Totals);
        }
        let merges = inputs.len() > 1;
        // A range counts from the start of the earliest input. Other filters look at what lies outside it too,
        // to find out which names they match.
        if !merges && (Filter { time: None, event: None, ..query.filter.clone() }).is_empty() {
            wanted.range = query.filter.time.map(|time| time.range());
        }
        Ok(Self {
            query,
            locator,
            renamer,
            wanted,
            merges,
            material: SourcesAndCode::default(),
            origins: Vec::new(),
        })
    }

    fn read(&mut self, input: &Path) -> Result<Profile, Error> {
        let Query { filter, server, .. } = self.query;
        if let Some(url) = url(input) {
            let fetched = server.fetch(url, filter, self.wanted.detail)?;
            self.origins.push(server.origin(&fetched));
            return Ok(fetched.profile);
        }
        let file = ProfileFile::open(input, &self.locator, &mut self.material)?;
        let mut profile = file.read(input, self.wanted.clone())?;
        if self.merges {
            name_thread_by_file(&mut profile, input);
        }
        if filter.time.is_some() && !profile.has_times() && !profile.samples.is_empty() {
            return Err(Error::NoTimes(input.into()));
        }
        Ok(profile)
    }

    /// The sum of `.calor` files that are open already.
    fn add_up(&self, paths: &[&Path], readers: &[Reader], wanted: &Wanted) -> Result<Profile, Error> {
        let mut sum = Merger::default();
        for (path, reader) in paths.iter().zip(readers) {
            let mut profile = ProfileFile::Calor(reader.clone()).read(path, wanted.clone())?;
            if self.merges {
                name_thread_by_file(&mut profile, path);
            }
            sum.add(profile)?;
        }
        sum.finish()?.ok_or(Error::NoInput)
    }

    /// Improves the names of the sum of the inputs.
    fn finish(&mut self, mut profile: Profile) -> Loaded {
        let mut warnings = Vec::new();
        if let Some(renamer) = &mut self.renamer {
            let has_build_ids = profile.modules.values().any(|module| !module.build_id.is_empty());
            if !self.query.symbol_dirs.is_empty() && !has_build_ids {
                warnings.push(LoadWarning::NoBuildIds);
            }
            renamer.rename(&mut profile);
            warnings.extend(renamer.notes.iter().cloned().map(LoadWarning::Symbols));
        }
        let input_notes = profile.account.notes.clone();
        let recorded_on_servers =
            self.origins.iter().map(|origin| origin.recorded).reduce(Duration::saturating_add);
        profile.account.notes.extend(self.origins.drain(..).map(Note::from));
        let unread = profile.account.unread.iter().map(|unread| unread.samples);
        let counts = profile.samples.iter().map(|sample| u64::from(sample.count));
        let all_samples = counts.chain(unread).fold(0, u64::saturating_add);
        let material = std::mem::take(&mut self.material);
        Loaded { profile, material, all_samples, input_notes, warnings, recorded_on_servers }
    }
}

/// V8 writes a file for each thread, and nothing in it says which. Merged, they would all be one.
fn name_thread_by_file(profile: &mut Profile, path: &Path) {
    let is_nameless = |thread: &Thread| thread.is_unknown() && thread.name.is_empty();
    if profile.run.engine.has_file_for_each_thread() && profile.threads.values().all(is_nameless) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        for thread in std::mem::take(&mut profile.threads).into_values() {
            profile.threads.intern(Thread { name: name.to_string(), ..thread });
        }
    }
}
