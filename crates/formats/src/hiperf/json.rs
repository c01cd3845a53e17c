//! `hiperf report --json`, which hiperf's HTML report is made from.

use crate::json_output::{write_json, write_list};
use calor_analysis::{CallTree, Callers, TreeShape, function_costs};
use calor_profile::{FunctionId, Id, ModuleId, Profile, Sample};
use serde_json::{Map, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Samples by process and then by thread.
type Processes<'a> = BTreeMap<u32, BTreeMap<u32, Vec<&'a Sample>>>;

/// A tree of callers can have as many nodes as the square of the tree of calls that it inverts. It may have this
/// many for each of that tree's nodes, and the trees of a report may have [`FREE_CALLERS`] more between them.
const CALLERS_PER_NODE: u64 = 32;
const FREE_CALLERS: u64 = 250_000;
/// The symbol, and the file, that stands for the callers that are left out.
const MORE_CALLERS: &str = "[more callers]";

/// Writes one object on one line. A symbol's id is its function's, and a file's is its module's.
/// If some tree of callers had to be shortened, returns the fewest levels that one has kept.
pub fn write<W: Write>(profile: &Profile, out: &mut W) -> io::Result<Option<u32>> {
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
    let fields = [
        ("deviceTime", json!(if run.started_at == 0 { String::new() } else { date(run.started_at) })),
        ("deviceType", json!([&*run.host, &run.kernel, &run.arch].join(" ").trim())),
        ("osVersion", json!(run.kernel)),
        ("deviceCommandLine", json!(run.command.join(" "))),
        ("totalRecordSamples", json!(count(&profile.samples))),
        ("processNameMap", json!(process_names)),
        ("threadNameMap", json!(thread_names)),
    ];
    for (index, (key, value)) in fields.iter().enumerate() {
        write!(out, "{}\"{key}\":", if index == 0 { "{" } else { "," })?;
        write_json(out, value)?;
    }
    write!(out, ",\"recordSampleInfo\":")?;
    let threads: usize = events.iter().flat_map(BTreeMap::values).map(BTreeMap::len).sum();
    let free_callers = FREE_CALLERS / threads.max(1) as u64;
    let (shape, mut fewest_levels) = (TreeShape::of(profile), None);
    write_list(out, profile.events.values().zip(&events), |out, (event, processes)| {
        write!(out, "{{\"eventConfigName\":")?;
        write_json(out, &event.name)?;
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
                let tree = shape.weigh(samples.iter().copied());
                let levels = affordable_levels(&tree, free_callers);
                fewest_levels = fewest_levels.into_iter().chain(levels).min();
                write_thread(out, profile, tid, samples, &tree, levels.unwrap_or(u32::MAX))
            })?;
            write!(out, "}}")
        })?;
        write!(out, "}}")
    })?;
    write_symbols(out, profile, fewest_levels.is_some())?;
    writeln!(out, "}}")?;
    Ok(fewest_levels)
}

fn write_symbols(out: &mut impl Write, profile: &Profile, has_more_callers: bool) -> io::Result<()> {
    let mut files: Vec<&str> = profile.modules.values().map(|module| &*module.path).collect();
    let mut symbols: Vec<_> = profile.functions.values().map(|it| (it.module.index(), &*it.name)).collect();
    if has_more_callers {
        symbols.push((files.len(), MORE_CALLERS));
        files.push(MORE_CALLERS);
    }
    let mut map = Map::new();
    for (id, (file, name)) in symbols.into_iter().enumerate() {
        map.insert(id.to_string(), json!({ "file": file, "symbol": name }));
    }
    write!(out, ",\"symbolsFileList\":")?;
    write_json(out, &files)?;
    write!(out, ",\"SymbolMap\":")?;
    write_json(out, &map)
}

/// How many levels of the tree of callers fit its allowance, or `None` if all do.
fn affordable_levels(tree: &CallTree, free_callers: u64) -> Option<u32> {
    let mut left = free_callers + CALLERS_PER_NODE * tree.nodes.len() as u64;
    let mut depths: Vec<_> =
        tree.nodes.iter().filter(|node| node.self_weight > 0).map(|node| node.depth).collect();
    depths.sort_unstable();
    for level in 0..=*depths.last()? {
        // Each stack that is deep enough may have a node of its own on this level.
        let stacks = depths.len() - depths.partition_point(|&depth| depth < level);
        let Some(rest) = left.checked_sub(stacks as u64) else { return Some(level) };
        left = rest;
    }
    None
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
    tree: &CallTree,
    levels: u32,
) -> io::Result<()> {
    let (tid, total, count) = (tid as i32, tree.total, count(samples.iter().copied()));
    write!(out, "{{\"tid\":{tid},\"eventCount\":{total},\"sampleCount\":{count},\"libs\":")?;
    write_list(out, libraries(profile, samples, tree), |out, (module, functions)| {
        let own: u64 = functions.values().map(|costs| costs.own).sum();
        write!(out, "{{\"fileId\":{},\"eventCount\":{own},\"functions\":", module.index())?;
        write_list(out, functions, |out, (function, Costs { samples, own, total })| {
            write!(out, "{{\"symbol\":{},\"counts\":[{samples},{own},{total}]}}", function.index())
        })?;
        write!(out, "}}")
    })?;
    write!(out, ",\"CallOrder\":")?;
    write_tree(
        out,
        total,
        tree.nodes.iter().map(|node| (node.depth, node.function.index(), node.self_weight, node.total)),
    )?;
    write!(out, ",\"CalledOrder\":")?;
    let callers = Callers::of_leaves(tree, 0).to_depth(levels).flat_map(|caller| {
        let beyond = if caller.depth + 1 == levels { caller.weight - caller.ending } else { 0 };
        let more = (beyond > 0).then_some((levels, profile.functions.len(), beyond, beyond));
        [(caller.depth, caller.function.index(), caller.ending, caller.weight)].into_iter().chain(more)
    });
    write_tree(out, total, callers)?;
    write!(out, "}}")
}

#[derive(Default)]
struct Costs {
    /// The samples in the function itself.
    samples: u64,
    own: u64,
    total: u64,
}

/// The functions of each module.
fn libraries(
    profile: &Profile,
    samples: &[&Sample],
    tree: &CallTree,
) -> BTreeMap<ModuleId, BTreeMap<FunctionId, Costs>> {
    let mut libraries = BTreeMap::<_, BTreeMap<_, Costs>>::new();
    for cost in function_costs(tree) {
        let functions = libraries.entry(profile.functions[cost.function].module).or_default();
        functions.insert(cost.function, Costs { samples: 0, own: cost.self_weight, total: cost.total });
    }
    for (leaf, count) in samples.iter().filter_map(|sample| Some((profile.leaf(sample.stack)?, sample.count)))
    {
        libraries.entry(profile.functions[leaf].module).or_default().entry(leaf).or_default().samples +=
            u64::from(count);
    }
    libraries
}

/// Nests nodes that come depth first, each with its depth and its symbol, without recursing.
fn write_tree(
    out: &mut impl Write,
    total: u64,
    nodes: impl Iterator<Item = (u32, usize, u64, u64)>,
) -> io::Result<()> {
    write!(out, "{{\"selfEvents\":0,\"subEvents\":{total},\"symbol\":-1,\"callStack\":[")?;
    let mut open = 0;
    for (depth, symbol, own, total) in nodes {
        out.write_all(&b"]}".repeat(u32::saturating_sub(open, depth) as usize))?;
        let comma = if depth < open { "," } else { "" };
        write!(
            out,
            "{comma}{{\"selfEvents\":{own},\"subEvents\":{total},\"symbol\":{symbol},\"callStack\":["
        )?;
        open = depth + 1;
    }
    out.write_all(&b"]}".repeat(open as usize + 1))
}

/// Unix seconds as C's `ctime` gives them, in UTC.
fn date(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.map(|time| time.strftime("%a %b %e %H:%M:%S %Y").to_string()).unwrap_or_default()
}
