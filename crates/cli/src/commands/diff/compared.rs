//! The runs of two sides, and their page.

use super::notes::RunNotes;
use crate::files::{self, Input, server};
use crate::text::{say, say_once};
use anyhow::{Context, Result, bail};
use calor_analysis::diff::{Design, DiffTree, RunSummary, Sides};
use calor_analysis::{FilterWarning, merge};
use calor_annotate::SourcesAndCode;
use calor_profile::{Detail, Event, Profile};
use calor_viewer::{Comparison, Page, Side};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub struct Compared {
    pub runs: [Vec<RunSummary>; 2],
    /// The profile of each run, if a graph or a page needs them.
    pub profiles: [Vec<Profile>; 2],
    /// The code and the sources that came in packages.
    pub material: SourcesAndCode,
    pub design: Design,
    /// How much work a run of each side did, if the user has said.
    pub work: Option<[f64; 2]>,
    /// Whether there are filters, and no sample of any run passes them.
    pub is_filtered_away: bool,
}

/// What two inputs have in common if they are one run.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The start of the recording by two clocks, and its length. Copies of a file share these.
    Recording(u64, u64, u64),
    File(PathBuf),
}

impl Identity {
    fn of(path: &Path, run: &calor_profile::Run) -> Self {
        if run.started_at > 0 && run.start_ns > 0 && server::url(path).is_none() {
            Self::Recording(run.started_at, run.start_ns, run.duration_ns)
        } else {
            Self::File(path.canonicalize().unwrap_or_else(|_| path.into()))
        }
    }
}

/// The files of a side: those that are given, and those in the folders that are given.
pub fn files_of(side: &[&Path]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for &path in side {
        if !path.is_dir() {
            all.push(path.into());
            continue;
        }
        let mut found = Vec::new();
        for entry in path.read_dir().with_context(|| files::cannot_read(path))? {
            let entry = entry.with_context(|| files::cannot_read(path))?;
            let (file, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
            // Recording over a profile keeps the earlier one as NAME.old, which is no run of this side.
            let is_replaced =
                file.extension().is_some_and(|it| it == "old") && file.with_extension("").exists();
            if file.is_file() && !is_hidden && !is_replaced {
                found.push(file);
            }
        }
        if found.is_empty() {
            bail!("{} has no profiles", path.display());
        }
        found.sort();
        all.extend(found);
    }
    Ok(all)
}

impl Compared {
    pub fn new(design: Design) -> Self {
        let (runs, profiles) = Default::default();
        Self {
            runs,
            profiles,
            material: SourcesAndCode::default(),
            design,
            work: None,
            is_filtered_away: false,
        }
    }

    /// Reads both sides, and keeps their profiles at this detail.
    pub fn read(input: &Input, sides: [&[&Path]; 2], detail: Detail) -> Result<Self> {
        Self::read_keeping(input, sides, Some(detail))
    }

    /// The same, but with `None` only one profile is in memory at a time.
    pub fn read_keeping(input: &Input, sides: [&[&Path]; 2], kept: Option<Detail>) -> Result<Self> {
        let paths = [files_of(sides[0])?, files_of(sides[1])?];
        let filter = input.filters.filter();
        let mut compared = Self::new(Design::Independent);
        compared.is_filtered_away = filter.drops_samples();
        // A function may well be missing from one side, so only what no run has is worth a warning.
        let mut absent: Option<Vec<FilterWarning>> = None;
        let mut notes = RunNotes::default();
        for (side, paths) in paths.iter().enumerate() {
            let mut seen = HashMap::new();
            for path in paths {
                let loaded = input.read_unfiltered(&[path], kept.unwrap_or(Detail::Summary))?;
                let name = calor_fleet::redacted(&path.to_string_lossy());
                // A run that agrees with itself would make the machine look free of noise.
                if let Some(same) = seen.insert(Identity::of(path, &loaded.profile.run), name.clone()) {
                    say(&format!("warning: {name} is the same run as {same}, which counts once"));
                    continue;
                }
                notes.add(&name, &loaded.input_notes);
                let warnings = filter.warnings(&loaded.profile);
                for warning in warnings.iter().filter(|warning| !warning.is_about_absence()) {
                    say_once(&format!("warning: {warning}"));
                }
                absent
                    .get_or_insert_with(|| warnings.clone())
                    .retain(|it| it.is_about_absence() && warnings.contains(it));

                let mut profile = filter.apply(loaded.profile)?;
                compared.is_filtered_away &= profile.samples.is_empty();
                let is_from_server = server::url(path).is_some();
                if is_from_server {
                    // A fleet is recorded for stretches of time by design, and not until its commands end. One
                    // recorder that was killed leaves a shorter stretch.
                    compared.work = Some([1.0; 2]);
                    profile.run.finished = true;
                }
                let mut run = RunSummary::of(&name, &profile, filter.drops_samples() || is_from_server);
                run.samples = loaded.all_samples;
                compared.runs[side].push(run);
                if kept.is_some() {
                    compared.profiles[side].push(profile);
                    compared.add_material(loaded.material);
                }
            }
        }
        for line in notes.lines() {
            say(&format!("warning: {line}"));
        }
        for warning in absent.unwrap_or_default() {
            say(&format!("warning: {warning}"));
        }
        Ok(compared)
    }

    fn add_material(&mut self, material: SourcesAndCode) {
        self.material.bodies.extend(material.bodies);
        // The sides may have different texts for one path, and then neither can be shown for both.
        for (path, source) in material.sources {
            let known = self.material.sources.entry(path).or_insert(source.clone());
            known.lines.retain(|line, text| source.lines.get(line).is_none_or(|other| other == text));
        }
    }

    pub fn sides(&self) -> Sides<'_> {
        Sides {
            runs: self.runs.each_ref().map(Vec::as_slice),
            design: self.design,
            work: self.work.unwrap_or([1.0; 2]),
            is_work_known: self.work.is_some(),
        }
    }

    pub fn tree(&self, event: &Event) -> DiffTree {
        DiffTree::of(event, self.profiles.each_ref().map(Vec::as_slice), self.sides().work)
    }

    /// Its other views show the runs of a side added up.
    pub fn with_page(self, show: impl FnOnce(&Page) -> Result<()>) -> Result<()> {
        let sides = self.sides();
        let main = sides.main_event()?;
        let others = sides.common_events().into_iter().filter(|&event| event != main);
        let comparison = |event| Comparison::new(&sides.report_on(event), &self.tree(event));
        let comparisons = [main].into_iter().chain(others).map(comparison).collect();
        let mut merged = Vec::new();
        for profiles in self.profiles {
            let (count, mut profiles) = (profiles.len(), profiles.into_iter());
            let first = profiles.next().context("a side has no runs")?;
            merged.push((profiles.try_fold(first, merge)?, count));
        }
        let sides = merged.iter().map(|(profile, runs)| Side::new(profile).with_runs(*runs));
        show(&Page { sides: sides.collect(), comparisons })
    }
}
