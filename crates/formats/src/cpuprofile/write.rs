use super::{GAP_KEY, ROOT, TAG_KEY, tags};
use crate::json_output::write_json;
use crate::timeline::{self, Node, Nodes, Spacing, Span};
use calor_profile::{Category, EventId, Id, Profile, Sample};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// The ids of the two nodes that stand for no function.
const ROOT_ID: u32 = 1;
const GAP_ID: u32 = 2;

/// Writes one event. The format has one thread and no weights, so the threads follow one another, and each
/// sample lasts as long as it weighs.
pub fn write(profile: &Profile, event: EventId, out: &mut impl Write) -> io::Result<()> {
    write_thread(
        profile,
        &timeline::by_thread(profile, event).into_values().flatten().collect::<Vec<_>>(),
        out,
    )
}

/// The samples of an event, in order, for each thread. Main threads come first, and among them the heaviest.
pub fn threads(profile: &Profile, event: EventId) -> Vec<Vec<&Sample>> {
    let mut threads: Vec<_> = timeline::by_thread(profile, event).into_iter().collect();
    threads.sort_by_cached_key(|((pid, tid), samples)| {
        (pid != tid, Reverse(samples.iter().map(|it| it.weight).sum::<u64>()))
    });
    threads.into_iter().map(|(_, samples)| samples).collect()
}

/// Writes these samples, and the time under each tag as ArkTS does.
pub fn write_thread(profile: &Profile, samples: &[&Sample], out: &mut impl Write) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct File {
        #[serde(flatten)]
        totals: BTreeMap<&'static str, u64>,
        #[serde(flatten)]
        document: Written,
    }
    let spans = timeline::spans(profile, samples.iter().copied(), Spacing::EndToEnd);
    let (mut totals, stated) =
        (BTreeMap::from(tags::TOTALS.map(|(key, _)| (key, 0))), &profile.account.stated_ns);
    if !stated.is_empty() && profile.threads.len() == 1 {
        totals.extend(
            stated.iter().filter_map(|(label, time)| {
                Some((tags::total_key(Category::from_label(label)?), time / 1000))
            }),
        );
    } else {
        let mut categories = FxHashMap::default();
        for span in &spans {
            let key = categories
                .entry(span.stack)
                .or_insert_with(|| tags::total_key(profile.stack_category(span.stack)));
            *totals.entry(key).or_default() += span.end - span.start;
        }
    }
    let tid = samples.first().map(|first| first.thread).filter(|&first| {
        samples.iter().all(|it| profile.threads[it.thread].tid == profile.threads[first].tid)
    });
    totals.extend(tid.map(|thread| ("tid", profile.threads[thread].tid.into())));
    write_json(out, &File { totals, document: Chart::new(profile).document(&spans, false) })?;
    writeln!(out)
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Written {
    pub nodes: Vec<Value>,
    pub start_time: u64,
    pub end_time: u64,
    pub samples: Vec<u32>,
    pub time_deltas: Vec<u64>,
}

/// Turns spans of time into V8's nodes and samples.
pub(crate) struct Chart<'a> {
    profile: &'a Profile,
    /// Where each function is said to be.
    places: Vec<ScriptPlace<'a>>,
}

struct ScriptPlace<'a> {
    /// The function's source file, or else its module.
    url: &'a str,
    /// The same for each place with that `url`.
    script_id: usize,
    /// Counted from 1, or 0 if unknown.
    line: u32,
}

impl<'a> Chart<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        // In earlier recordings, only a script's frames say where its functions begin.
        let mut lines = vec![0; profile.functions.len()];
        for frame in profile.frames.values() {
            let is_script = |file| *profile.files[file] == *profile.modules[frame.module].path;
            for at in frame.locations.iter().filter(|at| at.file.is_some_and(is_script)) {
                lines[at.function.index()] = at.line;
            }
        }
        let mut script_ids = FxHashMap::default();
        let mut places = Vec::with_capacity(lines.len());
        for (function, line) in profile.functions.values().zip(lines) {
            let (url, line) = match timeline::definition(function) {
                Some(source) => (&*source.file, source.line),
                None => (&*profile.modules[function.module].path, line),
            };
            let next_id = script_ids.len() + 1;
            places.push(ScriptPlace { url, script_id: *script_ids.entry(url).or_insert(next_id), line });
        }
        Self { profile, places }
    }

    /// With `marks_ends`, an idle sample ends each span that no other follows at once.
    pub fn document(&self, spans: &[Span], marks_ends: bool) -> Written {
        let id = |node: u32| node + GAP_ID + 1;
        let mut tree = Nodes::default();
        let mut lengths: Vec<u64> = Vec::new();
        let mut ticks = Vec::with_capacity(spans.len());
        for (index, span) in spans.iter().enumerate() {
            let node = tree.of(self.profile, span.stack);
            lengths.resize(tree.all.len(), 0);
            lengths[node as usize] += span.end - span.start;
            ticks.push((id(node), span.start));
            if marks_ends && spans.get(index + 1).is_none_or(|next| next.start > span.end) {
                ticks.push((GAP_ID, span.end));
            }
        }

        let mut children = vec![Vec::new(); tree.all.len() + 1];
        children[0].extend(marks_ends.then_some(GAP_ID));
        for (node, index) in tree.all.iter().zip(0..) {
            children[node.parent.map_or(0, |parent| parent as usize + 1)].push(id(index));
        }
        let pseudo = |name| json!({ "functionName": name, "scriptId": "0", "url": "", "lineNumber": -1, "columnNumber": -1 });
        let mut nodes =
            vec![json!({ "id": ROOT_ID, "callFrame": pseudo(ROOT), "hitCount": 0, "children": children[0] })];
        if marks_ends {
            nodes.push(
                json!({ "id": GAP_ID, "callFrame": pseudo("(idle)"), "parent": ROOT_ID, GAP_KEY: true }),
            );
        }
        // Some viewers share out the time by hit counts, so these follow the weights.
        let all = u128::from(lengths.iter().sum::<u64>()).max(1);
        let (mut passed, mut hits) = (0, 0);
        for ((node, index), length) in tree.all.iter().zip(0..).zip(lengths) {
            passed += u128::from(length);
            let before =
                std::mem::replace(&mut hits, ((passed * spans.len() as u128 + all / 2) / all) as u64);
            let (frame, children) = (self.call_frame(node), &children[index as usize + 1]);
            let mut value = json!({ "id": id(index), "callFrame": frame, "hitCount": hits - before, "children": children });
            value[TAG_KEY] = node.tag.map_or("", Category::label).into();
            if marks_ends {
                value["parent"] = node.parent.map_or(ROOT_ID, id).into();
            }
            nodes.push(value);
        }

        let start_time = spans.first().map_or(0, |span| span.start);
        let mut last = start_time;
        Written {
            nodes,
            start_time,
            end_time: spans.last().map_or(0, |span| span.end),
            samples: ticks.iter().map(|&(id, _)| id).collect(),
            time_deltas: ticks.iter().map(|&(_, time)| time - std::mem::replace(&mut last, time)).collect(),
        }
    }

    fn call_frame(&self, &Node { function: id, tag, .. }: &Node) -> Value {
        let place = &self.places[id.index()];
        json!({
            "functionName": tags::join(&self.profile.functions[id].name, tag),
            "scriptId": place.script_id.to_string(),
            "url": place.url,
            "lineNumber": i64::from(place.line) - 1,
            "columnNumber": -1,
        })
    }
}
