use crate::json_output::{write_json, write_list};
use crate::timeline::{self, Nodes};
use crate::weights::EVENT_KEY;
use calor_analysis::title;
use calor_profile::{EventId, Id, Profile, Unit};
use serde_json::json;
use std::cmp::Reverse;
use std::io::{self, Write};

/// speedscope knows its files by this.
const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

/// Writes one event as a profile for each thread, the heaviest first.
pub fn write<W: Write>(profile: &Profile, event: EventId, out: &mut W) -> io::Result<()> {
    let unit = match profile.events[event].unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Cycles | Unit::Count => "none",
    };
    write!(out, "{{\"$schema\":\"{SCHEMA}\",\"exporter\":\"calor\",\"activeProfileIndex\":0,\"name\":")?;
    write_json(out, &title(&profile.run))?;
    write!(out, ",\"{EVENT_KEY}\":")?;
    write_json(out, &profile.events[event])?;
    write!(out, ",\"shared\":{{\"frames\":")?;
    write_list(out, profile.functions.values(), |out, function| {
        let name = &*function.name;
        match timeline::definition(function) {
            Some(source) => {
                write_json(out, &json!({ "name": name, "file": &*source.file, "line": source.line }))
            }
            None => write_json(out, &json!({ "name": name, "file": profile.modules[function.module].path })),
        }
    })?;

    let threads = timeline::by_thread(profile, event).into_values();
    let mut threads: Vec<_> = threads.map(|all| (all.iter().map(|it| it.weight).sum::<u64>(), all)).collect();
    threads.sort_by_key(|&(total, _)| Reverse(total));
    let (mut tree, mut path) = (Nodes::default(), Vec::new());
    write!(out, "}},\"profiles\":")?;
    write_list(out, threads, |out, (total, samples)| {
        let thread = &profile.threads[timeline::last_name(&samples)];
        let name = format!("{} (tid {})", thread.name, thread.tid as i32);
        write!(
            out,
            "{{\"type\":\"sampled\",\"unit\":\"{unit}\",\"startValue\":0,\"endValue\":{total},\"name\":"
        )?;
        write_json(out, if thread.is_unknown() { &profile.events[event].name } else { &name })?;
        write!(out, ",\"samples\":")?;
        write_list(out, &samples, |out, sample| {
            let node = tree.of(profile, sample.stack);
            tree.path(node, &mut path);
            write_list(out, &path, |out, &node| write_json(out, &tree.all[node as usize].function.index()))
        })?;
        write!(out, ",\"weights\":")?;
        write_list(out, &samples, |out, sample| write_json(out, &sample.weight))?;
        write!(out, "}}")
    })?;
    writeln!(out, "}}")
}
