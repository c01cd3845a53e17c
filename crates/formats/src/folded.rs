//! Folded stacks, as flame graph tools read them: `root;caller;leaf WEIGHT`, a stack a line.

use calor_analysis::{TreeBuilder, Weight};
use calor_profile::{EventId, Id, Profile, Sample, Thread, printable};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// What to write.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The event. There is no way to tell events apart in this format.
    pub event: EventId,
    /// What the numbers count.
    pub weight: Weight,
    /// Whether stacks start with a frame `NAME (pid N)`.
    pub processes: bool,
    /// Whether they then have a frame `NAME (tid N)`.
    pub threads: bool,
}

/// Writes each distinct stack once.
pub fn write(profile: &Profile, options: Options, out: &mut impl Write) -> io::Result<()> {
    let prefixes: Vec<_> = profile.threads.values().map(|thread| prefix(thread, options)).collect();
    let mut groups = BTreeMap::<&str, Vec<&Sample>>::new();
    for sample in profile.samples.iter().filter(|sample| sample.event == options.event) {
        groups.entry(&prefixes[sample.thread.index()]).or_default().push(sample);
    }
    let names: Vec<_> = profile.functions.values().map(|function| frame(&function.name)).collect();
    let mut builder = TreeBuilder::by_name(profile);
    for (prefix, samples) in groups {
        let mut line = prefix.to_owned();
        // Where the name at each depth starts in the line.
        let mut starts = vec![line.len()];
        for node in builder.build(samples, options.weight).nodes {
            starts.truncate(node.depth as usize + 1);
            line.truncate(starts[node.depth as usize]);
            line += &names[node.function.index()];
            if node.own > 0 {
                writeln!(out, "{line} {}", node.own)?;
            }
            line.push(';');
            starts.push(line.len());
        }
    }
    Ok(())
}

fn prefix(thread: &Thread, options: Options) -> String {
    let process = options.processes.then(|| format!("{} (pid {});", frame(&thread.process), thread.pid));
    let thread = options.threads.then(|| format!("{} (tid {});", frame(&thread.name), thread.tid));
    process.into_iter().chain(thread).collect()
}

/// The format has no escapes, and Rust's `[u8; 4]` must stay one frame, so it gets a full-width semicolon.
fn frame(name: &str) -> String {
    printable(name).replace(';', "\u{ff1b}")
}
