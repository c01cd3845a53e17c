//! Finds the debug files that belong to a binary, and refuses those that do not.

use crate::plt::{Plt, Target};
use crate::symbols::SymbolTable;
use crate::{BinaryWarning, DownloadCache, Elf, GoFunction, GoTable, GoTableError};
use bytes::Bytes;
use calor_profile::Note;
use calor_unwind::{LinkAddress, Tables};
use object::Object;
use rustc_hash::FxHashMap;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const SYSTEM_DEBUG: &str = "usr/lib/debug";
/// The most files that the symbol folders may hold together.
const MAX_INDEXED: usize = 500_000;

/// A module's file with everything that was found for it.
pub struct Binary {
    /// The file that was mapped, or an unstripped copy of it, or at least its debug file.
    pub elf: Elf,
    /// Its unwind tables, if its architecture is supported.
    pub tables: Option<Tables<Bytes>>,
    /// Files that were refused.
    pub notes: Vec<Note>,
    pub(crate) debug: Option<Elf>,
    /// The DWARF that dwz moved to a file shared by several binaries.
    pub(crate) shared: Option<Elf>,
    pub(crate) package: Option<Elf>,
    /// Folders that may hold `.dwo` files that have left their build folder.
    pub(crate) split_folders: Vec<PathBuf>,
    pub(crate) functions: OnceLock<SymbolTable>,
    pub(crate) plt: OnceLock<Plt>,
    pub(crate) go: OnceLock<Option<Result<GoTable, GoTableError>>>,
}

impl Binary {
    /// The file that has the DWARF, if any has.
    pub(crate) fn dwarf_file(&self) -> Option<&Elf> {
        self.debug.iter().chain([&self.elf]).find(|elf| elf.has_section(".debug_info"))
    }

    /// The file that has the most symbols.
    pub(crate) fn symbols_file(&self) -> &Elf {
        self.debug.as_ref().filter(|debug| debug.has_section(".symtab")).unwrap_or(&self.elf)
    }

    /// The symbols of that file. They are sorted when they are first asked for.
    pub(crate) fn symbols(&self) -> &SymbolTable {
        self.functions.get_or_init(|| SymbolTable::new(self.symbols_file()))
    }

    /// The bounds of the function that holds `address`, by its symbol. The cold part of a function has none,
    /// because it is not entered at its start.
    pub fn entered_function_at(&self, LinkAddress(address): LinkAddress) -> Option<Range<LinkAddress>> {
        let bounds = self.symbols().extent(address).filter(|bounds| bounds.contains(&address))?;
        let name = self.symbols().find(self.symbols_file(), bounds.start, |_| false)?;
        if [b".cold", b".warm"].iter().any(|mark| memchr::memmem::find(name, *mark).is_some()) {
            return None;
        }
        Some(LinkAddress(bounds.start)..LinkAddress(bounds.end))
    }

    /// Its Go table, or `None` if it has no Go code.
    pub fn go_table(&self) -> Option<&Result<GoTable, GoTableError>> {
        self.go.get_or_init(|| GoTable::of(&self.elf)).as_ref()
    }

    /// The function at `address`, if it is one of Go's, in a table that can be read.
    pub fn go_function_at(&self, address: LinkAddress) -> Option<GoFunction<'_>> {
        self.go_table()?.as_ref().ok()?.function_at(address)
    }

    /// What the PLT stub at `address` leads to.
    pub(crate) fn plt_target(&self, address: u64) -> Option<&Target> {
        let section = self.elf.plt_around(address)?;
        self.plt.get_or_init(|| Plt::new(&self.elf)).target(&self.elf, section, address)
    }

    /// The symbol of the function that the PLT stub at `address` calls.
    pub fn imported_at(&self, address: LinkAddress) -> Option<&[u8]> {
        match self.plt_target(address.0)? {
            Target::Symbol(symbol) => Some(symbol),
            Target::ChosenBy(_) => None,
        }
    }

    /// The imported function that was called from just before `return_address`, through the PLT or the GOT.
    pub fn import_called_before(&self, return_address: LinkAddress) -> Option<&[u8]> {
        let (start, text) = self.elf.code_around(LinkAddress(return_address.0.checked_sub(1)?))?;
        let (arch, code) = (self.elf.arch()?, text.get(..(return_address.0 - start.0) as usize)?);
        if let (calor_unwind::Arch::X86_64, Some(&[0xff, 0x15, a, b, c, d])) = (arch, code.last_chunk()) {
            let slot = return_address.0.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
            return self.plt.get_or_init(|| Plt::new(&self.elf)).symbol_in(slot);
        }
        self.imported_at(LinkAddress(return_address.0.wrapping_add_signed(arch.direct_call_distance(code)?)))
    }

    /// The symbol of the function that holds `address`, as the linker spells it.
    pub fn symbol_at(&self, LinkAddress(address): LinkAddress) -> Option<&[u8]> {
        self.symbols().find(self.symbols_file(), address, |_| false)
    }

    /// The address of the variable or function with this symbol, from the debug file if need be. This goes through
    /// every symbol, so keep the answer.
    pub fn symbol_address(&self, name: &str) -> Option<LinkAddress> {
        self.elf.exported_address(name).or_else(|| self.symbols_file().local_address(name))
    }

    /// Whether lines and inline frames can be had.
    pub fn has_dwarf(&self) -> bool {
        self.dwarf_file().is_some()
    }

    /// The build id of a dwz file that the DWARF refers to, and that was not found.
    pub fn missing_shared_file(&self) -> Option<&[u8]> {
        let (_, build_id) = self.dwarf_file()?.object().gnu_debugaltlink().ok()??;
        self.shared.is_none().then_some(build_id)
    }
}

/// Knows where debug files may be: beside a binary, in `/usr/lib/debug`, in the user's folders, and among
/// those that debuginfod has given before.
#[derive(Clone, Default)]
pub struct Locator {
    folders: Vec<PathBuf>,
    by_name: FxHashMap<OsString, Vec<PathBuf>>,
    by_build_id: FxHashMap<Vec<u8>, Vec<PathBuf>>,
}

impl Locator {
    /// Also looks at every file under `folders`, whatever its name.
    pub fn new(folders: &[PathBuf]) -> io::Result<Self> {
        let mut locator = Self { folders: folders.to_vec(), ..Self::default() };
        let mut count = 0;
        for folder in folders {
            let about = |cause: &dyn std::fmt::Display| {
                io::Error::other(format!("cannot use the symbol folder {}: {cause}", folder.display()))
            };
            folder.read_dir().map_err(|cause| about(&cause))?;
            for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten() {
                count += 1;
                if count > MAX_INDEXED {
                    return Err(about(&format_args!("it has over {MAX_INDEXED} files; name a narrower one")));
                }
                locator.add(entry.path());
            }
        }
        Ok(locator)
    }

    /// Also considers the file at `path`, if it is an ELF file.
    pub fn add(&mut self, path: &Path) {
        let (Ok(elf), Some(name)) = (Elf::open(path), path.file_name()) else { return };
        self.by_name.entry(name.into()).or_default().push(path.into());
        if !elf.build_id().is_empty() {
            self.by_build_id.entry(elf.build_id().into()).or_default().push(path.into());
        }
    }

    /// The ELF files in its folders, those of one name together.
    pub fn by_name(&self) -> impl Iterator<Item = &[PathBuf]> {
        self.by_name.values().map(Vec::as_slice)
    }

    /// Whether any file in its folders has a build id.
    pub fn has_build_ids(&self) -> bool {
        !self.by_build_id.is_empty()
    }

    /// The files in its folders that have a recorded build id.
    pub fn indexed(&self, build_id: &[u8]) -> impl Iterator<Item = &PathBuf> {
        build_id_spellings(build_id).filter_map(|id| self.by_build_id.get(id)).flatten()
    }

    /// Gathers the debug files of `elf`, which a process with the root folder `root` knows as `path`.
    pub fn complete(&self, elf: Elf, path: &Path, root: &Path) -> Binary {
        let mut notes = Vec::new();
        let debug =
            if elf.has_section(".debug_info") { None } else { self.debug_file(&elf, path, root, &mut notes) };
        let (debug_path, debug) = debug.unzip();
        let beside = within(root, path);
        let dwarf_path = debug_path.as_deref().unwrap_or(&beside);
        let shared = self.shared_file(debug.as_ref().unwrap_or(&elf), dwarf_path, root, &mut notes);
        let packages = [with_suffix(&beside, ".dwp"), with_suffix(dwarf_path, ".dwp")];
        let package =
            packages.iter().chain(self.named_like(&packages[0])).find_map(|path| Elf::open(path).ok());

        let mut sections = elf.unwind_sections();
        if sections.debug_frame.is_none() {
            sections.debug_frame = debug.as_ref().and_then(|debug| debug.section(".debug_frame"));
        }
        let tables = elf.arch().map(|arch| Tables::new(arch, sections));
        let split_folders =
            beside.parent().map(Path::to_path_buf).into_iter().chain(self.folders.clone()).collect();
        let (functions, plt, go) = (OnceLock::new(), OnceLock::new(), OnceLock::new());
        Binary { elf, tables, notes, debug, shared, package, split_folders, functions, plt, go }
    }

    /// Finds a recorded module again, or at least its debug file. Without a build id nothing could be
    /// trusted to be the same. Files that were refused are added to `notes`.
    pub fn find(&self, path: &Path, build_id: &[u8], notes: &mut Vec<Note>) -> Option<Binary> {
        if build_id.is_empty() {
            return None;
        }
        let root = Path::new("/");
        let original = path.is_absolute().then(|| path.to_path_buf());
        let with_id = build_id_spellings(build_id).flat_map(|id| self.with_id(id, root));
        let candidates = original.into_iter().chain(self.lookalikes(path)).chain(with_id);
        let belongs = |elf: &Elf| build_id_spellings(build_id).any(|id| id == elf.build_id());
        let mut matches = matching(candidates, path, belongs, notes);
        if matches.is_empty() {
            return None;
        }
        let best = matches.iter().position(|(_, elf)| elf.has_section(".text")).unwrap_or(0);
        let (found, elf) = matches.swap_remove(best);
        Some(self.complete(elf, &found, root))
    }

    fn debug_file(
        &self,
        elf: &Elf,
        path: &Path,
        root: &Path,
        notes: &mut Vec<Note>,
    ) -> Option<(PathBuf, Elf)> {
        let mut candidates: Vec<_> = self.with_id(elf.build_id(), root).collect();
        let link = elf.object().gnu_debuglink().ok().flatten();
        if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
            let name = &*String::from_utf8_lossy(name);
            let beside = within(root, folder);
            candidates.extend([beside.join(name), beside.join(".debug").join(name)]);
            candidates.push(within(&root.join(SYSTEM_DEBUG), folder).join(name));
            candidates.extend(self.named_like(Path::new(name)).cloned());
        }
        candidates.extend(self.lookalikes(path));
        let belongs = |candidate: &Elf| match (elf.build_id(), link) {
            ([], Some((_, checksum))) if crc32fast::hash(candidate.bytes()) == checksum => true,
            ([], _) => candidate.section(".text").is_some_and(|code| Some(code) == elf.section(".text")),
            (build_id, _) => candidate.build_id() == build_id,
        };
        let matches = matching(candidates.into_iter(), path, belongs, notes);
        matches
            .into_iter()
            .rev()
            .max_by_key(|(_, found)| found.detail())
            .filter(|(_, found)| found.detail() > elf.detail())
    }

    fn shared_file(&self, user: &Elf, user_path: &Path, root: &Path, notes: &mut Vec<Note>) -> Option<Elf> {
        let (name, build_id) = user.object().gnu_debugaltlink().ok()??;
        let name = PathBuf::from(&*String::from_utf8_lossy(name));
        // A relative name starts from where the file really is, not from a link in .build-id.
        let real = user_path.canonicalize().unwrap_or_else(|_| user_path.into());
        let linked = if name.is_absolute() { within(root, &name) } else { real.parent()?.join(&name) };
        let candidates = self.with_id(build_id, root).chain([linked]);
        matching(candidates, user_path, |elf| elf.build_id() == build_id, notes).pop().map(|(_, elf)| elf)
    }

    fn with_id(&self, build_id: &[u8], root: &Path) -> impl Iterator<Item = PathBuf> {
        let id = hex::encode(build_id);
        let name = id
            .split_at_checked(2)
            .map(|(head, tail)| format!("{SYSTEM_DEBUG}/.build-id/{head}/{tail}.debug"));
        let system = name.into_iter().flat_map(|name| [root.join(&name), Path::new("/").join(name)]);
        let downloaded = DownloadCache::from_environment().map(|cache| cache.path(build_id));
        self.by_build_id.get(build_id).into_iter().flatten().cloned().chain(system).chain(downloaded)
    }

    fn named_like(&self, path: &Path) -> impl Iterator<Item = &PathBuf> + use<'_> {
        path.file_name().and_then(|name| self.by_name.get(name)).into_iter().flatten()
    }

    /// The files that a user would expect to be taken for `path`.
    fn lookalikes(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        self.named_like(path).chain(self.named_like(&with_suffix(path, ".debug"))).cloned()
    }
}

/// What a file's own build id may be, given a recorded one: perf pads a short id with zeros.
pub fn build_id_spellings(recorded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let shorter = [8, 16].into_iter().filter_map(|len| recorded.split_at_checked(len));
    let unpadded = shorter.filter(|(_, rest)| !rest.is_empty() && rest.iter().all(|&byte| byte == 0));
    unpadded.map(|(id, _)| id).chain([recorded])
}

/// Opens the candidates that belong. If none does, those that exist get a note.
fn matching(
    candidates: impl Iterator<Item = PathBuf>,
    owner: &Path,
    belongs: impl Fn(&Elf) -> bool,
    notes: &mut Vec<Note>,
) -> Vec<(PathBuf, Elf)> {
    let mut candidates: Vec<_> = candidates.collect();
    candidates.dedup();
    let opened = candidates.into_iter().filter_map(|path| Elf::open(&path).ok().map(|elf| (path, elf)));
    let (matches, strangers): (Vec<_>, Vec<_>) = opened.partition(|(_, elf)| belongs(elf));
    if matches.is_empty() {
        for (found, _) in strangers {
            notes.push(BinaryWarning::WrongBuildId { found, recorded: owner.into() }.into());
        }
    }
    matches
}

fn within(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
