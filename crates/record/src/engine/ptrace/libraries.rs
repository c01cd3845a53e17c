//! Tells whether a library in a stack has taken the place of another since the mappings were read.
//!
//! Reading the mappings at each stop would take too long. But a library's first page has its build id, the sizes of its
//! segments and the start of its symbols, and one system call reads those of all the libraries in a stack.

use crate::engine::memory::Mappings;
use calor_perf_event::Mapping;
use calor_resolve::{LiveMemory, MemoryRegion};

const PAGE_BYTES: usize = 4096;
/// How the names begin of the libraries that nearly every stack has, and that the loader never closes.
const PERMANENT: [&[u8]; 5] = [b"libc.so", b"libc-2.", b"ld-linux", b"ld-musl", b"libstdc++.so"];

struct Library {
    code: Mapping,
    /// Where the start of its file is mapped.
    base: u64,
    /// What was there while `code` was known to be mapped. It is empty until a stack has the library.
    first_page: Vec<u8>,
    /// The resolver still has it at its addresses, so they are watched while they are free.
    is_closed: bool,
}

/// The files of code that a process may close, in the order of their addresses.
#[derive(Default)]
pub(super) struct Libraries(Vec<Library>);

impl Libraries {
    /// Takes in a new reading of the mappings. The program's own code is at `program`.
    pub fn update(&mut self, mappings: &Mappings, program: u64) {
        let mut before = std::mem::take(self);
        for (index, area) in mappings.0.iter().enumerate() {
            let code = &area.mapping;
            let is_file = code.path.starts_with(b"/") && !code.is_anonymous();
            if !area.executable || !is_file || is_permanent(code, program) {
                continue;
            }
            let so_far = mappings.0[..=index].iter().rev();
            let mut of_file = so_far.take_while(|other| other.mapping.path == code.path);
            let start = of_file.find(|other| other.readable && other.mapping.offset == 0);
            let known = before
                .position_of(code.start)
                .filter(|&at| before.0[at].code == *code && !before.0[at].is_closed);
            let first_page = known.map(|at| std::mem::take(&mut before.0[at].first_page)).unwrap_or_default();
            let base = start.map_or(code.start, |start| start.mapping.start);
            self.0.push(Library { code: code.clone(), base, first_page, is_closed: false });
        }
        for mut library in before.0 {
            let next = mappings.0.partition_point(|area| area.mapping.end <= library.base);
            if mappings.0.get(next).is_none_or(|area| area.mapping.start >= library.code.end) {
                if !std::mem::replace(&mut library.is_closed, true) {
                    library.first_page.clear();
                }
                self.0.push(library);
            }
        }
        self.0.sort_by_key(|library| library.code.start);
    }

    fn position_of(&self, address: u64) -> Option<usize> {
        if !(self.0.first()?.code.start..self.0.last()?.code.end).contains(&address) {
            return None;
        }
        let position = self.0.partition_point(|library| library.code.end <= address);
        (self.0[position].code.start <= address).then_some(position)
    }

    /// Those that one of the `words` of a stack points into, with their first pages as they are now, if those are not
    /// the ones that are known.
    pub fn changed(&self, words: impl Iterator<Item = u64>, memory: &dyn LiveMemory) -> Vec<MemoryRegion> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let mut is_used = vec![false; self.0.len()];
        for position in words.filter_map(|word| self.position_of(word)) {
            is_used[position] = true;
        }
        let used =
            || self.0.iter().zip(&is_used).filter_map(|(library, &is_used)| is_used.then_some(library));
        let pages = read_pages(used().map(|library| library.base), memory);
        let changed = used().zip(pages).filter(|(library, page)| library.first_page != page.bytes);
        changed.map(|(_, page)| page).collect()
    }

    /// The code of the libraries that begin with one of the `pages`.
    pub fn code_of(&self, pages: &[MemoryRegion]) -> impl Iterator<Item = &Mapping> {
        let begins_there =
            |library: &&Library| !library.is_closed && pages.iter().any(|page| page.start == library.base);
        self.0.iter().filter(begins_there).map(|library| &library.code)
    }

    /// Takes in the `pages` that were read before the last [`update`](Self::update). Another thread may have closed a
    /// library meanwhile, so a page counts only if it is still the same.
    pub fn remember(&mut self, pages: Vec<MemoryRegion>, memory: &dyn LiveMemory) {
        let again = read_pages(pages.iter().map(|page| page.start), memory);
        for (page, _) in pages.into_iter().zip(again).filter(|(page, again)| page == again) {
            for library in self.0.iter_mut().filter(|library| library.base == page.start) {
                library.first_page.clone_from(&page.bytes);
            }
        }
    }
}

fn is_permanent(code: &Mapping, program: u64) -> bool {
    let name = code.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    (code.start..code.end).contains(&program) || PERMANENT.iter().any(|start| name.starts_with(start))
}

/// A page that cannot be read stays zeros.
fn read_pages(starts: impl Iterator<Item = u64>, memory: &dyn LiveMemory) -> Vec<MemoryRegion> {
    let mut pages: Vec<_> = starts.map(|start| MemoryRegion { start, bytes: vec![0; PAGE_BYTES] }).collect();
    let mut done = 0;
    while done < pages.len() {
        done += memory.read_regions(&mut pages[done..]) + 1;
    }
    pages
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_target::proc::parse_areas;
    use calor_unwind::ProcessAddress;

    const MAPS: &str = "1000-2000 r-xp 00000000 fe:00 1 /app
10000-11000 r--p 00000000 fe:00 2 /a.so
11000-12000 r-xp 00001000 fe:00 2 /a.so
20000-21000 r-xp 00000000 fe:00 3 /b.so
30000-31000 r-xp 00000000 fe:00 4 /lib/libc.so.6";

    fn filled_with(byte: u8) -> impl LiveMemory {
        move |_: ProcessAddress, buffer: &mut [u8]| {
            buffer.fill(byte);
            buffer.len()
        }
    }

    #[test]
    fn a_library_in_the_stack_is_in_doubt_until_its_page_is_known_and_again_once_either_has_changed() {
        let mut libraries = Libraries::default();
        let update =
            |it: &mut Libraries, maps: &str| it.update(&Mappings(parse_areas(maps.as_bytes())), 0x1100);
        let changed =
            |it: &Libraries, byte| it.changed([0x1100, 0x11100, 0x30100].into_iter(), &filled_with(byte));
        update(&mut libraries, MAPS);
        let pages = changed(&libraries, 1);
        assert_eq!(Vec::from_iter(pages.iter().map(|page| page.start)), [0x10000]);

        libraries.remember(pages.clone(), &filled_with(2));
        assert_eq!(changed(&libraries, 1), pages);
        libraries.remember(pages.clone(), &filled_with(1));
        update(&mut libraries, MAPS);
        assert_eq!([1, 2].map(|byte| changed(&libraries, byte).len()), [0, 1]);
        update(&mut libraries, &MAPS.replace("2 /a.so", "5 /a.so"));
        assert_eq!(changed(&libraries, 1), pages);

        libraries.remember(pages.clone(), &filled_with(1));
        update(
            &mut libraries,
            &Vec::from_iter(MAPS.lines().filter(|line| !line.contains("a.so"))).join("\n"),
        );
        assert_eq!((changed(&libraries, 1), libraries.code_of(&pages).count()), (pages, 0));
    }
}
