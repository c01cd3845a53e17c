use crate::cpuprofile::write::Chart;
use crate::json_output::write_json;
use crate::timeline::{self, Nodes, Spacing, Span};
use calor_profile::{EventId, FunctionId, Profile};
use serde_json::{Value, json};
use std::io::{self, Write};

const PROFILER: &str = "disabled-by-default-v8.cpu_profiler";

/// Writes one event, with a track for each thread on the recording's own clock. Each track is there twice:
/// as slices, which every trace viewer draws, and as a CPU profile, which DevTools and speedscope add up.
pub fn write(profile: &Profile, event: EventId, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{{\"displayTimeUnit\":\"ms\",\"traceEvents\":[")?;
    let (chart, mut separator) = (Chart::new(profile), "\n");
    for (number, ((pid, tid), samples)) in timeline::by_thread(profile, event).into_iter().enumerate() {
        let mut put = |mut event: Value| {
            (event["pid"], event["tid"]) = ((pid as i32).into(), (tid as i32).into());
            write!(out, "{}", std::mem::replace(&mut separator, ",\n"))?;
            write_json(out, &event)
        };
        let thread = &profile.threads[timeline::last_name(&samples)];
        for (name, value) in [("process_name", &thread.process), ("thread_name", &thread.name)] {
            put(json!({ "name": name, "cat": "__metadata", "ph": "M", "ts": 0, "args": { "name": value } }))?;
        }
        let spans = timeline::spans(profile, samples, Spacing::Real);
        let written = chart.document(&spans, true);
        let part = |name, time, data| json!({ "name": name, "cat": PROFILER, "ph": "P", "id": format!("{:#x}", number + 1), "ts": time, "args": { "data": data } });
        put(part("Profile", written.start_time, json!({ "startTime": written.start_time })))?;
        let inner = json!({ "nodes": written.nodes, "samples": written.samples });
        let data =
            json!({ "cpuProfile": inner, "timeDeltas": written.time_deltas, "endTime": written.end_time });
        put(part("ProfileChunk", written.end_time, data))?;
        for Slice { function, start, end } in slices(profile, &spans) {
            let function = &profile.functions[function];
            let module = profile.modules[function.module].name();
            put(
                json!({ "name": &*function.name, "cat": module, "ph": "X", "ts": start, "dur": end - start }),
            )?;
        }
    }
    writeln!(out, "\n]}}")
}

/// A function for as long as it stays on the stack.
struct Slice {
    function: FunctionId,
    start: u64,
    end: u64,
}

/// The slices by their start, a caller before its callees.
fn slices(profile: &Profile, spans: &[Span]) -> Vec<Slice> {
    let (mut tree, mut path, mut slices) = (Nodes::default(), Vec::new(), Vec::<Slice>::new());
    // The node and the slice at each depth.
    let mut open: Vec<(u32, usize)> = Vec::new();
    for span in spans.iter().filter(|span| span.start < span.end) {
        let node = tree.of(profile, span.stack);
        tree.path(node, &mut path);
        let goes_on = |&(&(node, slice), &next): &(&(u32, usize), &u32)| {
            node == next && slices[slice].end == span.start
        };
        open.truncate(open.iter().zip(&path).take_while(goes_on).count());
        for &(_, slice) in &open {
            slices[slice].end = span.end;
        }
        for &node in &path[open.len()..] {
            open.push((node, slices.len()));
            slices.push(Slice {
                function: tree.all[node as usize].function,
                start: span.start,
                end: span.end,
            });
        }
    }
    slices
}
