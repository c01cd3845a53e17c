//! The file `maps`.

use super::file::{bytes, thread_path};
use calor_perf_event::{FileIdentity, Mapping, Task};
use std::io;

/// A line of `maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    /// Whether it may be read. A guard page may not.
    pub readable: bool,
    /// Whether it may hold code.
    pub executable: bool,
    /// Its addresses and its file.
    pub mapping: Mapping,
}

/// The address space of a thread, in ascending order.
pub fn areas(task: Task) -> io::Result<Vec<Area>> {
    Ok(parse_areas(&bytes(thread_path(task, "maps"))?))
}

/// The same, from the text of the file.
pub fn parse_areas(text: &[u8]) -> Vec<Area> {
    text.split(|&byte| byte == b'\n').filter_map(area).collect()
}

/// Whether a thread has ended or given up its memory, after which it has no owner.
pub fn is_ending(task: Task) -> bool {
    match areas(task) {
        Ok(areas) => areas.is_empty(),
        Err(cause) => cause.kind() != io::ErrorKind::PermissionDenied,
    }
}

/// The areas that the resolver needs: those with code, and the one that follows code if it is part of a file that
/// has no code mapped. That is all that tells of a binary whose text has been moved onto anonymous pages.
pub fn code_areas(areas: &[Area]) -> impl Iterator<Item = &Area> {
    let has_code =
        |file: &Area| areas.iter().any(|area| area.executable && area.mapping.path == file.mapping.path);
    let follows_moved_text = move |index: usize, area: &Area| {
        index > 0
            && areas[index - 1].executable
            && !area.mapping.is_anonymous()
            && !has_code(area)
            && (area.mapping.offset > 0 || index > 1 && areas[index - 2].mapping.path == area.mapping.path)
    };
    // The files come first, so that a copy of their text can be recognised.
    let files = areas.iter().enumerate().filter(move |&(index, area)| follows_moved_text(index, area));
    files.map(|(_, area)| area).chain(areas.iter().filter(|area| area.executable))
}

fn area(line: &[u8]) -> Option<Area> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let (permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?);
    let mapping = Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        path: fields.next().unwrap_or_default().trim_ascii_start().into(),
        identity: FileIdentity::Inode(inode.parse().ok()?, 0),
    };
    Some(Area { readable: permissions.contains('r'), executable: permissions.contains('x'), mapping })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_its_bytes() {
        let area = area(b"55d0c0a00000-55d0c0a21000 r-xp 00002000 fe:00 1234     /opt/my app/\xff (deleted)")
            .unwrap();
        assert!(area.executable);
        assert_eq!((area.mapping.end - area.mapping.start, area.mapping.offset), (0x21000, 0x2000));
        assert_eq!(area.mapping.file_path(), b"/opt/my app/\xff");
    }
}
