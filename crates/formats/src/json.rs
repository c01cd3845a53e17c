//! The reader of the formats that are JSON. It reads a file in one pass, and tells its format by the keys at its top.

use crate::chrome_trace::Trace;
use crate::cpuprofile::convert::{Track, convert};
use crate::cpuprofile::document::Document;
use crate::cpuprofile::heap;
use crate::json_values::Parts;
use crate::limited::{Limited, read_whole};
use crate::limits::MAX_JSON;
use crate::{Detail, Error, firefox, lines, speedscope};
use calor_json::WellFormed;
use calor_profile::Profile;
use regex::bytes::{Captures, Regex};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use std::fmt;
use std::io::{BufReader, Cursor, Read};

/// How the files of ArkTS start, and no others.
const ARKTS_START: &[u8] = b"{\"tid\":";

/// Reads a .cpuprofile or a .heapprofile, a debugger's reply that holds one, the profiles in a Chrome trace,
/// or a file of speedscope or of the Firefox Profiler.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    let (mut text, mut head) = (lines::decoded(Limited::new(input, MAX_JSON)), Vec::new());
    text.by_ref().take(1024).read_to_end(&mut head)?;
    let is_arkts = head.trim_ascii_start().starts_with(ARKTS_START);
    let text = Cursor::new(head).chain(text);
    let Content { document, trace, parts } = if is_arkts {
        let text = read_whole(text)?;
        parse(&mut &text[..]).or_else(|cause| parse(&mut &with_escapes(&text)?[..]).or(Err(cause)))?
    } else {
        parse(&mut { text })?
    };
    if let Some(trace) = trace {
        return trace.into_profile(detail);
    }
    if document.nodes.is_empty() {
        let has = |key| parts.contains_key(key);
        if has("meta") && has("threads") {
            return firefox::read(&parts, detail);
        } else if has("profiles") && has("shared") {
            return speedscope::read(&parts, detail);
        }
        return Err(Error::Unknown("JSON, but "));
    }
    if document.nodes.iter().any(|node| node.self_size.is_some()) {
        return heap::convert(&document, detail);
    }
    let tid = document.tid.map_or(0, |tid| tid.0 as u32);
    convert("cpuprofile", &[Track { pid: 0, tid, name: "", process: "", document }], detail)
}

/// ArkTS writes a function's name as it is, even with a quote or a backslash in it.
fn with_escapes(text: &[u8]) -> Result<Vec<u8>, Error> {
    let name = Regex::new(r#"(?s-u)("functionName":)"(.*?)"(,"moduleName":)"#).map_err(Error::invalid)?;
    let escaped = |found: &Captures| {
        let name = serde_json::Value::from(String::from_utf8_lossy(&found[2])).to_string();
        [&found[1], name.as_bytes(), &found[3]].concat()
    };
    Ok(name.replace_all(text, escaped).into_owned())
}

#[derive(Default)]
struct Content {
    document: Document,
    trace: Option<Trace>,
    parts: Parts,
}

fn parse(text: &mut dyn Read) -> Result<Content, Error> {
    let mut json =
        serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, WellFormed::new(text)));
    // Only nodes nest, and they have a limit of their own.
    json.disable_recursion_limit();
    let mut content = Content::default();
    let result =
        Level { content: &mut content, wrappers: 0 }.deserialize(&mut json).and_then(|()| json.end());
    match result {
        Err(cause) if cause.is_io() => Err(Error::Io(cause.into())),
        Err(cause) if cause.is_eof() && content.trace.as_ref().is_some_and(Trace::may_end_here) => {
            Ok(content)
        }
        Err(cause) if cause.is_eof() => Err(Error::Invalid(format!("its JSON is cut short: {cause}"))),
        Err(cause) => Err(Error::Invalid(format!("its JSON is damaged, or is no profile: {cause}"))),
        Ok(()) => Ok(content),
    }
}

/// Reads the top of the file, or what a debugger's reply or Firefox's DevTools have under `result` and `profile`.
struct Level<'a> {
    content: &'a mut Content,
    wrappers: usize,
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, events: A) -> Result<(), A::Error> {
        self.content.trace.insert(Trace::bare()).visit_seq(events)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match &*key {
                "traceEvents" => map.next_value_seed(self.content.trace.get_or_insert_default())?,
                "result" | "profile" if self.wrappers < 2 && self.content.trace.is_none() => {
                    map.next_value_seed(Level { content: self.content, wrappers: self.wrappers + 1 })?
                }
                _ if self.content.trace.is_some() => _ = map.next_value::<serde::de::IgnoredAny>()?,
                _ if firefox::KEYS.contains(&&*key) || speedscope::KEYS.contains(&&*key) => {
                    self.content.parts.insert(key, map.next_value()?);
                }
                _ => self.content.document.take(&key, &mut map)?,
            }
        }
        Ok(())
    }
}
