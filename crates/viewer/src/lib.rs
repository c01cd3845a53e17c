//! Writes a profile as one page that works offline. The page's source is in `web/`, and
//! `web/src/data.ts` describes the data that is embedded here.

use calor_analysis::{
    CallTree, Digest, TreeBuilder, Weight, amount, duration, function_costs, grouped, quality_lines,
    short_name, title,
};
use calor_profile::{Id, ModuleKind, Profile, Unit};
use serde::Serialize;
use std::borrow::Cow;
use std::io::{self, Write};

/// The page with its script and style. It is built by `npm run build` and committed.
const PAGE: &str = include_str!("../web/dist/page.html");
const DATA_MARK: &str = "PROFILE_DATA";

#[derive(Serialize)]
struct Page<'a> {
    title: String,
    facts: Vec<(&'static str, String)>,
    modules: Vec<(&'a str, ModuleKind)>,
    functions: Functions<'a>,
    events: Vec<EventData<'a>>,
}

#[derive(Serialize)]
struct Functions<'a> {
    names: Vec<&'a str>,
    /// Empty where the name is short already.
    short: Vec<Cow<'a, str>>,
    modules: Vec<usize>,
}

#[derive(Serialize)]
struct EventData<'a> {
    name: &'a str,
    unit: Unit,
    /// The tree's nodes in walking order.
    depths: Vec<u32>,
    functions: Vec<usize>,
    own: Vec<u64>,
    inlined: Vec<u8>,
    /// Function, self weight and total weight.
    table: Vec<(usize, u64, u64)>,
}

/// Writes the page.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let digest = Digest::of(profile);
    let totals = digest.events.iter().map(|e| {
        format!("{}: {} samples, {}", e.event.name, grouped(e.samples), amount(e.weight, e.event.unit))
    });
    let run = &profile.run;
    let circumstances = [
        (run.duration_ns > 0).then(|| duration(run.duration_ns)),
        (run.frequency > 0).then(|| format!("at {} Hz", run.frequency)),
        (!run.host.is_empty()).then(|| format!("on {}", run.host)),
    ];
    let circumstances = circumstances.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let parts = [circumstances].into_iter().filter(|known| !known.is_empty()).chain(totals);
    let recorded = parts.collect::<Vec<_>>().join(" · ");
    let mut builder = TreeBuilder::new(profile);
    let events = profile.events.iter().map(|(id, event)| {
        let tree = builder.build(profile.samples.iter().filter(|sample| sample.event == id), Weight::Period);
        event_data(&event.name, event.unit, &tree)
    });
    let functions = || profile.functions.values();
    let short = |name| Some(short_name(name)).filter(|short| short != name).unwrap_or_default();
    let page = Page {
        title: title(run),
        facts: [("Recorded", recorded)].into_iter().chain(quality_lines(&digest)).collect(),
        modules: profile.modules.values().map(|module| (module.name(), module.kind)).collect(),
        functions: Functions {
            names: functions().map(|function| &*function.name).collect(),
            short: functions().map(|function| short(&function.name)).collect(),
            modules: functions().map(|function| function.module.index()).collect(),
        },
        events: events.collect(),
    };
    // Only these two sequences mean anything to an HTML parser inside a script element.
    let data = serde_json::to_string(&page)?.replace("</", "<\\/").replace("<!", "\\u003c!");
    let (head, tail) =
        PAGE.split_once(DATA_MARK).ok_or(io::Error::other("the built page has no place for data"))?;
    [head, &data, tail].iter().try_for_each(|part| out.write_all(part.as_bytes()))
}

fn event_data<'a>(name: &'a str, unit: Unit, tree: &CallTree) -> EventData<'a> {
    let nodes = || tree.nodes.iter();
    EventData {
        name,
        unit,
        depths: nodes().map(|node| node.depth).collect(),
        functions: nodes().map(|node| node.function.index()).collect(),
        own: nodes().map(|node| node.own).collect(),
        inlined: nodes().map(|node| node.inlined.into()).collect(),
        table: function_costs(tree)
            .iter()
            .map(|cost| (cost.function.index(), cost.own, cost.total))
            .collect(),
    }
}
