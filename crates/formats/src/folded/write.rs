use super::{NUMBER_SIGN, SEMICOLON};
use calor_analysis::{FunctionNames, TreeShape};
use calor_profile::{EventId, Id, ModuleKind, Profile, Sample, Synthetic, printable};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Writes each distinct stack of one event once.
pub fn write(profile: &Profile, event: EventId, out: &mut impl Write) -> io::Result<()> {
    let shown = FunctionNames::of(profile);
    let names: Vec<_> =
        profile.functions.iter().map(|(id, _)| printable(shown.get(id)).replace(';', SEMICOLON)).collect();
    let shape = TreeShape::by_name(profile);
    let nodes = by_thread_frames(profile, event).into_iter().flat_map(|samples| shape.weigh(samples).nodes);
    let mut line = String::new();
    // Where the name at each depth starts in the line.
    let mut starts = vec![0];
    for node in nodes {
        starts.truncate(node.depth as usize + 1);
        line.truncate(starts[node.depth as usize]);
        line += &names[node.function.index()];
        if node.depth == 0 && line.starts_with('#') {
            line.replace_range(..1, NUMBER_SIGN);
        }
        if node.self_weight > 0 {
            writeln!(out, "{line} {}", node.self_weight)?;
        }
        line.push(';');
        starts.push(line.len());
    }
    Ok(())
}

/// Where stacks start with their process or thread, those come in the order of their names.
fn by_thread_frames(profile: &Profile, event: EventId) -> Vec<Vec<&Sample>> {
    let mut prefixes = vec![None; profile.threads.len()];
    let mut groups = BTreeMap::<String, Vec<&Sample>>::new();
    for sample in profile.samples.iter().filter(|sample| sample.event == event) {
        let prefix = prefixes[sample.thread.index()].get_or_insert_with(|| {
            let is_added = |&frame: &_| {
                profile.modules[profile.frames[frame].module].kind == ModuleKind::Synthetic(Synthetic::Thread)
            };
            let prefix =
                profile.names(sample.stack)[..profile.walk(sample.stack).filter(is_added).count()].join(";");
            groups.entry(prefix.clone()).or_default();
            prefix
        });
        if let Some(group) = groups.get_mut(prefix) {
            group.push(sample);
        }
    }
    groups.into_values().collect()
}
