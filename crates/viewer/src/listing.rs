//! The text of a function: its source lines and its instructions. The page works out what each costs.
//! Which files may be read is for `calor_annotate` alone to say.

use crate::data::{BodyData, Instruction, Listing};
use crate::excerpt::{Excerpt, source_file};
use crate::timeline::Timeline;
use calor_analysis::{share, short_name};
use calor_annotate::{AnnotatedFunction, Body, SourceFinder, SourcesAndCode, disassemble, gather};
use calor_binary::Locator;
use calor_profile::{Category, Frame, FrameId, FunctionId, Id, ModuleKind, Profile};
use indexmap::IndexMap;
use std::collections::{BTreeMap, BTreeSet};

/// A page that stands alone lists this many functions by self share, and as many by total share.
const MAX_EMBEDDED: usize = 24;
/// It lists none with less than this share.
const MIN_SHARE: f64 = 0.005;
/// A library's function needs more, since opening a large library takes longer than writing the rest of the page.
const MIN_SHARE_IN_LIBRARY: f64 = 0.02;
/// An inlined function is listed in this many of the functions that have a copy of it.
const MAX_HOSTS: usize = 8;
/// Of a function with more instructions, such a page has only those within [`CONTEXT_BYTES`] of a frame.
const MAX_WHOLE_INSTRUCTIONS: usize = 400;
const CONTEXT_BYTES: u64 = 32;

/// Where code and sources are looked for.
#[derive(Default)]
pub struct CodeFinder {
    /// Finds binaries.
    pub locator: Locator,
    /// Finds sources.
    pub finder: SourceFinder,
    /// What came in packages.
    pub material: SourcesAndCode,
}

/// How much of a long function is listed, and of its files.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    NearSamples,
}

/// Shares of whichever event. Recursion counts again in the total, which a ranking can bear.
#[derive(Clone, Copy, Default)]
struct Shares {
    own: f64,
    total: f64,
}

/// A function's machine code within one machine function, which is the function itself unless it was inlined.
struct CodeCopy<'a> {
    body: &'a Body,
    host: FunctionId,
    /// The offsets of the frames there.
    offsets: BTreeSet<u64>,
}

pub(crate) struct Lister<'a> {
    profile: &'a Profile,
    /// Those of each frame.
    shares: Vec<Shares>,
}

impl<'a> Lister<'a> {
    pub fn new(profile: &'a Profile, timeline: &Timeline) -> Self {
        let mut event_weights = vec![0u64; profile.events.len()];
        for chunk in timeline.chunks() {
            event_weights[chunk.last.event.index()] += chunk.weight;
        }
        let mut stack_shares = vec![0.0; profile.stacks.len()];
        let mut shares = vec![Shares::default(); profile.frames.len()];
        for sample in timeline.samples() {
            let part = share(sample.weight, event_weights[sample.event.index()]);
            stack_shares[sample.stack.index()] += part;
            shares[profile.stacks[sample.stack].frame.index()].own += part;
        }
        for (id, node) in profile.stacks.iter().rev() {
            shares[node.frame.index()].total += stack_shares[id.index()];
            if let Some(caller) = node.caller {
                stack_shares[caller.index()] += stack_shares[id.index()];
            }
        }
        Self { profile, shares }
    }

    /// The frames that have any weight.
    fn frames(&self) -> impl Iterator<Item = (FrameId, &'a Frame)> {
        self.profile.frames.iter().filter(|(id, _)| self.shares[id.index()].total > 0.0)
    }

    /// The functions that run the most, and the user's own that call the most.
    pub fn heaviest(&self) -> BTreeSet<FunctionId> {
        let mut sums = vec![Shares::default(); self.profile.functions.len()];
        for (id, frame) in self.frames() {
            let shares = self.shares[id.index()];
            let Shares { own, total } = match self.profile.modules[frame.module].kind {
                _ if frame.tag.is_some_and(Category::is_script) => shares,
                ModuleKind::Program => shares,
                ModuleKind::Library => {
                    Shares { own: shares.own * MIN_SHARE / MIN_SHARE_IN_LIBRARY, total: 0.0 }
                }
                _ => continue,
            };
            for (level, at) in frame.locations.iter().enumerate() {
                let sum = &mut sums[at.function.index()];
                if level == 0 || level + 1 == frame.locations.len() {
                    sum.own += own;
                }
                if at.line > 0 {
                    sum.total += total;
                }
            }
        }
        let top = |share_of: fn(Shares) -> f64| {
            let mut indices: Vec<_> =
                (0..sums.len()).filter(|&index| share_of(sums[index]) >= MIN_SHARE).collect();
            indices.sort_by(|&a, &b| share_of(sums[b]).total_cmp(&share_of(sums[a])));
            indices.into_iter().take(MAX_EMBEDDED).map(FunctionId::at)
        };
        top(|shares| shares.own).chain(top(|shares| shares.total)).collect()
    }

    pub fn list(
        &self,
        functions: &BTreeSet<FunctionId>,
        code: &CodeFinder,
        extent: Extent,
    ) -> BTreeMap<FunctionId, Listing> {
        let mut frames_by_host = BTreeMap::<FunctionId, BTreeMap<FunctionId, BTreeSet<FrameId>>>::new();
        for (id, frame) in self.frames() {
            for at in frame.locations.iter().filter(|at| functions.contains(&at.function)) {
                let hosts = frames_by_host.entry(at.function).or_default();
                hosts.entry(frame.locations[0].function).or_default().insert(id);
            }
        }
        let chosen: Vec<_> = frames_by_host
            .into_iter()
            .map(|(function, hosts)| (function, self.frames_of_heaviest(hosts)))
            .collect();
        let subjects: Vec<_> =
            chosen.iter().map(|(function, frames)| AnnotatedFunction::at(*function, frames)).collect();
        let mut material = code.material.clone();
        let finder = SourceFinder { keeps_whole_files: true, ..code.finder.clone() };
        gather(&mut material, self.profile, &subjects, &code.locator, &finder);
        let mut listings = BTreeMap::new();
        for (function, frames) in &chosen {
            listings.insert(*function, self.listing(*function, frames, &material, &code.finder, extent));
        }
        listings
    }

    /// Of a function's frames by the machine function that they are in, those of the heaviest few.
    fn frames_of_heaviest(&self, hosts: BTreeMap<FunctionId, BTreeSet<FrameId>>) -> Vec<FrameId> {
        let weight =
            |frames: &BTreeSet<FrameId>| frames.iter().map(|id| self.shares[id.index()].total).sum::<f64>();
        let mut hosts: Vec<_> = hosts.into_values().map(|frames| (weight(&frames), frames)).collect();
        hosts.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        hosts.into_iter().take(MAX_HOSTS).flat_map(|(_, frames)| frames).collect()
    }

    fn listing(
        &self,
        id: FunctionId,
        frames: &[FrameId],
        material: &SourcesAndCode,
        finder: &SourceFinder,
        extent: Extent,
    ) -> Listing {
        let profile = self.profile;
        let function = &profile.functions[id];
        let module = &profile.modules[function.module];
        let mut wanted_lines = BTreeMap::<&str, BTreeSet<u32>>::new();
        let mut copies = IndexMap::new();
        let mut is_script = false;
        for frame in frames.iter().map(|&frame| &profile.frames[frame]) {
            for at in frame.locations.iter().filter(|at| at.function == id && at.line > 0) {
                if let Some(file) = at.file {
                    wanted_lines.entry(&profile.files[file]).or_default().insert(at.line);
                }
            }
            is_script |= frame.tag.is_some_and(Category::is_script);
            if let Some(body) = material.body_of(module, frame) {
                let copy = CodeCopy { body, host: frame.locations[0].function, offsets: BTreeSet::new() };
                copies.entry(body.offset).or_insert(copy).offsets.insert(frame.offset);
            }
        }

        let mut bodies = Vec::new();
        for copy in copies.values() {
            bodies.push(if copy.host == id {
                BodyData { host: String::new(), instructions: copy.instructions(None, extent) }
            } else {
                let host = short_name(&profile.functions[copy.host].name).into();
                BodyData { host, instructions: copy.instructions(Some(&function.name), extent) }
            });
        }
        for instruction in bodies.iter().flat_map(|body| &body.instructions).filter(|it| it.line > 0) {
            if let Some(file) = &instruction.file {
                wanted_lines.entry(file).or_default().insert(instruction.line);
            }
        }

        let mut files = Vec::new();
        for (path, mut lines) in wanted_lines {
            let Some(source) = material.sources.get(path) else { continue };
            let definition = function.source.as_ref().filter(|it| *it.file == *path && it.line > 0);
            lines.extend(definition.map(|it| it.line));
            let excerpt = match extent {
                Extent::Whole => Excerpt::Whole,
                Extent::NearSamples if bodies.is_empty() => Excerpt::Function(&lines),
                Extent::NearSamples => Excerpt::Near(&lines),
            };
            files.push(source_file(path, source, excerpt));
        }
        let absence = if bodies.is_empty() && !finder.trusts_profile && finder.folders.is_empty() {
            "The file was not read, since only the profile vouches for its path. --src-dir says where to look."
        } else {
            "The file was not found. --src-dir says where to look."
        };
        let reason = if is_script {
            "it is a script's function"
        } else {
            material
                .troubles
                .get(&module.path)
                .map_or("where it starts and ends is not known", String::as_str)
        };
        let trouble = if bodies.is_empty() { Some(format!("No instructions: {reason}.")) } else { None };
        Listing { files, absence: absence.into(), bodies, trouble }
    }
}

impl CodeCopy<'_> {
    /// Whether a frame lies from `before` bytes before `offset` to `after` bytes after it.
    fn has_frame_near(&self, offset: u64, before: u64, after: u64) -> bool {
        self.offsets
            .range(offset.saturating_sub(before)..offset.saturating_add(after.max(1)))
            .next()
            .is_some()
    }

    /// The instructions of the whole body, or only those that the function with the name `inlined` gave it.
    fn instructions(&self, inlined: Option<&str>, extent: Extent) -> Vec<Instruction> {
        let body = self.body;
        let mut listed = Vec::new();
        for instruction in disassemble(&body.arch, body.address, &body.code) {
            let offset = body.offset.wrapping_add(instruction.address.wrapping_sub(body.address));
            let places =
                body.places.range(..=instruction.address).next_back().map_or(&[][..], |(_, places)| places);
            let level = match inlined {
                Some(name) => places.iter().position(|place| place.function == name),
                None => Some(0),
            };
            // The function's own place, and then those of the functions that are inlined in it.
            let places = match level {
                Some(level) => &places[level..],
                None if self.has_frame_near(offset, 0, instruction.len) => &[],
                None => continue,
            };
            let text = match instruction.target.and_then(|target| body.targets.get(&target)) {
                Some(name) => format!("{}  → {}", instruction.text, short_name(name)),
                None => instruction.text,
            };
            listed.push(Instruction {
                offset,
                length: instruction.len,
                address: format!("{:x}", instruction.address),
                text,
                file: places.first().and_then(|place| place.file.clone()),
                line: places.first().map_or(0, |place| place.line),
                inlined: places
                    .iter()
                    .skip(1)
                    .map(|place| short_name(&place.function))
                    .collect::<Vec<_>>()
                    .join(" › "),
            });
        }
        if extent == Extent::NearSamples && listed.len() > MAX_WHOLE_INSTRUCTIONS {
            listed.retain(|it| self.has_frame_near(it.offset, CONTEXT_BYTES, CONTEXT_BYTES));
        }
        listed
    }
}
