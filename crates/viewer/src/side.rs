//! One profile as the page takes it. `web/src/data/page.ts` describes the fields.

use crate::about::{self, EventData, Lines};
use crate::listing::{Code, Lister};
use crate::pack::{Columns, Packed};
use crate::series::{Markers, Series};
use crate::tables::Tables;
use calor_analysis::{Digest, short_name, title};
use calor_profile::{Category, ModuleKind, Profile, Thread};
use serde::Serialize;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::{io, panic, thread};

/// A profile to show.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// With each of its samples, or it has no timeline.
    pub profile: &'a Profile,
    /// How many runs of a comparison were merged into it.
    pub runs: usize,
    /// How many page faults the program took, if that is known.
    pub faults: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProfileData<'a> {
    title: String,
    facts: Lines,
    quality: Lines,
    events: Vec<EventData<'a>>,
    threads: Vec<&'a Thread>,
    series: Vec<(usize, usize, usize)>,
    modules: Vec<(&'a str, ModuleKind)>,
    categories: Vec<&'static str>,
    script_categories: Vec<usize>,
    names: Vec<Cow<'a, str>>,
    has_times: bool,
    has_stacks: bool,
    duration: u64,
    texts: Packed,
    columns: Packed,
    listings: Packed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Texts<'a> {
    full_names: Vec<&'a str>,
    files: Vec<&'a str>,
    #[serde(flatten)]
    markers: Markers<'a>,
}

impl<'a> Side<'a> {
    /// One run, of which nothing else is known.
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, runs: 1, faults: None }
    }

    /// With `code`, it has the listings of the heaviest functions.
    pub(crate) fn data(self, code: Option<&Code>) -> io::Result<ProfileData<'a>> {
        let profile = self.profile;
        thread::scope(|scope| {
            let listings = scope.spawn(|| {
                let list = |code| {
                    let lister = Lister::new(profile);
                    lister.list(&lister.heaviest(), code, false)
                };
                code.map(list).unwrap_or_default()
            });
            let words = scope.spawn(|| {
                let digest = Digest::of(profile);
                (about::quality(profile, &digest), about::events(profile, &digest, self.faults))
            });
            let (tables, series, mut columns) =
                (Tables::of(profile), Series::of(profile), Columns::default());
            tables.write(profile, &mut columns);
            series.write(&tables, &mut columns);
            let full_names = || tables.functions.ids.iter().map(|&id| &*profile.functions[id].name);
            let names: Vec<_> = full_names().map(short_name).collect();
            let texts = Texts {
                full_names: full_names()
                    .zip(&names)
                    .map(|(full, short)| if full == short { "" } else { full })
                    .collect(),
                files: tables.files.ids.iter().map(|&id| &*profile.files[id]).collect(),
                markers: series.markers(),
            };
            let (texts, columns) = (Packed::json(&texts)?, columns.pack()?);

            let (quality, events) = words.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            let listings = listings.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            let listings: BTreeMap<_, _> =
                listings.iter().map(|(&id, it)| (tables.functions.number(id), it)).collect();
            Ok(ProfileData {
                title: title(&profile.run),
                facts: about::facts(profile, self.runs),
                quality,
                events,
                series: series.runs(),
                modules: profile.modules.values().map(|module| (module.name(), module.kind)).collect(),
                categories: Category::all().map(Category::label).collect(),
                script_categories: Category::all()
                    .filter(|it| it.is_script())
                    .map(|it| it as usize)
                    .collect(),
                names,
                has_times: series.has_times,
                has_stacks: profile
                    .samples
                    .iter()
                    .any(|it| it.count > 0 && profile.stacks[it.stack].caller.is_some()),
                duration: series.duration(),
                threads: series.threads,
                texts,
                columns,
                listings: Packed::json(&listings)?,
            })
        })
    }
}
