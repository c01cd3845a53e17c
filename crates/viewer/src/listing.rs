//! The text of a function: its source lines and its instructions. The page works out what each costs.
//! Which files may be read is for `calor_annotate` alone to say.

use calor_analysis::{share, short_name};
use calor_annotate::{Body, Material, Place, SourceFinder, Subject, disassemble, gather};
use calor_binary::Locator;
use calor_profile::{Category, Frame, FrameId, FunctionId, Id, ModuleKind, Profile};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// A page that stands alone has this many functions by self share, and as many by total share, if they have
/// `LEAST_SHARE`.
const MOST_EMBEDDED: usize = 24;
const LEAST_SHARE: f64 = 0.005;
/// Opening a large library's symbols takes longer than writing the rest of the page.
const LEAST_IN_LIBRARY: f64 = 0.02;
/// An inlined function is listed in this many of the functions that have a copy of it.
const MOST_HOSTS: usize = 8;
/// Of a longer function, such a page has only the instructions that are `NEAR` to a frame.
const LONG: usize = 400;
const NEAR: u64 = 32;
const LINES_AROUND: u32 = 3;
/// A script's profile may give only the line on which a function begins.
const SCRIPT_LINES: u32 = 40;

/// Where code and sources are looked for.
#[derive(Default)]
pub struct Code {
    /// Finds binaries.
    pub locator: Locator,
    /// Finds sources.
    pub finder: SourceFinder,
    /// What came in packages.
    pub material: Material,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    files: Vec<File>,
    bodies: Vec<Part>,
    trouble: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File {
    path: String,
    is_newer: bool,
    lines: Vec<(u32, String)>,
}

#[derive(Serialize)]
struct Part {
    /// The function that it was inlined into, if any.
    host: String,
    instructions: Vec<Instruction>,
}

#[derive(Serialize)]
struct Instruction {
    offset: u64,
    length: u64,
    address: String,
    text: String,
    file: Option<String>,
    line: u32,
    inlined: String,
}

pub(crate) struct Lister<'a> {
    profile: &'a Profile,
    /// Each frame's self and total share of whichever event. Recursion counts again, which a ranking can bear.
    shares: Vec<[f64; 2]>,
}

impl<'a> Lister<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut wholes = vec![0u64; profile.events.len()];
        profile.samples.iter().for_each(|it| wholes[it.event.index()] += it.weight);
        let (mut stacks, mut shares) =
            (vec![0.0; profile.stacks.len()], vec![[0.0; 2]; profile.frames.len()]);
        for sample in &profile.samples {
            let part = share(sample.weight, wholes[sample.event.index()]);
            stacks[sample.stack.index()] += part;
            shares[profile.stacks[sample.stack].frame.index()][0] += part;
        }
        for (id, node) in profile.stacks.iter().rev() {
            shares[node.frame.index()][1] += stacks[id.index()];
            node.caller.into_iter().for_each(|caller| stacks[caller.index()] += stacks[id.index()]);
        }
        Self { profile, shares }
    }

    fn frames(&self) -> impl Iterator<Item = (FrameId, &'a Frame)> {
        self.profile.frames.iter().filter(|(id, _)| self.shares[id.index()][1] > 0.0)
    }

    /// The functions that run the most, and the user's own that call the most.
    pub fn heaviest(&self) -> BTreeSet<FunctionId> {
        let mut sums = vec![[0.0; 2]; self.profile.functions.len()];
        for (id, frame) in self.frames() {
            let [own, total] = self.shares[id.index()];
            let (own, total) = match self.profile.modules[frame.module].kind {
                _ if frame.tag.is_some_and(Category::is_script) => (own, total),
                ModuleKind::Program => (own, total),
                ModuleKind::Library => (own * LEAST_SHARE / LEAST_IN_LIBRARY, 0.0),
                _ => continue,
            };
            for (level, at) in frame.locations.iter().enumerate() {
                let [as_leaf, as_caller] = &mut sums[at.function.index()];
                *as_leaf += if level == 0 || level + 1 == frame.locations.len() { own } else { 0.0 };
                *as_caller += if at.line > 0 { total } else { 0.0 };
            }
        }
        let top = |by: usize| {
            let mut all: Vec<_> = (0..sums.len()).filter(|&index| sums[index][by] >= LEAST_SHARE).collect();
            all.sort_by(|&a, &b| sums[b][by].total_cmp(&sums[a][by]));
            all.into_iter().take(MOST_EMBEDDED).map(FunctionId::at)
        };
        top(0).chain(top(1)).collect()
    }

    /// Unless `is_whole`, the cold parts of long functions are left out.
    pub fn list(
        &self,
        functions: &BTreeSet<FunctionId>,
        code: &Code,
        is_whole: bool,
    ) -> BTreeMap<FunctionId, Listing> {
        let mut hosts = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
        for (id, frame) in self.frames() {
            for at in frame.locations.iter().filter(|at| functions.contains(&at.function)) {
                hosts
                    .entry(at.function)
                    .or_default()
                    .entry(frame.locations[0].function)
                    .or_default()
                    .insert(id);
            }
        }
        let heaviest = |(function, hosts): (_, BTreeMap<_, _>)| {
            let weight =
                |frames: &BTreeSet<FrameId>| frames.iter().map(|id| self.shares[id.index()][1]).sum::<f64>();
            let mut hosts: Vec<_> = hosts.into_values().map(|frames| (weight(&frames), frames)).collect();
            hosts.sort_by(|a, b| b.0.total_cmp(&a.0));
            (function, hosts.into_iter().take(MOST_HOSTS).flat_map(|(_, frames)| frames).collect::<Vec<_>>())
        };
        let chosen: Vec<_> = hosts.into_iter().map(heaviest).collect();
        let subjects: Vec<_> =
            chosen.iter().map(|(function, frames)| Subject::at(*function, frames)).collect();
        let mut material = code.material.clone();
        gather(&mut material, self.profile, &subjects, &code.locator, &code.finder);
        let listing =
            |function, frames: &[FrameId]| self.listing(function, frames, &material, &code.finder, is_whole);
        chosen.iter().map(|(function, frames)| (*function, listing(*function, frames))).collect()
    }

    fn listing(
        &self,
        id: FunctionId,
        frames: &[FrameId],
        material: &Material,
        finder: &SourceFinder,
        is_whole: bool,
    ) -> Listing {
        let (profile, function) = (self.profile, &self.profile.functions[id]);
        let module = &profile.modules[function.module];
        let (mut wanted, mut bodies) = (BTreeMap::<&str, BTreeSet<u32>>::new(), indexmap::IndexMap::new());
        let mut is_script = false;
        for frame in frames.iter().map(|&frame| &profile.frames[frame]) {
            for at in frame.locations.iter().filter(|at| at.function == id && at.line > 0) {
                at.file
                    .into_iter()
                    .for_each(|file| _ = wanted.entry(&profile.files[file]).or_default().insert(at.line));
            }
            is_script |= frame.tag.is_some_and(Category::is_script);
            if let Some(body) = material.body_of(module, frame) {
                let entry =
                    bodies.entry(body.offset).or_insert((body, BTreeSet::new(), frame.locations[0].function));
                entry.1.insert(frame.offset);
            }
        }
        let part = |(body, offsets, host): &(&Body, BTreeSet<u64>, FunctionId)| Part {
            host: if *host == id { String::new() } else { short_name(&profile.functions[*host].name).into() },
            instructions: instructions(body, (*host != id).then_some(&function.name), offsets, is_whole),
        };
        let parts: Vec<_> = bodies.values().map(part).collect();
        for instruction in parts.iter().flat_map(|part| &part.instructions).filter(|it| it.line > 0) {
            instruction
                .file
                .iter()
                .for_each(|file| _ = wanted.entry(file).or_default().insert(instruction.line));
        }
        let file = |(path, mut lines): (&str, BTreeSet<u32>)| {
            let script = (is_script || bodies.is_empty() && lines.len() == 1).then(|| {
                lines.extend((*lines.first()?..).take(SCRIPT_LINES as usize));
                finder.read(path, &lines, None)
            });
            let source = script.as_ref().and_then(Option::as_ref).or(material.sources.get(path))?;
            let is_near = |line: u32| {
                lines
                    .range(line.saturating_sub(LINES_AROUND)..=line.saturating_add(LINES_AROUND))
                    .next()
                    .is_some()
            };
            let lines = source
                .lines
                .iter()
                .filter(|&(&line, _)| is_near(line))
                .map(|(&line, text)| (line, text.clone()));
            Some(File { path: path.into(), is_newer: source.is_newer, lines: lines.collect() })
        };
        let why = material
            .troubles
            .get(&module.path)
            .map_or("where it starts and ends is not known", String::as_str);
        Listing {
            files: wanted.into_iter().filter_map(file).collect(),
            trouble: parts.is_empty().then(|| {
                format!("No instructions: {}.", if is_script { "it is a script's function" } else { why })
            }),
            bodies: parts,
        }
    }
}

/// Those of the whole body, or only those of the function of the name `inlined`. `offsets` are its frames'.
fn instructions(
    body: &Body,
    inlined: Option<&str>,
    offsets: &BTreeSet<u64>,
    is_whole: bool,
) -> Vec<Instruction> {
    let is_within = |offset: u64, before: u64, after: u64| {
        offsets.range(offset.saturating_sub(before)..offset.saturating_add(after.max(1))).next().is_some()
    };
    let listed = |it: calor_annotate::Instruction| {
        let places: &[Place] = body.places.range(..=it.address).next_back().map_or(&[], |(_, places)| places);
        let offset = body.offset.wrapping_add(it.address.wrapping_sub(body.address));
        let level = inlined.map_or(Some(0), |name| places.iter().position(|place| place.function == name));
        let mut places = places.iter().skip(level.or(is_within(offset, 0, it.len).then_some(usize::MAX))?);
        let (own, target) = (places.next(), it.target.and_then(|target| body.targets.get(&target)));
        Some(Instruction {
            offset,
            length: it.len,
            address: format!("{:x}", it.address),
            text: target.map_or(it.text.clone(), |name| format!("{}  → {}", it.text, short_name(name))),
            file: own.and_then(|place| place.file.clone()),
            line: own.map_or(0, |place| place.line),
            inlined: places.map(|place| short_name(&place.function)).collect::<Vec<_>>().join(" › "),
        })
    };
    let mut all: Vec<_> =
        disassemble(&body.arch, body.address, &body.code).into_iter().filter_map(listed).collect();
    if !is_whole && all.len() > LONG {
        all.retain(|it| is_within(it.offset, NEAR, NEAR));
    }
    all
}
