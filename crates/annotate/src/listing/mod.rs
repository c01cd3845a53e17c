//! The text of an annotated function. Every share is of the function's weight with its calls.

mod assembly;
mod source;

use crate::function::FrameCost;
use crate::{AnnotatedFunction, Body, SourcePlace, SourcesAndCode};
use calor_analysis::{FunctionNames, amount, grouped, percent, share, short_name};
use calor_profile::{Frame, Profile, printable};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Past this many instructions or lines, only those near a sample are shown.
const MAX_WHOLE: usize = 150;

/// What to show.
#[derive(Clone, Copy, Debug)]
pub struct Views {
    /// Source lines.
    pub source: bool,
    /// Instructions.
    pub assembly: bool,
    /// The parts of a long function that are far from any sample.
    pub cold: bool,
}

struct Listing<'a> {
    profile: &'a Profile,
    annotated: &'a AnnotatedFunction,
    material: &'a SourcesAndCode,
    name: &'a str,
    views: Views,
    /// The cost of all its frames.
    whole: FrameCost,
    /// Whether some of its frames are its own machine code, and not a copy that was inlined into another function.
    has_own_body: bool,
    /// Each with the costs at its addresses.
    bodies: Vec<(&'a Body, BTreeMap<u64, FrameCost>)>,
}

/// Prints one function.
pub fn write_listing(
    out: &mut impl Write,
    profile: &Profile,
    annotated: &AnnotatedFunction,
    material: &SourcesAndCode,
    views: Views,
) -> io::Result<()> {
    let listing = Listing::new(profile, annotated, material, views);
    listing.write_heading(out)?;
    if views.source {
        listing.write_source(out)?;
    }
    if views.assembly {
        if listing.bodies.is_empty() {
            let module = &profile.modules[profile.functions[annotated.function].module];
            let why =
                material.troubles.get(&module.path).map_or("where it starts and ends is not known", |it| it);
            writeln!(out, "No instructions: {}.\n", printable(why))?;
        }
        for (body, costs) in &listing.bodies {
            listing.write_assembly(out, body, costs)?;
        }
    }
    Ok(())
}

/// As in `file.h:12`.
fn file_and_line(place: &SourcePlace) -> String {
    let name = place.file.as_deref().unwrap_or("?").rsplit('/').next().unwrap_or_default();
    format!("{}:{}", printable(name), place.line)
}

fn address_in(body: &Body, frame: &Frame) -> u64 {
    body.address.wrapping_add(frame.offset - body.offset)
}

impl<'a> Listing<'a> {
    fn new(
        profile: &'a Profile,
        annotated: &'a AnnotatedFunction,
        material: &'a SourcesAndCode,
        views: Views,
    ) -> Self {
        let (mut bodies, mut whole, mut has_own_body) = (BTreeMap::new(), FrameCost::default(), false);
        for (&frame, cost) in &annotated.frames {
            let frame = &profile.frames[frame];
            whole.add(cost);
            has_own_body |= frame.locations[0].function == annotated.function;
            if let Some(body) = material.body_of(&profile.modules[frame.module], frame) {
                let (_, costs) = bodies.entry(body.offset).or_insert((body, BTreeMap::<_, FrameCost>::new()));
                costs.entry(address_in(body, frame)).or_default().add(cost);
            }
        }
        let (name, bodies) = (&profile.functions[annotated.function].name, bodies.into_values().collect());
        Self { profile, annotated, material, name, views, whole, has_own_body, bodies }
    }

    fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let (profile, annotated) = (self.profile, self.annotated);
        let (module, event) = (
            &profile.modules[profile.functions[annotated.function].module],
            &profile.events[annotated.event],
        );
        let all = profile.samples.iter().filter(|it| it.event == annotated.event).map(|it| it.weight).sum();
        let total = self.whole.total();
        writeln!(
            out,
            "{} in {}",
            printable(FunctionNames::of(profile).get(annotated.function)),
            printable(module.name())
        )?;
        write!(
            out,
            "{} of {}: {} samples, {}",
            percent(share(total, all)),
            printable(&event.name),
            grouped(annotated.samples),
            amount(total, event.unit)
        )?;
        if self.has_calls() {
            write!(
                out,
                ", of which {} is in its calls",
                percent(share(total - self.whole.self_weight, total))
            )?;
        }
        writeln!(out, "\n")
    }

    fn has_calls(&self) -> bool {
        !self.whole.calls.is_empty()
    }

    fn share(&self, weight: u64) -> String {
        if weight == 0 { String::new() } else { format!("{:.2}%", 100.0 * share(weight, self.whole.total())) }
    }

    /// The first columns of a line. A function that calls nothing has no need of the first.
    fn share_columns(&self, total: &str, self_share: &str) -> String {
        if self.has_calls() { format!("{total:>7} {self_share:>7}") } else { format!("{self_share:>7}") }
    }

    fn shares(&self, cost: &FrameCost) -> String {
        self.share_columns(&self.share(cost.total()), &self.share(cost.self_weight))
    }

    /// As wide as [`shares`](Self::shares).
    fn no_shares(&self) -> String {
        self.share_columns("", "")
    }

    fn text(&self, file: Option<&str>, line: u32) -> String {
        let text = file.and_then(|file| self.material.sources.get(file)?.lines.get(&line));
        printable(&text.map_or(String::new(), |text| text.replace('\t', "    "))).into_owned()
    }

    /// The places at an address from this function inwards. Empty in code that it was inlined into.
    fn places_at<'b>(&self, body: &'b Body, address: u64) -> &'b [SourcePlace] {
        let Some((_, places)) = body.places.range(..=address).next_back() else { return &[] };
        match places.iter().position(|place| place.function == self.name) {
            Some(level) => &places[level..],
            // The profile may have had poorer names than the binary has now.
            None if self.has_own_body => places,
            None => &[],
        }
    }

    /// As in `outer > inner, file.h:12  the text`.
    fn inlined_from(&self, inlined: &[SourcePlace]) -> String {
        let Some(innermost) = inlined.last() else { return String::new() };
        let mut names: Vec<_> = inlined.iter().map(|place| short_name(&place.function)).collect();
        // Iterators and templates are inlined many levels deep.
        if names.len() > 3 {
            names.splice(1..names.len() - 1, ["…".into()]);
        }
        let text = self.text(innermost.file.as_deref(), innermost.line);
        format!("{}, {}  {}", printable(&names.join(" > ")), file_and_line(innermost), text.trim())
            .trim_end()
            .into()
    }
}
