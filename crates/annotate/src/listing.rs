//! The text of an annotated function. Every share is of the function's own weight.

use crate::disassemble::{Instruction, disassemble};
use crate::sources::CONTEXT;
use crate::{Body, Material, Place, Subject};
use calor_analysis::{amount, grouped, percent, share, short_name};
use calor_profile::{Profile, printable};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// Past this many instructions or lines, only those near a sample are shown.
const LONG: usize = 150;
const INSTRUCTIONS_AROUND: usize = 8;

/// What to show.
#[derive(Clone, Copy, Debug)]
pub struct Views {
    /// Source lines.
    pub source: bool,
    /// Instructions.
    pub assembly: bool,
    /// The parts of a long function that are far from any sample.
    pub cold: bool,
}

struct Listing<'a> {
    profile: &'a Profile,
    subject: &'a Subject,
    material: &'a Material,
    name: &'a str,
    views: Views,
    /// Each with the weights at its addresses.
    bodies: Vec<(&'a Body, BTreeMap<u64, u64>)>,
}

/// Prints one function.
pub fn write_listing(
    out: &mut impl Write,
    profile: &Profile,
    subject: &Subject,
    material: &Material,
    views: Views,
) -> io::Result<()> {
    let (function, event) = (&profile.functions[subject.function], &profile.events[subject.event]);
    let module = &profile.modules[function.module];
    let whole = profile
        .samples
        .iter()
        .filter(|sample| sample.event == subject.event)
        .map(|sample| sample.weight)
        .sum();
    writeln!(out, "{} in {}", printable(&function.name), printable(module.name()))?;
    let (part, weight) = (percent(share(subject.weight(), whole)), amount(subject.weight(), event.unit));
    writeln!(
        out,
        "{part} of {}: {} samples, {weight}, without its calls\n",
        printable(&event.name),
        grouped(subject.samples)
    )?;

    let mut bodies = BTreeMap::new();
    for (frame, &weight) in subject.frames.iter().map(|(&frame, weight)| (&profile.frames[frame], weight)) {
        if let Some(body) = material.body_of(module, frame) {
            let (_, weights) = bodies.entry(body.offset).or_insert((body, BTreeMap::new()));
            *weights.entry(body.address.wrapping_add(frame.offset - body.offset)).or_default() += weight;
        }
    }
    let listing = Listing {
        profile,
        subject,
        material,
        name: &function.name,
        views,
        bodies: bodies.into_values().collect(),
    };
    if views.source {
        listing.write_source(out)?;
    }
    if views.assembly && listing.bodies.is_empty() {
        let why = material
            .troubles
            .get(&module.path)
            .map_or("where it starts and ends is not known", String::as_str);
        writeln!(out, "No instructions: {}.\n", printable(why))?;
    }
    listing
        .bodies
        .iter()
        .filter(|_| views.assembly)
        .try_for_each(|(body, weights)| listing.write_assembly(out, body, weights))
}

fn file_name(place: &Place) -> String {
    let name = place.file.as_deref().unwrap_or("?").rsplit('/').next().unwrap_or_default();
    format!("{}:{}", printable(name), place.line)
}

/// What a line costs, and how much of that is in each line of the functions inlined there.
#[derive(Default)]
struct Cost {
    weight: u64,
    inlined: BTreeMap<Vec<Place>, u64>,
}

impl Listing<'_> {
    fn share(&self, weight: u64) -> String {
        if weight == 0 {
            String::new()
        } else {
            format!("{:.2}%", 100.0 * share(weight, self.subject.weight()))
        }
    }

    fn text(&self, file: Option<&str>, line: u32) -> String {
        let text = file.and_then(|file| self.material.sources.get(file)?.lines.get(&line));
        printable(&text.map_or(String::new(), |text| text.replace('\t', "    "))).into_owned()
    }

    /// The places at an address from this function inwards. Empty in code that it was inlined into.
    fn places_at<'b>(&self, body: &'b Body, address: u64) -> &'b [Place] {
        let places = body.places.range(..=address).next_back().map_or(&[][..], |(_, places)| places);
        // The profile may have had poorer names than the binary has now.
        let is_whole = self
            .subject
            .frames
            .keys()
            .any(|&frame| self.profile.frames[frame].locations[0].function == self.subject.function);
        &places[places.iter().position(|place| place.function == self.name).unwrap_or(if is_whole {
            0
        } else {
            places.len()
        })..]
    }

    fn costs(&self) -> BTreeMap<Option<String>, BTreeMap<u32, Cost>> {
        let mut files = BTreeMap::<_, BTreeMap<_, Cost>>::new();
        let mut add = |places: &[Place], weight: u64| {
            let Some((own, inlined)) = places.split_first() else { return };
            let cost = files
                .entry(own.file.clone().filter(|_| own.line > 0))
                .or_default()
                .entry(own.line)
                .or_default();
            cost.weight += weight;
            if weight > 0 && !inlined.is_empty() {
                *cost.inlined.entry(inlined.to_vec()).or_default() += weight;
            }
        };
        for (frame, &weight) in
            self.subject.frames.iter().map(|(&frame, weight)| (&self.profile.frames[frame], weight))
        {
            let recorded = self.subject.places(self.profile, frame);
            let body = self.material.body_of(&self.profile.modules[frame.module], frame);
            let found =
                body.map(|body| self.places_at(body, body.address.wrapping_add(frame.offset - body.offset)));
            add(
                found
                    .filter(|found| found.first().is_some_and(|place| place.file.is_some()))
                    .unwrap_or(&recorded),
                weight,
            );
        }
        for &(body, _) in &self.bodies {
            body.places.keys().for_each(|&address| add(self.places_at(body, address), 0));
        }
        files
    }

    fn write_source(&self, out: &mut impl Write) -> io::Result<()> {
        for (file, costs) in self.costs() {
            let weight: u64 = costs.values().map(|cost| cost.weight).sum();
            let Some(file) = file.filter(|_| weight > 0) else {
                if weight > 0 {
                    writeln!(
                        out,
                        "{} has no source lines; build it with -g, or give its debug file with --symbol-dir.\n",
                        self.share(weight)
                    )?;
                }
                continue;
            };
            let source = self.material.sources.get(&file);
            writeln!(out, "   Self   Line  {}", printable(&file))?;
            match source {
                None => writeln!(
                    out,
                    "{:16}(not found, or no source file; --src-dir and --path-map say where to look)",
                    ""
                )?,
                Some(source) if source.is_newer => writeln!(
                    out,
                    "{:16}(warning: it is newer than the binary, so its lines may have moved)",
                    ""
                )?,
                Some(_) => {}
            }
            let is_shown =
                |cost: &Cost| cost.weight > 0 || source.is_some() && (self.views.cold || costs.len() <= LONG);
            let centres = costs.iter().filter(|(_, cost)| is_shown(cost)).map(|(&line, _)| line);
            let has_text = |line: &u32| source.is_some_and(|source| source.lines.contains_key(line));
            let ends = [costs.keys().next(), costs.keys().next_back()].map(|line| line.copied().unwrap_or(0));
            let around = |line: u32| {
                (line.saturating_sub(CONTEXT).max(ends[0].saturating_sub(1))
                    ..=line.saturating_add(CONTEXT).min(ends[1]))
                    .filter(has_text)
                    .chain([line])
            };
            let mut last = None;
            for line in centres.flat_map(around).collect::<BTreeSet<_>>() {
                if last.replace(line).is_some_and(|last| last + 1 < line && source.is_some()) {
                    writeln!(out, "{:>14}", "…")?;
                }
                self.write_line(out, &file, line, costs.get(&line).unwrap_or(&Cost::default()))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn write_line(&self, out: &mut impl Write, file: &str, line: u32, cost: &Cost) -> io::Result<()> {
        writeln!(
            out,
            "{}",
            format!("{:>7} {line:6}  {}", self.share(cost.weight), self.text(Some(file), line)).trim_end()
        )?;
        let mut inlined: Vec<_> = cost.inlined.iter().collect();
        inlined.sort_by_key(|&(_, weight)| Reverse(weight));
        for (places, &weight) in inlined {
            writeln!(out, "{:18}of which {} inlined from {}", "", self.share(weight), self.origin(places))?;
        }
        Ok(())
    }

    /// As in `outer > inner, file.h:12  the text`.
    fn origin(&self, inlined: &[Place]) -> String {
        let names: Vec<_> =
            inlined.iter().map(|place| printable(&short_name(&place.function)).into_owned()).collect();
        let place = inlined.last().map(|place| {
            format!("{}  {}", file_name(place), self.text(place.file.as_deref(), place.line).trim())
        });
        format!("{}, {}", names.join(" > "), place.unwrap_or_default()).trim_end().into()
    }

    fn write_assembly(
        &self,
        out: &mut impl Write,
        body: &Body,
        weights: &BTreeMap<u64, u64>,
    ) -> io::Result<()> {
        let mut all = disassemble(&body.arch, body.address, &body.code);
        let targets: BTreeSet<_> = all
            .iter()
            .filter_map(|it| it.target)
            .filter(|target| !body.targets.contains_key(target))
            .collect();
        let labels: BTreeMap<_, _> = targets.into_iter().zip(1..).collect();
        let weight_of = |it: &Instruction| {
            weights
                .range(it.address..it.address.saturating_add(it.len).max(it.address))
                .map(|(_, weight)| weight)
                .sum::<u64>()
        };
        all.retain(|it| weight_of(it) > 0 || !self.places_at(body, it.address).is_empty());
        let is_hot: Vec<_> = all.iter().map(|it| weight_of(it) > 0).collect();
        let is_shown = |index: usize| {
            let mut around = is_hot
                .iter()
                .skip(index.saturating_sub(INSTRUCTIONS_AROUND))
                .take(2 * INSTRUCTIONS_AROUND + 1);
            self.views.cold || all.len() <= LONG || around.any(|&is_hot| is_hot)
        };
        let host = body
            .places
            .values()
            .next()
            .and_then(|places| places.first())
            .filter(|place| place.function != self.name);
        let host = host
            .map(|place| format!(", within {}", printable(&short_name(&place.function))))
            .unwrap_or_default();
        writeln!(out, "   Self  Address  Instructions ({}){host}", printable(&body.arch))?;
        let (mut next, mut last_places) = (body.address, &[][..]);
        for it in all.iter().enumerate().filter(|&(index, _)| is_shown(index)).map(|(_, it)| it) {
            if std::mem::replace(&mut next, it.address.wrapping_add(it.len)) != it.address {
                writeln!(out, "{:>16}", "…")?;
            }
            let places = self.places_at(body, it.address);
            match places
                .split_first()
                .filter(|(own, _)| own.line > 0 && std::mem::replace(&mut last_places, places) != places)
            {
                Some((own, [])) => writeln!(
                    out,
                    "{:18}# {}  {}",
                    "",
                    file_name(own),
                    self.text(own.file.as_deref(), own.line).trim()
                )?,
                Some((own, inlined)) => {
                    writeln!(out, "{:18}# {}, inlined from {}", "", file_name(own), self.origin(inlined))?
                }
                None => {}
            }
            let label = labels.get(&it.address).map(|number| format!("L{number}:")).unwrap_or_default();
            let target = it.target.and_then(|target| match labels.get(&target) {
                Some(number) => Some(format!("  {} L{number}", if target <= it.address { '↑' } else { '↓' })),
                None => Some(format!("  → {}", printable(&short_name(body.targets.get(&target)?)))),
            });
            writeln!(
                out,
                "{:>7} {:8x}  {label:5} {}{}",
                self.share(weight_of(it)),
                it.address,
                it.text,
                target.unwrap_or_default()
            )?;
        }
        writeln!(out)
    }
}
