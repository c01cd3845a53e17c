//! Finds a binary's text in anonymous memory.
//!
//! To get huge pages, a program copies its code and maps anonymous memory in its place. The address alone
//! does not show that, since a JIT may reuse the addresses of a library that has been closed. So each page
//! is compared with the file when a walk first comes to it. A program's own file is never closed, so its pages
//! are taken on trust if the process can no longer be read.

use super::Walker;
use crate::code::{Code, CodeId, Place};
use crate::space::Region;

const PAGE: u64 = 4096;
/// A segment is mapped from the start of its page, and no page is larger than this.
const LARGEST_PAGE: u64 = 64 << 10;

impl Walker<'_> {
    /// The code around `address`. Of anonymous memory this gives no more than a page.
    #[inline]
    pub(super) fn region_of(&self, address: u64) -> Option<Region> {
        let region = self.space.region_of(address)?;
        if region.code != CodeId::ANONYMOUS {
            return Some(region);
        }
        Some(self.space.examined(address).unwrap_or_else(|| self.examine_page(region, address)))
    }

    pub fn place_of(&self, address: u64) -> Option<Place> {
        Some(self.region_of(address)?.place(address))
    }

    fn examine_page(&self, anonymous: Region, address: u64) -> Region {
        let start = anonymous.start.max(address & !(PAGE - 1));
        let end = anonymous.end.min((address | (PAGE - 1)).saturating_add(1));
        let mut page = Region { start, end, offset: start, code: CodeId::ANONYMOUS };
        'files: for file in self.space.files_near(address) {
            let code = self.codes.get(file.code);
            for text in possible_text(page, file, code) {
                let expected = code.bytes(text.offset, text.offset.saturating_add(text.end - text.start));
                let mut found = vec![0; (text.end - text.start) as usize];
                if self.system.read(self.task, text.start, &mut found) != found.len() {
                    let is_program = code.binary.as_ref().is_some_and(|binary| binary.elf.is_program());
                    if !is_program || start < file.start || file.end < end {
                        // Another thread of the process may be readable later.
                        return page;
                    }
                    page = Region { offset: file.place(start).offset, code: file.code, ..page };
                    break 'files;
                }
                if found == expected {
                    page = Region { offset: text.place(start).offset, code: file.code, ..page };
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
fn possible_text(page: Region, file: Region, code: &Code) -> impl Iterator<Item = Region> {
    let segments = code.binary.iter().flat_map(|binary| binary.elf.segments());
    let mapped = segments.filter(move |segment| {
        (segment.offset & !(LARGEST_PAGE - 1)..segment.offset.saturating_add(segment.size))
            .contains(&file.offset)
    });
    mapped.filter_map(move |mapped| {
        let bias =
            file.start.wrapping_sub(file.offset).wrapping_add(mapped.offset).wrapping_sub(mapped.address);
        code.module.segments.iter().find_map(|segment| {
            let first = segment.address.wrapping_add(bias);
            let (start, end) = (page.start.max(first), page.end.min(first.checked_add(segment.size)?));
            (start < end).then(|| Region {
                start,
                end,
                offset: segment.offset.wrapping_add(start - first),
                code: file.code,
            })
        })
    })
}
