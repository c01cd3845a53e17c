//! `hiperf report --json`, which hiperf's HTML report is made from.

use crate::json::{self, write_list};
use calor_analysis::{CallTree, Callers, TreeBuilder, Weight, function_costs};
use calor_profile::{FunctionId, Id, ModuleId, Profile, Sample};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Samples by process and then by thread.
type Processes<'a> = BTreeMap<u32, BTreeMap<u32, Vec<&'a Sample>>>;

/// Writes one object on one line. A symbol's id is its function's, and a file's is its module's.
pub fn write<W: Write>(profile: &Profile, out: &mut W) -> io::Result<()> {
    let mut events = vec![Processes::new(); profile.events.len()];
    let (mut process_names, mut thread_names) = (BTreeMap::new(), BTreeMap::new());
    for sample in &profile.samples {
        let thread = &profile.threads[sample.thread];
        events[sample.event.index()]
            .entry(thread.pid)
            .or_default()
            .entry(thread.tid)
            .or_default()
            .push(sample);
        process_names.insert(thread.pid, &thread.process);
        thread_names.insert(thread.tid, &thread.name);
    }
    let run = &profile.run;
    let symbols = profile.functions.iter().map(|(id, function)| {
        (id.index().to_string(), json!({ "file": function.module.index(), "symbol": &*function.name }))
    });
    let fields = [
        ("deviceTime", json!(if run.started_at == 0 { String::new() } else { date(run.started_at) })),
        ("deviceType", json!([&*run.host, &run.kernel, &run.arch].join(" ").trim())),
        ("osVersion", json!(run.kernel)),
        ("deviceCommandLine", json!(run.command.join(" "))),
        ("totalRecordSamples", json!(count(&profile.samples))),
        ("processNameMap", json!(process_names)),
        ("threadNameMap", json!(thread_names)),
        ("symbolsFileList", profile.modules.values().map(|module| &*module.path).collect()),
        ("SymbolMap", Value::Object(symbols.collect::<Map<_, _>>())),
    ];
    for (index, (key, value)) in fields.iter().enumerate() {
        write!(out, "{}\"{key}\":", if index == 0 { "{" } else { "," })?;
        json::write(out, value)?;
    }
    write!(out, ",\"recordSampleInfo\":")?;
    let mut trees = TreeBuilder::new(profile);
    write_list(out, profile.events.values().zip(&events), |out, (event, processes)| {
        write!(out, "{{\"eventConfigName\":")?;
        json::write(out, &event.name)?;
        let all = processes.values().flat_map(BTreeMap::values);
        write!(out, ",\"eventCount\":{},\"processes\":", weight(all))?;
        write_list(out, processes, |out, (pid, threads)| {
            write!(
                out,
                "{{\"pid\":{},\"eventCount\":{},\"threads\":",
                *pid as i32,
                weight(threads.values())
            )?;
            write_list(out, threads, |out, (&tid, samples)| {
                write_thread(out, profile, tid, samples, &mut trees)
            })?;
            write!(out, "}}")
        })?;
        write!(out, "}}")
    })?;
    writeln!(out, "}}")
}

fn count<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> u64 {
    samples.into_iter().map(|sample| u64::from(sample.count)).sum()
}

fn weight<'a>(threads: impl Iterator<Item = &'a Vec<&'a Sample>>) -> u64 {
    threads.flatten().map(|sample| sample.weight).sum()
}

fn write_thread<W: Write>(
    out: &mut W,
    profile: &Profile,
    tid: u32,
    samples: &[&Sample],
    trees: &mut TreeBuilder,
) -> io::Result<()> {
    let tree = trees.build(samples.iter().copied(), Weight::Period);
    let (tid, total, count) = (tid as i32, tree.total, count(samples.iter().copied()));
    write!(out, "{{\"tid\":{tid},\"eventCount\":{total},\"sampleCount\":{count},\"libs\":")?;
    write_list(out, libraries(profile, samples, &tree), |out, (module, functions)| {
        let own: u64 = functions.values().map(|[_, own, _]| own).sum();
        write!(out, "{{\"fileId\":{},\"eventCount\":{own},\"functions\":", module.index())?;
        write_list(out, functions, |out, (function, [samples, own, total])| {
            write!(out, "{{\"symbol\":{},\"counts\":[{samples},{own},{total}]}}", function.index())
        })?;
        write!(out, "}}")
    })?;
    write!(out, ",\"CallOrder\":")?;
    write_tree(out, total, tree.nodes.iter().map(|node| (node.depth, node.function, node.own, node.total)))?;
    write!(out, ",\"CalledOrder\":")?;
    write_tree(
        out,
        total,
        Callers::of_leaves(&tree, 0).map(|it| (it.depth, it.function, it.ending, it.weight)),
    )?;
    write!(out, "}}")
}

/// Each function's own samples, own weight and total weight.
fn libraries(
    profile: &Profile,
    samples: &[&Sample],
    tree: &CallTree,
) -> BTreeMap<ModuleId, BTreeMap<FunctionId, [u64; 3]>> {
    let mut libraries = BTreeMap::<_, BTreeMap<_, [u64; 3]>>::new();
    for cost in function_costs(tree) {
        let functions = libraries.entry(profile.functions[cost.function].module).or_default();
        functions.insert(cost.function, [0, cost.own, cost.total]);
    }
    for (leaf, count) in samples.iter().filter_map(|sample| Some((profile.leaf(sample.stack)?, sample.count)))
    {
        libraries.entry(profile.functions[leaf].module).or_default().entry(leaf).or_default()[0] +=
            u64::from(count);
    }
    libraries
}

/// Nests nodes that come depth first, each with its depth, without recursing.
fn write_tree(
    out: &mut impl Write,
    total: u64,
    nodes: impl Iterator<Item = (u32, FunctionId, u64, u64)>,
) -> io::Result<()> {
    write!(out, "{{\"selfEvents\":0,\"subEvents\":{total},\"symbol\":-1,\"callStack\":[")?;
    let mut open = 0;
    for (depth, function, own, total) in nodes {
        (depth..open).try_for_each(|_| out.write_all(b"]}"))?;
        let (comma, symbol) = (if depth < open { "," } else { "" }, function.index());
        write!(
            out,
            "{comma}{{\"selfEvents\":{own},\"subEvents\":{total},\"symbol\":{symbol},\"callStack\":["
        )?;
        open = depth + 1;
    }
    (0..=open).try_for_each(|_| out.write_all(b"]}"))
}

/// Unix seconds as C's `ctime` gives them, in UTC.
fn date(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.map(|time| time.strftime("%a %b %e %H:%M:%S %Y").to_string()).unwrap_or_default()
}
