//! Finds a binary's text in anonymous memory.
//!
//! To get huge pages, a program copies its code and maps anonymous memory in its place. The address alone
//! does not show that, since a JIT may reuse the addresses of a library that has been closed. So each page
//! is compared with the file when a walk first comes to it.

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
        for file in self.space.files_near(address) {
            let code = self.codes.get(file.code);
            let Some(text) = text_within(page, file, code) else { continue };
            let expected = code.bytes(text.offset, text.offset.saturating_add(text.end - text.start));
            let mut found = vec![0; (text.end - text.start) as usize];
            if self.system.read(self.task, text.start, &mut found) != found.len() {
                // Another thread of the process may be readable later.
                return page;
            }
            if found == expected {
                page = Region { offset: text.place(start).offset, code: file.code, ..page };
                break;
            }
        }
        self.space.note_examined(page);
        page
    }
}

/// The part of `page` in which the binary that is mapped at `file` would have executable code.
fn text_within(page: Region, file: Region, code: &Code) -> Option<Region> {
    let holds_mapping = |segment: &calor_profile::LoadSegment, page_size: u64| {
        (segment.offset & !(page_size - 1)..segment.offset.saturating_add(segment.size))
            .contains(&file.offset)
    };
    let mapped = match code.module.segments.iter().find(|segment| holds_mapping(segment, LARGEST_PAGE)) {
        Some(&executable) => executable,
        None => code.binary.as_ref()?.elf.segments().find(|segment| holds_mapping(segment, PAGE))?,
    };
    let bias = file.start.wrapping_sub(file.offset).wrapping_add(mapped.offset).wrapping_sub(mapped.address);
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
}
