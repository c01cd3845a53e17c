//! A function's cost by source line.

use super::{Listing, MAX_WHOLE, address_in};
use crate::function::FrameCost;
use crate::sources::{CONTEXT, SCRIPT_LINES};
use crate::{SourcePlace, SourceText};
use calor_analysis::{Language, share, short_name};
use calor_profile::{Id, ModuleKind, printable};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// A callee or an inlined line with less than this share of the function gets no row of its own.
const MIN_DETAIL_SHARE: f64 = 0.005;

/// What a line costs, and how much of that is in each line of the functions inlined there.
#[derive(Default)]
struct LineCost {
    cost: FrameCost,
    inlined: BTreeMap<Vec<SourcePlace>, u64>,
}

type Lines = BTreeMap<u32, LineCost>;

impl Listing<'_> {
    /// The lines of each file. Code with no lines is under `None`.
    fn costs_by_line(&self) -> BTreeMap<Option<String>, Lines> {
        let mut files = BTreeMap::<_, Lines>::new();
        let mut add = |places: &[SourcePlace], cost: &FrameCost| {
            let Some((place, inlined)) = places.split_first() else { return };
            let file = place.file.clone().filter(|_| place.line > 0);
            let line = files.entry(file).or_default().entry(place.line).or_default();
            line.cost.add(cost);
            if cost.self_weight > 0 && !inlined.is_empty() {
                *line.inlined.entry(inlined.to_vec()).or_default() += cost.self_weight;
            }
        };
        for (&frame, cost) in &self.annotated.frames {
            let frame = &self.profile.frames[frame];
            let body = self.material.body_of(&self.profile.modules[frame.module], frame);
            match body.map(|body| self.places_at(body, address_in(body, frame))) {
                Some(found) if found.first().is_some_and(|place| place.file.is_some()) => add(found, cost),
                _ => add(&self.annotated.places(self.profile, frame), cost),
            }
        }
        for &(body, _) in &self.bodies {
            for &address in body.places.keys() {
                add(self.places_at(body, address), &FrameCost::default());
            }
        }
        files
    }

    pub(super) fn write_source(&self, out: &mut impl Write) -> io::Result<()> {
        let module = self.profile.functions[self.annotated.function].module;
        for (file, lines) in self.costs_by_line() {
            let weight: u64 = lines.values().map(|line| line.cost.total()).sum();
            match file {
                _ if weight == 0 => {}
                Some(file) => self.write_file(out, &file, &lines)?,
                None if self.profile.modules[module].kind == ModuleKind::Anonymous => {
                    writeln!(
                        out,
                        "{} is in code for which its runtime has kept no line.\n",
                        self.share(weight)
                    )?;
                }
                None => {
                    let hint = Language::of_modules(self.profile)[module.index()].debug_info_hint();
                    let part = self.share(weight);
                    writeln!(
                        out,
                        "{part} has no source lines; {hint}, or give its debug file with --symbol-dir.\n"
                    )?;
                }
            }
        }
        Ok(())
    }

    fn write_file(&self, out: &mut impl Write, file: &str, lines: &Lines) -> io::Result<()> {
        let (source, blank) = (self.material.sources.get(file), self.no_shares());
        writeln!(out, "{}   Line  {}", self.share_columns("Total", "Self"), printable(file))?;
        let mut remark = |text: &str| writeln!(out, "{blank}{:9}({text})", "");
        let only_line = self.annotated.only_line(self.profile);
        match source {
            None => remark("not found, or no source file; --src-dir and --path-map say where to look")?,
            Some(source) if source.is_newer => {
                remark("warning: it is newer than the binary, so its lines may have moved")?
            }
            Some(_) if only_line.is_some() => {
                remark("the samples know only the line on which the function begins")?
            }
            Some(_) => {}
        }
        let mut shown = self.shown_lines(lines, source);
        if let (Some(first), Some(source)) = (only_line, source) {
            shown.extend(source.lines.range(first.line..).take(SCRIPT_LINES as usize).map(|(&line, _)| line));
        }
        let mut last = None;
        for line in shown {
            if last.replace(line).is_some_and(|last| last + 1 < line && source.is_some()) {
                writeln!(out, "{blank}{:>7}", "…")?;
            }
            self.write_line(out, file, line, lines.get(&line).unwrap_or(&LineCost::default()))?;
        }
        writeln!(out)
    }

    /// The lines with weight, and where the source is there, those around them within the function.
    fn shown_lines(&self, lines: &Lines, source: Option<&SourceText>) -> BTreeSet<u32> {
        let shows_all = source.is_some() && (self.views.cold || lines.len() <= MAX_WHOLE);
        let first = lines.keys().next().map_or(0, |line| line.saturating_sub(1));
        let last = lines.keys().next_back().copied().unwrap_or(0);
        let mut shown = BTreeSet::new();
        for (&line, _) in lines.iter().filter(|(_, line)| shows_all || line.cost.total() > 0) {
            shown.insert(line);
            let around = line.saturating_sub(CONTEXT).max(first)..=line.saturating_add(CONTEXT).min(last);
            shown.extend(around.filter(|line| source.is_some_and(|source| source.lines.contains_key(line))));
        }
        shown
    }

    fn write_line(&self, out: &mut impl Write, file: &str, number: u32, line: &LineCost) -> io::Result<()> {
        let text = format!("{} {number:6}  {}", self.shares(&line.cost), self.text(Some(file), number));
        writeln!(out, "{}", text.trim_end())?;
        let mut parts = Vec::new();
        for (places, &weight) in &line.inlined {
            parts.push((weight, format!("inlined from {}", self.inlined_from(places))));
        }
        for (&callee, &weight) in &line.cost.calls {
            parts.push((
                weight,
                format!("in {}", printable(&short_name(&self.profile.functions[callee].name))),
            ));
        }
        parts.retain(|&(weight, _)| share(weight, self.whole.total()) >= MIN_DETAIL_SHARE);
        parts.sort_by_key(|&(weight, _)| Reverse(weight));
        for (weight, place) in parts {
            writeln!(out, "{}{:11}of which {} {place}", self.no_shares(), "", self.share(weight))?;
        }
        Ok(())
    }
}
