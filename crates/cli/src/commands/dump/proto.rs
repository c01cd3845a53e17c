//! The records of hiperf's protobuf report, under the names of their fields.

use anyhow::Result;
use calor_formats::hiperf::proto::{Record, Records, VERSION};
use calor_profile::printable;
use std::fmt::Display;
use std::io::{self, Read, Write};

fn field(out: &mut impl Write, name: &str, value: Option<impl Display>) -> io::Result<()> {
    value.map_or(Ok(()), |value| writeln!(out, "  {name}: {}", printable(&value.to_string())))
}

pub(super) fn write(input: impl Read, out: &mut impl Write) -> Result<()> {
    let mut records = Records::new(input)?;
    writeln!(out, "magic: HIPERF_PB_\nversion: {VERSION}")?;
    records.by_ref().try_for_each(|it| anyhow::Ok(record(it?, out)?))?;
    if !records.is_whole {
        writeln!(out, "the file is cut short here")?;
    }
    Ok(())
}

fn record(record: Record, out: &mut impl Write) -> io::Result<()> {
    match record {
        Record::Sample(sample) => {
            writeln!(out, "sample:")?;
            field(out, "time", sample.time)?;
            field(out, "tid", sample.tid)?;
            field(out, "event_count", sample.event_count)?;
            field(out, "config_name_id", sample.config_name_id)?;
            for frame in sample.call_stack_frame {
                writeln!(out, "  callStackFrame:")?;
                field(out, "  symbols_vaddr", frame.symbols_vaddr.map(|address| format!("{address:#x}")))?;
                field(out, "  symbols_file_id", frame.symbols_file_id)?;
                field(out, "  function_name_id", frame.function_name_id)?;
                field(out, "  loaded_vaddr", frame.loaded_vaddr.map(|address| format!("{address:#x}")))?;
            }
            Ok(())
        }
        Record::Statistic(it) => {
            writeln!(out, "statistic:").and(field(out, "count", it.count)).and(field(out, "lost", it.lost))
        }
        Record::File(it) => {
            writeln!(out, "file:").and(field(out, "id", it.id)).and(field(out, "path", it.path))?;
            it.function_name.iter().try_for_each(|name| field(out, "function_name", Some(name)))
        }
        Record::Thread(it) => writeln!(out, "thread:")
            .and(field(out, "tid", it.tid))
            .and(field(out, "pid", it.pid))
            .and(field(out, "name", it.name.as_deref().map(String::from_utf8_lossy))),
        Record::Info(it) => {
            writeln!(out, "info:").and(field(out, "workload_cmd", it.workload_cmd))?;
            it.config_name.iter().try_for_each(|name| field(out, "config_name", Some(name)))
        }
    }
}
