//! Finds a binary's text in anonymous memory.
//!
//! To get huge pages, a program copies its code and maps anonymous memory in its place. The address alone
//! does not show that, since a JIT may reuse the addresses of a library that has been closed. So each page
//! is compared with the file when a walk first comes to it. A program's own file is never closed, so its pages
//! are taken on trust if the process can no longer be read.

use super::Walker;
use crate::module::{LoadedModule, ModuleKey, ModuleOffset};
use crate::runtimes::MAX_PAGE_BYTES;
use crate::space::CodeRange;
use calor_unwind::{FileOffset, ProcessAddress};

const PAGE: u64 = 4096;

impl Walker<'_> {
    /// The code around `address`. Of anonymous memory this gives no more than a page.
    #[inline]
    pub(super) fn range_of(&self, address: ProcessAddress) -> Option<CodeRange> {
        let range = self.space.range_of(address)?;
        if range.module != ModuleKey::ANONYMOUS {
            return Some(range);
        }
        Some(self.space.examined(address).unwrap_or_else(|| self.examine_page(range, address)))
    }

    pub fn offset_of(&self, address: ProcessAddress) -> Option<ModuleOffset> {
        Some(self.range_of(address)?.offset_of(address))
    }

    fn examine_page(&self, anonymous: CodeRange, address: ProcessAddress) -> CodeRange {
        let start = anonymous.start.max(address.0 & !(PAGE - 1));
        let end = anonymous.end.min((address.0 | (PAGE - 1)).saturating_add(1));
        let mut page = CodeRange { start, end, offset: start, module: ModuleKey::ANONYMOUS };
        'files: for file in self.space.files_near(address) {
            let loaded = self.modules.get(file.module);
            for text in possible_text(page, file, loaded) {
                let expected = loaded.bytes(FileOffset(text.offset), text.end - text.start);
                let mut found = vec![0; (text.end - text.start) as usize];
                if self.system.read(self.task, text.start, &mut found) != found.len() {
                    let is_program = loaded.binary.as_ref().is_some_and(|binary| binary.elf.is_program());
                    if !is_program || start < file.start || file.end < end {
                        // Another thread of the process may be readable later.
                        return page;
                    }
                    page = CodeRange {
                        offset: file.offset_of(ProcessAddress(start)).offset,
                        module: file.module,
                        ..page
                    };
                    break 'files;
                }
                if found == expected {
                    page = CodeRange {
                        offset: text.offset_of(ProcessAddress(start)).offset,
                        module: file.module,
                        ..page
                    };
                    break 'files;
                }
            }
        }
        self.space.note_examined(page);
        page
    }
}

/// The part of `page` in which the binary that is mapped at `file` would have executable code. Segments can share
/// a page of the file, so there is an answer for each that the mapping may be of.
fn possible_text(page: CodeRange, file: CodeRange, loaded: &LoadedModule) -> impl Iterator<Item = CodeRange> {
    let segments = loaded.binary.iter().flat_map(|binary| binary.elf.segments());
    let mapped = segments.filter(move |segment| {
        (segment.offset & !(MAX_PAGE_BYTES - 1)..segment.offset.saturating_add(segment.size))
            .contains(&file.offset)
    });
    mapped.filter_map(move |mapped| {
        let bias =
            file.start.wrapping_sub(file.offset).wrapping_add(mapped.offset).wrapping_sub(mapped.address);
        loaded.module.segments.iter().find_map(|segment| {
            let first = segment.address.wrapping_add(bias);
            let (start, end) = (page.start.max(first), page.end.min(first.checked_add(segment.size)?));
            (start < end).then(|| CodeRange {
                start,
                end,
                offset: segment.offset.wrapping_add(start - first),
                module: file.module,
            })
        })
    })
}
