use super::{NUMBER_SIGN, SEMICOLON};
use calor_analysis::{TreeBuilder, Weight};
use calor_profile::{EventId, Id, Profile, printable};
use std::io::{self, Write};

/// Writes each distinct stack of one event once.
pub fn write(profile: &Profile, event: EventId, out: &mut impl Write) -> io::Result<()> {
    let names: Vec<_> =
        profile.functions.values().map(|it| printable(&it.name).replace(';', SEMICOLON)).collect();
    let samples = profile.samples.iter().filter(|sample| sample.event == event);
    let mut line = String::new();
    // Where the name at each depth starts in the line.
    let mut starts = vec![0];
    for node in TreeBuilder::by_name(profile).build(samples, Weight::Period).nodes {
        starts.truncate(node.depth as usize + 1);
        line.truncate(starts[node.depth as usize]);
        line += &names[node.function.index()];
        if node.depth == 0 && line.starts_with('#') {
            line.replace_range(..1, NUMBER_SIGN);
        }
        if node.own > 0 {
            writeln!(out, "{line} {}", node.own)?;
        }
        line.push(';');
        starts.push(line.len());
    }
    Ok(())
}
