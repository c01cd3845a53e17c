//! A flame graph as a picture. It has no script, so it can go anywhere that an image can.

use calor_analysis::{Diff, DiffTree, TreeShape, amount, grouped, share, short_name, title};
use calor_profile::{EventId, ModuleKind, Profile, Synthetic, Unit, printable};
use std::io::{self, Write};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: u32 = 16;
const HEADING: u32 = 48;
/// The advance of a letter of the 12 px monospace font.
const LETTER: f64 = 7.3;
/// Frames narrower than this are left out.
const MIN_BAR_WIDTH: f64 = 0.1;

/// A frame to draw. They come in the order of a depth-first walk, after one for the whole at depth 0.
struct Bar<'a> {
    name: &'a str,
    depth: u32,
    /// Its share of the width.
    size: f64,
    tip: String,
    colour: String,
}

fn is_visible(size: f64) -> bool {
    (WIDTH - 2.0 * MARGIN) * size >= MIN_BAR_WIDTH
}

/// Writes one event, with the root at the bottom.
pub fn write(profile: &Profile, event: EventId, out: &mut impl Write) -> io::Result<()> {
    let samples = profile.samples.iter().filter(|sample| sample.event == event);
    let tree = TreeShape::of(profile).weigh(samples);
    let event = &profile.events[event];
    let unit = match event.unit {
        Unit::Nanoseconds => "ns",
        Unit::Cycles => "cycles",
        Unit::Bytes => "bytes",
        Unit::Count => &event.name,
    };
    let bar = |name, kind, depth, weight| {
        let size = share(weight, tree.total);
        Bar {
            name,
            depth,
            size,
            tip: format!("{} {unit}, {:.2}%", grouped(weight), 100.0 * size),
            colour: colour(name, kind),
        }
    };
    let frames = tree.nodes.iter().filter(|node| is_visible(share(node.total, tree.total))).map(|node| {
        let function = &profile.functions[node.function];
        bar(&function.name, profile.modules[function.module].kind, node.depth + 1, node.total)
    });
    let bars: Vec<_> = [bar("all", ModuleKind::Synthetic(Synthetic::Other), 0, tree.total)]
        .into_iter()
        .chain(frames)
        .collect();
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    draw([&title(&profile.run), &format!("{}: {}", event.name, amount(tree.total, event.unit))], &bars, out)
}

/// Writes a differential graph, as an element that may also stand in a page. A frame is as wide as both its
/// sides together, so that what has gone is seen as well as what is new.
pub fn write_difference(diff: &Diff, tree: &DiffTree, out: &mut impl Write) -> io::Result<()> {
    let whole = diff.total.before + diff.total.after;
    let bar = |name, depth, [before, after]: [f64; 2]| {
        let [old, new] = [before, after].map(|weight| amount(weight.round() as u64, diff.event.unit));
        let change =
            if before > 0.0 { format!("{:+.1}%", 100.0 * (after / before - 1.0)) } else { "new".into() };
        // Twice or half the weight has two thirds of the full colour.
        let pale = (235.0 - 300.0 * (after - before).abs() / (after + before)).max(85.0) as u8;
        let [red, blue] = if after > before { [235, pale] } else { [pale, 235] };
        let colour = format!("#{red:02x}{pale:02x}{blue:02x}");
        Bar { name, depth, size: (before + after) / whole, tip: format!("{old} → {new}, {change}"), colour }
    };
    let frames = tree.0.iter().filter(|node| is_visible(node.totals.iter().sum::<f64>() / whole));
    let all = (whole > 0.0).then(|| bar("all", 0, [diff.total.before, diff.total.after]));
    let bars: Vec<_> =
        all.into_iter().chain(frames.map(|node| bar(&node.name, node.depth + 1, node.totals))).collect();
    draw(
        [&diff.event.name, "Red has grown and blue has shrunk, with its callees. Noise is coloured too."],
        &bars,
        out,
    )
}

fn draw(headings: [&str; 2], bars: &[Bar<'_>], out: &mut impl Write) -> io::Result<()> {
    let rows = bars.iter().map(|bar| bar.depth + 1).max().unwrap_or(1);
    let height = HEADING + rows * ROW + MARGIN as u32;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12">"#
    )?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let [first, second] = headings.map(|heading| escaped(&fitted(heading, WIDTH - 2.0 * MARGIN)));
    writeln!(out, r#"<text x="{MARGIN}" y="20" font-weight="bold">{first}</text>"#)?;
    writeln!(out, r#"<text x="{MARGIN}" y="36">{second}</text>"#)?;
    // The left edge of the next frame at each depth.
    let mut lefts = vec![MARGIN];
    for Bar { name, depth, size, tip, colour } in bars {
        lefts.truncate(*depth as usize + 1);
        let (x, y, width) =
            (lefts[*depth as usize], HEADING + (rows - 1 - depth) * ROW, (WIDTH - 2.0 * MARGIN) * size);
        lefts[*depth as usize] += width;
        lefts.push(x);
        write!(out, "<g><title>{}</title>", escaped(&format!("{name} ({tip})")))?;
        write!(out, r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{}" fill="{colour}"/>"#, ROW - 1)?;
        let label = fitted(&short_name(name), width - 4.0);
        if !label.is_empty() {
            write!(out, r#"<text x="{:.1}" y="{}">{}</text>"#, x + 2.0, y + ROW - 4, escaped(&label))?;
        }
        writeln!(out, "</g>")?;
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

/// Text for an element. XML allows no control characters, nor the last two characters of the basic plane.
pub fn escaped(text: &str) -> String {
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
        ModuleKind::Synthetic(_) => [204, 204, 204],
    };
    let shade = name.bytes().fold(0u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 24;
    let [red, green, blue] = colour.map(|part| part - shade);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
