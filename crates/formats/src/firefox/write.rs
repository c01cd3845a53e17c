//! Writes the processed format.

use crate::json_output::write_json;
use crate::timeline::{self, Nodes};
use crate::weights::EVENT_KEY;
use calor_analysis::title;
use calor_profile::{Category, EventId, FunctionId, Id, Profile, Role, Unit};
use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use serde_json::Value;
use std::io::{self, Write};

fn colour(category: Category) -> fx::CategoryColor {
    use {Category::*, fx::CategoryColor as Colour};
    match category {
        Application | Script | Bytecode | Interpreted | Deoptimised | CInterpreted => Colour::Yellow,
        Aot | Compiled | Jit => Colour::Green,
        Library | Builtin => Colour::LightBlue,
        Napi | Native | ArkUiEngine => Colour::Blue,
        Kernel => Colour::Orange,
        Gc => Colour::Red,
        Runtime | Compiler | Program => Colour::Purple,
        Idle => Colour::Transparent,
        Waiting | Unsampled | Other | Root => Colour::Gray,
    }
}

/// Writes one event, with a track for each thread. Time is weighed in milliseconds.
pub fn write(profile: &Profile, event: EventId, out: &mut impl Write) -> io::Result<()> {
    let (run, unit) = (&profile.run, profile.events[event].unit);
    let interval = fx::SamplingInterval::from_nanos(
        1_000_000_000u64.checked_div(run.frequency).unwrap_or(1_000_000).max(1),
    );
    let started = fx::ReferenceTimestamp::from_millis_since_unix_epoch(run.started_at as f64 * 1e3);
    let mut written = fx::Profile::new(&title(run), started, interval);
    written.set_symbolicated(true);
    let categories: Vec<_> = Category::all().map(|it| written.add_category(it.label(), colour(it))).collect();
    let is_cpu_time = unit == Unit::Nanoseconds && profile.events[event].role == Role::Cpu;
    let (has_times, at) = (profile.has_times(), fx::Timestamp::from_nanos_since_reference);

    let (mut processes, mut weights) = (FxHashMap::default(), Vec::new());
    for ((pid, tid), samples) in timeline::by_thread(profile, event) {
        let thread = &profile.threads[timeline::last_name(&samples)];
        let process =
            *processes.entry(pid).or_insert_with(|| written.add_process(&thread.process, pid, at(0)));
        let track = written.add_thread(process, tid, at(0), pid == tid);
        written.set_thread_name(track, &thread.name);
        let weight_type = match unit {
            Unit::Nanoseconds => fx::WeightType::TracingMs,
            Unit::Bytes => fx::WeightType::Bytes,
            Unit::Cycles | Unit::Count => fx::WeightType::Samples,
        };
        written.set_thread_samples_weight_type(track, weight_type);
        let (mut tree, mut stacks) = (Nodes::default(), Vec::new());
        for (sample, index) in samples.into_iter().zip(0..) {
            let leaf = tree.of(profile, sample.stack);
            for node in &tree.all[stacks.len()..] {
                let frame = fx::FrameInfo {
                    frame: fx::Frame::Label(written.intern_string(&node.function.index().to_string())),
                    category_pair: categories[node.category as usize].into(),
                    flags: fx::FrameFlags::empty(),
                };
                let frame = written.intern_frame(track, frame);
                stacks.push(written.intern_stack(
                    track,
                    node.parent.map(|parent| stacks[parent as usize]),
                    frame,
                ));
            }
            let time =
                if has_times { sample.time.saturating_sub(run.start_ns) } else { index * interval.nanos() };
            let cpu = fx::CpuDelta::from_nanos(if is_cpu_time { sample.weight } else { 0 });
            let row = i32::try_from(weights.len()).map_err(io::Error::other)?;
            written.add_sample(track, at(time), Some(stacks[leaf as usize]), cpu, row);
            weights.push(sample.weight);
        }
    }

    let mut document = serde_json::to_value(&written)?;
    for thread in document["threads"].as_array_mut().into_iter().flatten() {
        fill_in_weights(thread, &weights, unit)
            .ok_or_else(|| io::Error::other("a sample has lost its weight"))?;
        fill_in_functions(thread, profile)
            .ok_or_else(|| io::Error::other("a frame has lost its function"))?;
    }
    document["meta"][EVENT_KEY] = serde_json::to_value(&profile.events[event])?;
    write_json(out, &document)?;
    writeln!(out)
}

/// The library takes whole weights of 31 bits, so it was given each weight's position in `weights` instead.
fn fill_in_weights(thread: &mut Value, weights: &[u64], unit: Unit) -> Option<()> {
    for value in thread["samples"]["weight"].as_array_mut().into_iter().flatten() {
        let weight = *weights.get(value.as_u64()? as usize)?;
        *value = if unit == Unit::Nanoseconds { Value::from(weight as f64 / 1e6) } else { weight.into() };
    }
    Some(())
}

/// The library knows a function only by its name, so it was given each function's number as that.
fn fill_in_functions(thread: &mut Value, profile: &Profile) -> Option<()> {
    let mut strings = std::mem::take(thread["stringArray"].as_array_mut()?);
    let table = &mut thread["funcTable"];
    let mut file_positions = FxHashMap::default();
    for row in 0..table["name"].as_array()?.len() {
        let name = strings.get_mut(table["name"][row].as_u64()? as usize)?;
        let function = &profile.functions[FunctionId::at(name.as_str()?.parse().ok()?)];
        *name = Value::from(&*function.name);
        if let Some(source) = timeline::definition(function) {
            let file = *file_positions.entry(&source.file).or_insert_with(|| {
                strings.push(Value::from(&*source.file));
                strings.len() - 1
            });
            table["fileName"][row] = file.into();
            table["lineNumber"][row] = source.line.into();
        }
    }
    thread["stringArray"] = strings.into();
    Some(())
}
