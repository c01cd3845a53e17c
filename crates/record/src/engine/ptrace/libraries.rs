//! Tells whether a library in a stack has taken the place of another since the mappings were read.
//!
//! Reading the mappings at each stop would take too long. But a library's first page has its build id, the sizes of its
//! segments and the start of its symbols, and one system call reads those of all the libraries in a stack.

use crate::engine::memory::Mappings;
use calor_perf_event::Mapping;
use calor_resolve::{LiveMemory, MemoryRegion};

const PAGE_BYTES: usize = 4096;

struct Library {
    code: Mapping,
    /// Where the start of its file is mapped.
    base: u64,
    /// What was there while `code` was known to be mapped. It is empty until a stack has the library.
    first_page: Vec<u8>,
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
            if !area.executable || !is_file || (code.start..code.end).contains(&program) {
                continue;
            }
            let so_far = mappings.0[..=index].iter().rev();
            let mut of_file = so_far.take_while(|other| other.mapping.path == code.path);
            let start = of_file.find(|other| other.readable && other.mapping.offset == 0);
            let known = before.position_of(code.start).filter(|&at| before.0[at].code == *code);
            let first_page = known.map(|at| std::mem::take(&mut before.0[at].first_page)).unwrap_or_default();
            let base = start.map_or(code.start, |start| start.mapping.start);
            self.0.push(Library { code: code.clone(), base, first_page });
        }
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

/// A page that cannot be read stays zeros.
fn read_pages(starts: impl Iterator<Item = u64>, memory: &dyn LiveMemory) -> Vec<MemoryRegion> {
    let mut pages: Vec<_> = starts.map(|start| MemoryRegion { start, bytes: vec![0; PAGE_BYTES] }).collect();
    let mut done = 0;
    while done < pages.len() {
        done += memory.read_regions(&mut pages[done..]) + 1;
    }
    pages
}
