//! The *tracing data*, in which a file describes its tracepoints. `trace-cmd.dat.v6(5)` has the layout.

use crate::format::Cursor;
use calor_profile::Tracepoint;
use std::collections::BTreeMap;
use std::sync::Arc;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";
/// The layout of ftrace's own buffers. No perf.data holds any, but perf refuses a file without it.
const HEADER_PAGE: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
                           \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
                           \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
                           \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n";

/// The tracepoints by their ids. `bytes` are the feature, or a record that holds it. Those before any damage
/// are kept.
pub(crate) fn read(bytes: &[u8]) -> BTreeMap<u64, Arc<Tracepoint>> {
    let mut found = BTreeMap::new();
    // A record has its header and a size in front, with or without padding.
    if let Some(rest) = [0, 12, 16].into_iter().find_map(|at| bytes.get(at..)?.strip_prefix(MAGIC)) {
        read_into(Cursor(rest), &mut found);
    }
    found
}

fn read_into(mut data: Cursor<'_>, found: &mut BTreeMap<u64, Arc<Tracepoint>>) -> Option<()> {
    let (_version, _byte_order_and_sizes) = (data.c_string()?, data.bytes(6)?);
    for _header in ["header_page", "header_event"] {
        data.c_string()?;
        file(&mut data)?;
    }
    let mut read_system = |data: &mut Cursor<'_>, system: &str| {
        for _ in 0..data.u32()? {
            let format = String::from_utf8_lossy(file(data)?).into_owned();
            let tracepoint = Tracepoint { system: system.into(), format };
            found.extend(tracepoint.id().map(|id| (id, Arc::new(tracepoint))));
        }
        Some(())
    };
    read_system(&mut data, "ftrace")?;
    for _ in 0..data.u32()? {
        // It is a folder's name.
        let system = data.c_string().filter(|name| name.len() <= 255)?;
        read_system(&mut data, &system)?;
    }
    Some(())
}

fn file<'a>(data: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let size = data.u64()?;
    data.bytes(size.try_into().ok()?)
}

/// The feature that describes `tracepoints`, each as a system of its own, which perf allows.
pub(crate) fn write<'a>(tracepoints: impl ExactSizeIterator<Item = &'a Tracepoint>) -> Vec<u8> {
    let mut out = [MAGIC, b"0.5\0"].concat();
    let (is_big_endian, size_of_long, page_size) = (0, 8, 4096u32);
    out.extend([is_big_endian, size_of_long]);
    out.extend(page_size.to_le_bytes());
    for (name, content) in [("header_page\0", HEADER_PAGE), ("header_event\0", "")] {
        out.extend(name.bytes().chain((content.len() as u64).to_le_bytes()).chain(content.bytes()));
    }
    let ftrace_events = 0u32;
    out.extend(ftrace_events.to_le_bytes());
    out.extend((tracepoints.len() as u32).to_le_bytes());
    for Tracepoint { system, format } in tracepoints {
        out.extend(system.bytes().filter(|&byte| byte != 0).chain([0]));
        out.extend(1u32.to_le_bytes());
        out.extend((format.len() as u64).to_le_bytes());
        out.extend(format.bytes());
    }
    let (kallsyms_size, printk_formats_size) = (0u32, 0u32);
    out.extend([kallsyms_size, printk_formats_size].map(u32::to_le_bytes).as_flattened());
    out
}
