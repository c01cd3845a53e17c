//! Lines and inlined calls from DWARF, wherever its parts are kept.

use crate::definitions::{Definitions, Slice};
use crate::units::Units;
use crate::{Binary, Elf};
use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use bytes::Bytes;
use calor_profile::MAX_INLINE_DEPTH;
use elsa::FrozenVec;
use gimli::{Dwarf, DwarfPackage, RunTimeEndian, SectionId};
use object::Object;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Keeps sections alive for as long as the parsed DWARF points into them.
#[derive(Default)]
struct Pool(FrozenVec<Box<Bytes>>);

struct Parsed<'a> {
    units: Units<'a>,
    package: Option<DwarfPackage<Slice<'a>>>,
}

self_cell::self_cell! {
    struct Cell {
        owner: Pool,
        #[not_covariant]
        dependent: Parsed,
    }
}

/// One function at an address.
pub(crate) struct SourceFrame<'a, 'f> {
    /// The linkage name if there is one, else the plain name.
    pub name: Option<&'a [u8]>,
    pub file: Option<&'f str>,
    pub line: u32,
}

pub(crate) struct DebugInfo {
    cell: Cell,
    split_folders: Vec<PathBuf>,
    definitions: OnceCell<Option<Definitions>>,
}

impl DebugInfo {
    pub fn load(binary: &Binary) -> Option<Self> {
        let elf = binary.dwarf_file()?;
        let cell = Cell::try_new(Pool::default(), |pool| {
            let mut dwarf = Dwarf::load(|id| pool.section(elf, id, Some(id.name())))?;
            if let Some(shared) = &binary.shared {
                dwarf.load_sup(|id| pool.section(shared, id, Some(id.name())))?;
            }
            let package = binary.package.as_ref().and_then(|package| {
                let empty = Slice::new(&[], endian(package));
                DwarfPackage::load(|id| pool.section(package, id, id.dwo_name()), empty).ok()
            });
            Ok::<_, gimli::Error>(Parsed { units: Units::new(dwarf), package })
        });
        Some(Self {
            cell: cell.ok()?,
            split_folders: binary.split_folders.clone(),
            definitions: OnceCell::new(),
        })
    }

    /// The functions that the source defines. They are read when first asked for, unless that is too much work.
    pub fn definitions(&self) -> Option<&Definitions> {
        let read = || self.cell.with_dependent(|_, parsed| Definitions::read(&parsed.units.dwarf));
        self.definitions.get_or_init(read).as_ref()
    }

    /// The source file of the machine function at `address`.
    pub fn file_at(&self, address: u64) -> Option<String> {
        let mut file = None;
        self.frames(address, |frame| file = frame.file.map(String::from));
        file
    }

    /// Calls `visit` for the functions at `address`, from the innermost inlined one outwards.
    pub fn frames<'a>(&'a self, address: u64, mut visit: impl FnMut(SourceFrame<'a, '_>)) {
        self.cell.with_dependent(|pool, parsed| {
            let Some(context) = parsed.units.context_for(address) else { return };
            let mut lookup = context.find_frames(address);
            let frames = loop {
                match lookup {
                    LookupResult::Output(frames) => break frames,
                    LookupResult::Load { load, continuation } => {
                        lookup = continuation.resume(self.split_unit(pool, parsed, &load).map(Arc::new));
                    }
                }
            };
            let Ok(mut frames) = frames else { return };
            for frame in std::iter::from_fn(|| frames.next().ok().flatten()).take(MAX_INLINE_DEPTH) {
                visit(SourceFrame {
                    name: frame.function.map(|function| function.name.slice()),
                    file: frame.location.as_ref().and_then(|at| at.file),
                    line: frame.location.as_ref().and_then(|at| at.line).unwrap_or(0),
                });
            }
        });
    }

    /// A unit that `-gsplit-dwarf` left in a `.dwo` file, or that was packed from there into a `.dwp`.
    fn split_unit<'a>(
        &self,
        pool: &'a Pool,
        parsed: &Parsed<'a>,
        load: &SplitDwarfLoad<Slice<'a>>,
    ) -> Option<Dwarf<Slice<'a>>> {
        if let Some(Ok(Some(unit))) =
            parsed.package.as_ref().map(|dwp| dwp.find_cu(load.dwo_id, &load.parent))
        {
            return Some(unit);
        }
        let text =
            |slice: Option<Slice<'_>>| slice.map(|s| s.to_string_lossy().into_owned()).unwrap_or_default();
        let built = Path::new(&text(load.comp_dir)).join(text(load.path));
        let moved = self.split_folders.iter().filter_map(|folder| Some(folder.join(built.file_name()?)));
        [built.clone()].into_iter().chain(moved).find_map(|path| {
            let elf = Elf::open(&path).ok()?;
            let mut dwarf = Dwarf::load(|id| pool.section(&elf, id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&load.parent);
            let mut headers = dwarf.units();
            let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
            units.any(|unit| unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        })
    }
}

impl Pool {
    fn section(&self, elf: &Elf, id: SectionId, name: Option<&str>) -> gimli::Result<Slice<'_>> {
        use SectionId::*;
        // These are large, and describe variables, types and macros.
        let needed =
            !matches!(id, DebugLoc | DebugLocLists | DebugTypes | DebugMacinfo | DebugMacro | DebugNames);
        // A package's index is checked against all its sections.
        let bytes = name
            .filter(|name| needed || name.ends_with(".dwo"))
            .and_then(|name| elf.section(name))
            .unwrap_or_default();
        Ok(Slice::new(self.0.push_get(Box::new(bytes)), endian(elf)))
    }
}

fn endian(elf: &Elf) -> RunTimeEndian {
    if elf.object().is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big }
}
