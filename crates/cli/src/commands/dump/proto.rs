//! The records of hiperf's protobuf report, under the names of their fields.

use anyhow::Result;
use calor_formats::hiperf::proto::{RecordBody, Records, VERSION};
use calor_profile::printable;
use std::fmt::Display;
use std::io::{self, Read, Write};

fn field(out: &mut impl Write, name: &str, value: Option<impl Display>) -> io::Result<()> {
    match value {
        Some(value) => writeln!(out, "  {name}: {}", printable(&value.to_string())),
        None => Ok(()),
    }
}

pub(super) fn write(input: impl Read, out: &mut impl Write) -> Result<()> {
    let mut records = Records::new(input)?;
    writeln!(out, "magic: HIPERF_PB_\nversion: {VERSION}")?;
    for next in records.by_ref() {
        record(next?, out)?;
    }
    if !records.is_whole {
        writeln!(out, "the file is cut short here")?;
    }
    Ok(())
}

fn record(record: RecordBody, out: &mut impl Write) -> io::Result<()> {
    match record {
        RecordBody::Sample(sample) => {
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
        }
        RecordBody::Statistic(statistic) => {
            writeln!(out, "statistic:")?;
            field(out, "count", statistic.count)?;
            field(out, "lost", statistic.lost)?;
        }
        RecordBody::File(file) => {
            writeln!(out, "file:")?;
            field(out, "id", file.id)?;
            field(out, "path", file.path)?;
            for name in &file.function_name {
                field(out, "function_name", Some(name))?;
            }
        }
        RecordBody::Thread(thread) => {
            writeln!(out, "thread:")?;
            field(out, "tid", thread.tid)?;
            field(out, "pid", thread.pid)?;
            field(out, "name", thread.name.as_deref().map(String::from_utf8_lossy))?;
        }
        RecordBody::Info(info) => {
            writeln!(out, "info:")?;
            field(out, "workload_cmd", info.workload_cmd)?;
            for name in &info.config_name {
                field(out, "config_name", Some(name))?;
            }
        }
    }
    Ok(())
}
