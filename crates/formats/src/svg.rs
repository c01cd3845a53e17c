//! A flame graph as a picture. It has no script, so it can go anywhere that an image can.

use calor_analysis::{TreeBuilder, Weight, amount, grouped, share, short_name, title};
use calor_profile::{EventId, ModuleKind, Profile, Unit, printable};
use std::io::{self, Write};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: u32 = 16;
const HEADING: u32 = 48;
/// The advance of a letter of the 12 px monospace font.
const LETTER: f64 = 7.3;
/// Frames narrower than this are left out.
const THINNEST: f64 = 0.1;

/// Writes one event, with the root at the bottom.
pub fn write(profile: &Profile, event: EventId, out: &mut impl Write) -> io::Result<()> {
    let samples = profile.samples.iter().filter(|sample| sample.event == event);
    let tree = TreeBuilder::new(profile).build(samples, Weight::Period);
    let pixels = |weight| (WIDTH - 2.0 * MARGIN) * share(weight, tree.total);
    let drawn = || tree.nodes.iter().filter(|node| pixels(node.total) >= THINNEST);
    let rows = drawn().map(|node| node.depth + 2).max().unwrap_or(1);
    let height = HEADING + rows * ROW + MARGIN as u32;
    let event = &profile.events[event];
    let unit = match event.unit {
        Unit::Nanoseconds => "ns",
        Unit::Cycles => "cycles",
        Unit::Bytes => "bytes",
        Unit::Count => &event.name,
    };

    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12">"#
    )?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let heading = escaped(&fitted(&title(&profile.run), WIDTH - 2.0 * MARGIN));
    writeln!(out, r#"<text x="{MARGIN}" y="20" font-weight="bold">{heading}</text>"#)?;
    let total = escaped(&format!("{}: {}", event.name, amount(tree.total, event.unit)));
    writeln!(out, r#"<text x="{MARGIN}" y="36">{total}</text>"#)?;
    let mut draw = |name: &str, kind, row: u32, before: u64, weight: u64| {
        let (x, y, width) = (MARGIN + pixels(before), HEADING + (rows - 1 - row) * ROW, pixels(weight));
        let tip = format!("{name} ({} {unit}, {:.2}%)", grouped(weight), 100.0 * share(weight, tree.total));
        write!(out, "<g><title>{}</title>", escaped(&tip))?;
        write!(
            out,
            r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{}" fill="{}"/>"#,
            ROW - 1,
            colour(name, kind)
        )?;
        let label = fitted(&short_name(name), width - 4.0);
        if !label.is_empty() {
            write!(out, r#"<text x="{:.1}" y="{}">{}</text>"#, x + 2.0, y + ROW - 4, escaped(&label))?;
        }
        writeln!(out, "</g>")
    };
    draw("all", ModuleKind::Marker, 0, 0, tree.total)?;
    // The weight to the left of the next frame at each depth.
    let mut lefts = vec![0];
    for node in drawn() {
        lefts.truncate(node.depth as usize + 1);
        let before = lefts[node.depth as usize];
        lefts[node.depth as usize] += node.total;
        lefts.push(before);
        let function = &profile.functions[node.function];
        draw(&function.name, profile.modules[function.module].kind, node.depth + 1, before, node.total)?;
    }
    writeln!(out, "</svg>")
}

/// As much of `text` as fits in `width` pixels.
fn fitted(text: &str, width: f64) -> String {
    let (text, room) = (printable(text), (width / LETTER) as usize);
    match text.chars().count() {
        length if length <= room => text.into(),
        _ if room < 3 => String::new(),
        _ => text.chars().take(room - 1).chain(['…']).collect(),
    }
}

/// XML allows no control characters, nor the last two characters of the basic plane.
fn escaped(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The page's colour for a kind of code, shaded by the name so that neighbours differ.
fn colour(name: &str, kind: ModuleKind) -> String {
    let colour: [u8; 3] = match kind {
        ModuleKind::Program => [251, 184, 96],
        ModuleKind::Library => [242, 231, 136],
        ModuleKind::Kernel => [130, 193, 237],
        ModuleKind::Anonymous => [129, 207, 188],
        ModuleKind::Marker => [204, 204, 204],
    };
    let shade = name.bytes().fold(0u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 24;
    let [red, green, blue] = colour.map(|part| part - shade);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
