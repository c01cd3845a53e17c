use crate::cpuprofile::convert::{Track, convert};
use crate::cpuprofile::document::Document;
use crate::error::check_limit;
use crate::json_values::{List, Number, Text};
use crate::limits::{MAX_NAMES, MAX_ROWS};
use crate::{Detail, Error};
use calor_profile::Profile;
use rustc_hash::FxHashMap;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::fmt;

/// Any event. What its fields hold depends on its name, which may come last, so they are kept as text.
#[derive(serde::Deserialize)]
struct Event {
    name: Option<Text>,
    pid: Option<Box<RawValue>>,
    tid: Option<Box<RawValue>>,
    id: Option<Box<RawValue>>,
    ts: Option<Number>,
    args: Option<Box<RawValue>>,
}

#[derive(serde::Deserialize)]
struct Args {
    name: Option<Text>,
    data: Option<Data>,
}

#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    start_time: Option<Number>,
    end_time: Option<Number>,
    cpu_profile: Option<Document>,
    time_deltas: Option<List<Number>>,
}

/// A `Profile` or `ProfileChunk` event.
struct Part {
    pid: u32,
    tid: u32,
    id: String,
    time: Option<Number>,
    data: Data,
}

impl Part {
    fn nanoseconds(&self) -> i128 {
        self.time.map_or(0, Number::nanoseconds)
    }
}

/// The CPU profile of one thread.
struct ThreadDocument {
    pid: u32,
    tid: u32,
    document: Document,
}

/// The events of a trace that bear on its CPU profiles.
#[derive(Default)]
pub(crate) struct Trace {
    starts: Vec<Part>,
    chunks: Vec<Part>,
    whole: Vec<ThreadDocument>,
    thread_names: FxHashMap<(u32, u32), String>,
    process_names: FxHashMap<u32, String>,
    rows: usize,
    is_bare: bool,
    is_in_event: bool,
}

impl Trace {
    /// A trace that is only an array of events.
    pub fn bare() -> Self {
        Self { is_bare: true, ..Self::default() }
    }

    /// Such an array may lack its closing bracket, so that a writer need not be told when to stop.
    pub fn may_end_here(&self) -> bool {
        self.is_bare && !self.is_in_event
    }

    fn take(&mut self, event: Event) -> Result<(), Error> {
        let name = event.name.unwrap_or_default().0;
        let wanted = ["Profile", "ProfileChunk", "CpuProfile", "thread_name", "process_name"];
        let Some(args) = event.args.filter(|_| wanted.contains(&&*name)) else { return Ok(()) };
        let mut json = serde_json::Deserializer::from_str(args.get());
        json.disable_recursion_limit();
        let args = Args::deserialize(&mut json)
            .map_err(|cause| Error::Invalid(format!("in a {name} event, {cause}")))?;
        let number =
            |value: Option<Box<RawValue>>| value.and_then(|it| it.get().trim_matches('"').parse().ok());
        let [pid, tid] =
            [event.pid, event.tid].map(|value| number(value).map_or(0, |id: f64| id as i64 as u32));
        let id = event.id.map(|id| id.get().into()).unwrap_or_default();
        let given = args.name.unwrap_or_default().0;
        let inner = args.data.as_ref().and_then(|data| data.cpu_profile.as_ref());
        self.rows += inner.map_or(0, |document| document.samples.len() + document.nodes.len());
        match (&*name, args.data) {
            ("thread_name", _) => _ = self.thread_names.insert((pid, tid), given),
            ("process_name", _) => _ = self.process_names.insert(pid, given),
            ("Profile", Some(data)) => self.starts.push(Part { pid, tid, id, time: event.ts, data }),
            ("ProfileChunk", Some(data)) => self.chunks.push(Part { pid, tid, id, time: event.ts, data }),
            (_, data) => {
                self.whole.extend(data.and_then(|data| data.cpu_profile).map(|document| ThreadDocument {
                    pid,
                    tid,
                    document,
                }))
            }
        }
        let events = self.starts.len() + self.chunks.len() + self.whole.len();
        check_limit(
            events + self.thread_names.len() + self.process_names.len(),
            MAX_NAMES,
            "events of profiles",
        )?;
        check_limit(self.rows, MAX_ROWS, "samples")
    }

    pub fn into_profile(mut self, detail: Detail) -> Result<Profile, Error> {
        let mut documents = std::mem::take(&mut self.whole);
        documents.extend(join(self.starts, self.chunks));
        if documents.is_empty() {
            return Err(Error::invalid(
                "its JSON holds no CPU profile; record the trace with JavaScript samples on",
            ));
        }
        let track = |ThreadDocument { pid, tid, document }| {
            let name = self.thread_names.get(&(pid, tid)).map_or("", String::as_str);
            Track {
                pid,
                tid,
                name,
                process: self.process_names.get(&pid).map_or("", String::as_str),
                document,
            }
        };
        convert("chrome-trace", &documents.into_iter().map(track).collect::<Vec<_>>(), detail)
    }
}

/// Gives each chunk to its profile. V8 writes chunks from another thread, and ArkTS gives every profile the
/// same id, so a chunk goes to the latest profile of its process and id, on its own thread if there is one.
fn join(starts: Vec<Part>, mut chunks: Vec<Part>) -> Vec<ThreadDocument> {
    let mut joined = Joined::default();
    for mut start in starts {
        let profile = joined.begin(&start);
        joined.append(profile, std::mem::take(&mut start.data));
    }
    chunks.sort_by_key(Part::nanoseconds);
    for chunk in chunks {
        let latest = |tid| {
            let starts = joined.starts.get(&(chunk.pid, chunk.id.clone(), tid))?;
            starts.range(..=chunk.nanoseconds()).next_back().or(starts.first_key_value()).map(|(_, &it)| it)
        };
        let profile =
            latest(Some(chunk.tid)).or_else(|| latest(None)).unwrap_or_else(|| joined.begin(&chunk));
        joined.append(profile, chunk.data);
    }
    joined.documents
}

#[derive(Default)]
struct Joined {
    documents: Vec<ThreadDocument>,
    /// How far the trace's clock is ahead of each profile's own.
    shifts: Vec<f64>,
    /// The profiles of a process and id by their start, under their thread and under `None`.
    starts: FxHashMap<(u32, String, Option<u32>), BTreeMap<i128, usize>>,
}

impl Joined {
    fn begin(&mut self, part: &Part) -> usize {
        let (start, profile) = (part.time.or(part.data.start_time), self.documents.len());
        self.documents.push(ThreadDocument {
            pid: part.pid,
            tid: part.tid,
            document: Document { start, may_lack_nodes: true, ..Document::default() },
        });
        self.shifts.push(start.zip(part.data.start_time).map_or(0.0, |(trace, own)| trace.0 - own.0));
        for tid in [Some(part.tid), None] {
            self.starts
                .entry((part.pid, part.id.clone(), tid))
                .or_default()
                .insert(part.nanoseconds(), profile);
        }
        profile
    }

    fn append(&mut self, profile: usize, data: Data) {
        let (document, mut chunk) =
            (&mut self.documents[profile].document, data.cpu_profile.unwrap_or_default());
        let known = document.nodes.len();
        for node in &mut chunk.nodes {
            node.outer = node.outer.map(|outer| known + outer);
        }
        document.nodes.append(&mut chunk.nodes);
        document.samples.append(&mut chunk.samples);
        document.deltas.append(&mut data.time_deltas.map_or(chunk.deltas, |deltas| deltas.0));
        document.end = data.end_time.map(|end| Number(end.0 + self.shifts[profile])).or(document.end);
    }
}

impl<'de> DeserializeSeed<'de> for &mut Trace {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Trace {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array of trace events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while events.next_element_seed(NextEvent(self))?.is_some() {}
        Ok(())
    }
}

struct NextEvent<'a>(&'a mut Trace);

impl<'de> DeserializeSeed<'de> for NextEvent<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        self.0.is_in_event = true;
        let event = Event::deserialize(input)?;
        self.0.is_in_event = false;
        self.0.take(event).map_err(de::Error::custom)
    }
}
