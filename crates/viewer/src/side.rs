//! One profile as the page takes it.

use crate::data::{Listing, ModuleData, ProfileData, Texts};
use crate::listing::{CodeFinder, Extent, Lister};
use crate::packer::PackedProfile;
use crate::series::Layout;
use crate::tables::Tables;
use crate::timeline::Timeline;
use crate::{about, pack};
use calor_analysis::diff::stable_name;
use calor_analysis::{Digest, FunctionNames, OwnCode, short_name};
use calor_profile::{Category, FunctionId, Module, ModuleKind, Profile, Synthetic};
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::{io, panic, thread};

/// A profile to show. A page has two of them if it compares.
pub struct Side<'a> {
    pub(crate) profile: &'a Profile,
    samples: Samples<'a>,
    runs: usize,
    faults: Option<u64>,
    file_names: &'a [String],
}

enum Samples<'a> {
    /// They are in the profile, and are packed when they are first needed.
    InProfile(OnceLock<Timeline>),
    Packed(&'a Timeline),
}

impl<'a> Side<'a> {
    /// One run. Unless `profile` has each of its samples, the page has no timeline.
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, samples: Samples::InProfile(OnceLock::new()), runs: 1, faults: None, file_names: &[] }
    }

    /// One run that was read a segment at a time.
    pub fn packed(packed: &'a PackedProfile) -> Self {
        Self {
            samples: Samples::Packed(&packed.timeline),
            file_names: &packed.file_names,
            ..Self::new(&packed.profile)
        }
    }

    /// Says how many runs of a comparison were merged into the profile.
    pub fn with_runs(self, runs: usize) -> Self {
        Self { runs, ..self }
    }

    /// Says how many page faults the program took, if that is known.
    pub fn with_faults(self, faults: Option<u64>) -> Self {
        Self { faults, ..self }
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        match &self.samples {
            Samples::InProfile(timeline) => timeline.get_or_init(|| Timeline::of(&self.profile.samples)),
            Samples::Packed(timeline) => timeline,
        }
    }

    /// With `code`, the data has the listings of the heaviest functions.
    pub(crate) fn data(&self, code: Option<&CodeFinder>, is_compared: bool) -> io::Result<ProfileData> {
        let profile = self.profile;
        thread::scope(|scope| {
            let listings = scope.spawn(|| code.map(|code| self.heaviest_listings(code)).unwrap_or_default());
            let summary = scope.spawn(|| {
                let digest = Digest::of(profile);
                let events = about::events(profile, &digest, self.faults);
                (about::quality(profile, &digest, self.timeline().len()), events)
            });
            let tables = Tables::of(profile, self.timeline());
            let layout = Layout::of(profile, self.timeline());
            let code_columns = tables.pack(profile, &OwnCode::of(profile))?;
            let samples = layout.pack_samples(&tables)?;

            let function_names = FunctionNames::of(profile);
            let (mut names, mut full_names, mut stable_names) = (Vec::new(), Vec::new(), Vec::new());
            for &function in &tables.functions.ids {
                let full = &**function_names.get(function);
                let short = short_name(full);
                full_names.push(if short == full { String::new() } else { full.into() });
                names.push(short.into_owned());
                if is_compared {
                    let stable = stable_name(profile, function);
                    stable_names.push(if stable == full { String::new() } else { stable });
                }
            }
            let markers = layout.markers();
            let texts = pack::json(&Texts {
                full_names,
                stable_names,
                files: tables.files.ids.iter().map(|&id| profile.files[id].to_string()).collect(),
                marker_names: markers.names,
                spans: markers.spans,
                counters: markers.counters,
                tracks: layout.tracks(samples.wakes),
            })?;

            let (quality, events) = summary.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            let listings = listings.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            let listings: BTreeMap<_, _> =
                listings.iter().map(|(&id, it)| (tables.functions.number(id), it)).collect();
            Ok(ProfileData {
                title: about::title(&profile.run, self.file_names),
                facts: about::facts(profile, self.runs),
                quality,
                events,
                threads: layout.threads(),
                series: samples.series,
                modules: profile.modules.values().map(module_data).collect(),
                categories: Category::all().map(|it| it.label().into()).collect(),
                category_words: profile.category_words(),
                script_categories: Category::all()
                    .filter(|it| it.is_script())
                    .map(|it| it as usize)
                    .collect(),
                names,
                has_times: layout.has_times,
                has_stacks: profile
                    .samples
                    .iter()
                    .any(|it| !it.is_gap() && profile.stacks[it.stack].caller.is_some()),
                duration: samples.duration,
                texts,
                code: code_columns,
                samples: samples.columns,
                listings: pack::json(&listings)?,
            })
        })
    }

    fn heaviest_listings(&self, code: &CodeFinder) -> BTreeMap<FunctionId, Listing> {
        let lister = Lister::new(self.profile, self.timeline());
        lister.list(&lister.heaviest(), code, Extent::NearSamples)
    }
}

fn module_data(module: &Module) -> ModuleData {
    ModuleData {
        name: module.name().into(),
        is_code: !module.kind.is_synthetic(),
        is_cut: module.kind == ModuleKind::Synthetic(Synthetic::Cut),
        is_unsampled: module.unsampled().is_some(),
    }
}
