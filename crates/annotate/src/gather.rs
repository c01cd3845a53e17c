//! Takes the code and the sources of some functions from this machine.

use crate::disassemble::disassemble;
use crate::sources::SCRIPT_LINES;
use crate::{AnnotatedFunction, Body, SourceFinder, SourcePlace, SourcesAndCode};
use calor_binary::{BinarySymbolizer, Elf, FileOffset, LinkAddress, Locator, Named};
use calor_profile::{Frame, Module, ModuleId, ModuleKind, Profile};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::SystemTime;

/// Generated code has functions of a few hundred KB.
const MAX_BODY: u64 = 4 << 20;

/// A binary that was recorded, and is on this machine.
struct OpenedBinary {
    symbolizer: BinarySymbolizer,
    built_at: SystemTime,
}

/// The lines to read of each source file, and when the binary that names the file was built.
#[derive(Default)]
struct WantedLines(BTreeMap<String, (BTreeSet<u32>, Option<SystemTime>)>);

impl WantedLines {
    fn add<'a>(&mut self, places: impl IntoIterator<Item = &'a SourcePlace>, built_at: Option<SystemTime>) {
        for place in places {
            if let Some(file) = place.file.clone().filter(|_| place.line > 0) {
                let (lines, known) = self.0.entry(file).or_default();
                lines.insert(place.line);
                *known = known.or(built_at);
            }
        }
    }
}

/// Adds to `material` what it lacks for these functions and can be found.
pub fn gather(
    material: &mut SourcesAndCode,
    profile: &Profile,
    functions: &[AnnotatedFunction],
    locator: &Locator,
    finder: &SourceFinder,
) {
    let mut binaries = BTreeMap::<ModuleId, Result<OpenedBinary, &str>>::new();
    let mut wanted = WantedLines::default();
    for annotated in functions {
        if let Some(first) = annotated.only_line(profile) {
            for line in first.line..first.line.saturating_add(SCRIPT_LINES) {
                wanted.add([&SourcePlace { line, ..first.clone() }], None);
            }
        }
        for frame in annotated.frames.keys().map(|&frame| &profile.frames[frame]) {
            let module = &profile.modules[frame.module];
            wanted.add(&annotated.places(profile, frame), None);
            if material.body_of(module, frame).is_some() {
                continue;
            }
            match binaries.entry(frame.module).or_insert_with(|| open(profile, frame, locator)) {
                Ok(binary) => {
                    if let Some(body) = body(module, frame.offset, &binary.symbolizer) {
                        wanted.add(body.places.values().flatten(), Some(binary.built_at));
                        material.bodies.push(body);
                    }
                }
                Err(trouble) => {
                    material.troubles.entry(module.path.clone()).or_insert_with(|| (*trouble).into());
                }
            }
        }
    }
    for (path, (lines, built_at)) in wanted.0 {
        if let Some(found) = finder.read(&path, &lines, built_at) {
            let source = material.sources.entry(path).or_insert(found.clone());
            for (number, line) in found.lines {
                source.lines.entry(number).or_insert(line);
            }
        }
    }
}

impl SourcesAndCode {
    /// The machine code that a frame lies in.
    pub fn body_of(&self, module: &Module, frame: &Frame) -> Option<&Body> {
        let holds = |body: &&Body| frame.offset.wrapping_sub(body.offset) < body.code.len() as u64;
        self.bodies
            .iter()
            .filter(holds)
            .find(|body| body.module == module.path && body.build_id == module.build_id)
    }
}

fn open(profile: &Profile, frame: &Frame, locator: &Locator) -> Result<OpenedBinary, &'static str> {
    let module = &profile.modules[frame.module];
    if !matches!(module.kind, ModuleKind::Program | ModuleKind::Library) {
        return Err("its code is in no file that Calor reads");
    }
    let (path, id) = (Path::new(&module.path), hex::decode(&module.build_id).unwrap_or_default());
    // Without a build id, the file must have the recorded layout, and the recorded name at this frame.
    let alike = || {
        Elf::open(path)
            .ok()
            .filter(|elf| id.is_empty() && path.is_absolute() && elf.code_segments() == module.segments)
    };
    let binary = locator
        .find(path, &id, &mut Vec::new())
        .or_else(|| Some(locator.complete(alike()?, path, Path::new("/"))));
    let binary =
        binary.ok_or("the binary that was recorded is not here; --symbol-dir says where else to look")?;
    let built_at = binary.elf.modified_at().unwrap_or_else(SystemTime::now);
    let symbolizer = BinarySymbolizer::new(binary.into(), module.name());
    let address = symbolizer
        .address_of(FileOffset(frame.offset))
        .ok_or("only its debug file is here, which has no code")?;
    let recorded = frame.locations.first().map(|at| &profile.functions[at.function].name);
    if id.is_empty() && symbolizer.name(address).first().map(|it| &it.name) != recorded {
        return Err("the file at its path has changed");
    }
    Ok(OpenedBinary { symbolizer, built_at })
}

fn body(module: &Module, offset: u64, symbolizer: &BinarySymbolizer) -> Option<Body> {
    let LinkAddress(address) = symbolizer.address_of(FileOffset(offset))?;
    let range = symbolizer
        .extent(LinkAddress(address))
        .map(|range| range.start.0..range.end.0)
        .filter(|range| range.contains(&address) && range.end - range.start <= MAX_BODY)?;
    let (elf, offset) = (symbolizer.elf(), offset.checked_sub(address - range.start)?);
    let mut body = Body {
        module: module.path.clone(),
        build_id: module.build_id.clone(),
        arch: elf.arch()?.name().into(),
        offset,
        address: range.start,
        code: elf.bytes().get(offset as usize..)?.get(..(range.end - range.start) as usize)?.into(),
        ..Body::default()
    };
    let place = |it: Named| SourcePlace {
        function: it.name.to_string(),
        file: it.file.map(|file| file.to_string()),
        line: it.line,
    };
    for instruction in disassemble(&body.arch, body.address, &body.code) {
        let places: Vec<_> =
            symbolizer.name(LinkAddress(instruction.address)).into_iter().map(place).collect();
        if body.places.values().next_back() != Some(&places) {
            body.places.insert(instruction.address, places);
        }
        let outside = instruction.target.filter(|target| !range.contains(target));
        body.targets.extend(outside.and_then(|target| {
            Some((target, symbolizer.name(LinkAddress(target)).first()?.name.to_string()))
        }));
    }
    Some(body)
}
