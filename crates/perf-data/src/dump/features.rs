//! The features as text. Of one that Calor has no use for, the size is shown.

use crate::attr::Attr;
use crate::features::Features;
use crate::format::{Cursor, feature};
use crate::read::{stack_table::StackTable, symbols};
use calor_profile::printable;
use std::io::{self, Write};

pub(super) fn name(bit: u8) -> &'static str {
    const PERFS: &str = "reserved tracing_data build_id hostname osrelease version arch nrcpus cpudesc cpuid total_mem cmdline \
        event_desc cpu_topology numa_topology branch_stack pmu_mappings group_desc auxtrace stat cache sample_time \
        mem_topology clockid dir_format bpf_prog_info bpf_btf compressed cpu_pmu_caps clock_data hybrid_topology pmu_caps";
    const SIMPLEPERFS: &str = "file meta_info debug_unwind debug_unwind_file file2 etm_branch_list";
    const HIPERFS: &str = "hiperf_files_symbol hiperf_workloader_cmd hiperf_record_time hiperf_cpu_off hiperf_hm_devhost \
        hiperf_stack_table hiperf_add_counter";
    let lists = [
        (feature::CALOR_PROFILE, "calor_profile calor_account"),
        (192, HIPERFS),
        (128, SIMPLEPERFS),
        (0, PERFS),
    ];
    lists
        .into_iter()
        .find(|&(first, _)| bit >= first)
        .and_then(|(first, names)| names.split_whitespace().nth((bit - first).into()))
        .unwrap_or("unknown")
}

pub(super) fn write(features: &Features, attrs: &[Attr], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\n==== features ====")?;
    for &bit in features.0.keys() {
        writeln!(out, "feature {bit}:{}", name(bit))?;
    }
    writeln!(out, "\n==== feature sections ====")?;
    for (&bit, content) in &features.0 {
        writeln!(out, "feature {bit}:{} content: {} bytes", name(bit), content.len())?;
        for line in lines(features, bit, Cursor(content), attrs) {
            writeln!(out, "  {}", printable(&line))?;
        }
    }
    Ok(())
}

fn lines(features: &Features, bit: u8, mut content: Cursor<'_>, attrs: &[Attr]) -> Vec<String> {
    match name(bit) {
        "hostname"
        | "osrelease"
        | "version"
        | "arch"
        | "cpudesc"
        | "cpuid"
        | "hiperf_workloader_cmd"
        | "hiperf_record_time"
        | "hiperf_hm_devhost"
        | "hiperf_add_counter" => Vec::from_iter(content.string()),
        "nrcpus" => content.all(Cursor::u32).iter().map(u32::to_string).collect(),
        "total_mem" | "sample_time" | "clockid" | "hiperf_cpu_off" => {
            content.all(Cursor::u64).iter().map(u64::to_string).collect()
        }
        "cmdline" => vec![features.command_line().join(" ")],
        "event_desc" => attrs.iter().map(|attr| format!("{}: {} ids", attr.name(), attr.ids.len())).collect(),
        "build_id" => {
            features.build_ids().iter().map(|(path, id)| format!("{} {path}", hex::encode(id))).collect()
        }
        "meta_info" => features.meta().iter().map(|(key, value)| format!("{key} = {value}")).collect(),
        "pmu_mappings" => {
            content.list(|pmu| Some(format!("type {}: {}", pmu.u32()?, pmu.string()?))).unwrap_or_default()
        }
        "group_desc" => content
            .list(|group| {
                Some(format!("{}: leader {}, {} members", group.string()?, group.u32()?, group.u32()?))
            })
            .unwrap_or_default(),
        "hiperf_stack_table" => {
            let mut nodes: Vec<_> = StackTable::new(features).into_iter().flat_map(|table| table.0).collect();
            nodes.sort_unstable();
            nodes
                .iter()
                .map(|((pid, index), value)| format!("pid {pid}, node {index}: {value:#018x}"))
                .collect()
        }
        "file" | "file2" | "hiperf_files_symbol" => {
            let table = |(path, table): (String, symbols::EmbeddedSymbols)| {
                let heading =
                    format!("{path}: {} symbols {}", table.symbols.len(), hex::encode(&table.build_id));
                let symbol = |(index, it): (usize, symbols::Symbol)| {
                    format!("  {index:05} [{:#018x}@{:#010x}]  {}", it.address, it.size, it.name)
                };
                [heading.trim_end().into()]
                    .into_iter()
                    .chain(table.symbols.into_iter().enumerate().map(symbol))
            };
            symbols::tables(features).into_iter().flat_map(table).collect()
        }
        _ => Vec::new(),
    }
}
