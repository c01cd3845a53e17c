//! The runs of two sides, and their page.

use super::{print, runs};
use crate::files::Input;
use anyhow::{Context, Result};
use calor_analysis::{Diff, DiffTree, Filter, merge};
use calor_annotate::Material;
use calor_formats::Detail;
use calor_profile::Profile;
use calor_viewer::{Comparison, Page, Side};
use std::mem::ManuallyDrop;
use std::path::Path;

pub struct Compared {
    runs: [Vec<Profile>; 2],
    /// The code and the sources that came in packages.
    pub material: Material,
}

impl Compared {
    pub fn read(input: &Input, sides: [&[&Path]; 2], detail: Detail) -> Result<Self> {
        let (mut profiles, mut material) = ([Vec::new(), Vec::new()], Material::default());
        for (side, profiles) in sides.into_iter().zip(&mut profiles) {
            for path in runs(side)? {
                let loaded = input.read_from(&[&path], detail)?;
                loaded.warn();
                profiles.push(ManuallyDrop::into_inner(loaded.profile));
                material.bodies.extend(loaded.material.bodies);
                // The sides may have different texts for one path, and then neither can be shown for both.
                for (path, source) in loaded.material.sources {
                    let known = material.sources.entry(path).or_insert(source.clone());
                    known.lines.retain(|line, text| source.lines.get(line).is_none_or(|other| other == text));
                }
            }
        }
        Ok(Self { runs: profiles, material })
    }

    pub fn sides(&self) -> [&[Profile]; 2] {
        self.runs.each_ref().map(Vec::as_slice)
    }

    /// Its other views show the runs of a side added up.
    pub fn with_page(self, show: impl FnOnce(&Page) -> Result<()>) -> Result<()> {
        let [before, after] = self.sides();
        let mut diffs = vec![Diff::of([before, after])?];
        let first = diffs[0].event.clone();
        for event in before[0].events.values().filter(|&event| *event != first) {
            // The event that is compared is the first that the first run shares with the others.
            let filter = Filter { event: Some(event.name.clone()), ..Filter::default() };
            let Ok(alone) = filter.apply(before[0].clone()) else { continue };
            diffs.extend(Diff::of([&[&[alone], &before[1..]].concat(), after]));
        }
        let comparison = |diff: &Diff| {
            let tree = DiffTree::of(diff, [before, after]);
            Comparison::new(diff, &tree, print::headline(diff), print::method(diff), |it| {
                print::cells(diff, it)
            })
        };
        let comparisons = diffs.iter().map(comparison).collect();
        let mut merged = Vec::new();
        for runs in self.runs {
            let (count, mut runs) = (runs.len(), runs.into_iter());
            merged.push((
                runs.next()
                    .context("a side has no runs")
                    .and_then(|first| Ok(runs.try_fold(first, merge)?))?,
                count,
            ));
        }
        let sides = merged.iter().map(|(profile, runs)| Side { runs: *runs, ..Side::new(profile) });
        show(&Page { sides: sides.collect(), comparisons })
    }
}
