//! The JSON of one profile, in any of its forms, with its tree laid flat.

use super::{GAP_KEY, TAG_KEY, tags};
use crate::error::check_limit;
use crate::json_values::{List, Number, Text};
use crate::limits::MAX_NAMES;
use calor_profile::{Category, MAX_STACK_DEPTH};
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use std::fmt;

/// A nested node is read with at least this much stack left, and gets that much more if there is less.
const MIN_FREE_STACK: usize = 64 << 10;
const STACK_GROWTH: usize = 1 << 20;

/// Times are microseconds, but for the start and the end of a nested profile, which are seconds.
#[derive(Default)]
pub(crate) struct Document {
    pub nodes: Vec<Node>,
    /// Whether it has the old form, with the root in `head`.
    pub is_nested: bool,
    /// Whether it came in chunks, of which a trace may have lost some.
    pub may_lack_nodes: bool,
    pub start: Option<Number>,
    pub end: Option<Number>,
    pub samples: Vec<NodeId>,
    pub deltas: Vec<Number>,
    pub timestamps: Vec<Number>,
    /// The thread, in ArkTS.
    pub tid: Option<Number>,
    /// The time under each tag, in ArkTS.
    pub totals: Vec<(Category, Number)>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub id: Option<i64>,
    pub call: Call,
    pub hits: Option<Number>,
    /// The bytes that it allocated, in a .heapprofile.
    pub self_size: Option<Number>,
    /// How many of its own samples were at each line.
    pub lines: Vec<LineTicks>,
    pub parent: Option<i64>,
    pub children: Vec<i64>,
    /// The position of the node that it is nested in.
    pub outer: Option<usize>,
    pub is_gap: bool,
    /// The tag, or that there is none, if Calor wrote the node.
    pub own_tag: Option<Option<Category>>,
}

/// An entry of `positionTicks`. Its line counts from 1.
#[derive(serde::Deserialize)]
pub(crate) struct LineTicks {
    pub line: Number,
    pub ticks: Number,
}

/// A function. Its line and column count from 1, and are 0 if unknown.
#[derive(Default, PartialEq)]
pub(crate) struct Call {
    pub name: String,
    pub url: String,
    pub line: u32,
    pub column: u32,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: Option<Text>,
    url: Option<Text>,
    line_number: Option<Number>,
    column_number: Option<Number>,
    /// Only ArkTS has it.
    module_name: Option<IgnoredAny>,
}

impl From<CallFrame> for Call {
    fn from(frame: CallFrame) -> Self {
        // V8 counts from 0, and ArkTS from 1.
        let base = if frame.module_name.is_some() { 0.0 } else { 1.0 };
        let place = |number: Option<Number>| number.map_or(0, |number| (number.0 + base) as u32);
        let [name, url] = [frame.function_name, frame.url].map(|text| text.unwrap_or_default().0);
        Self { name, url, line: place(frame.line_number), column: place(frame.column_number) }
    }
}

impl Document {
    /// Reads the value of one key of a profile's object.
    pub fn take<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        let list = |map: &mut A| {
            map.next_value::<Option<List<Number>>>().map(|list| list.map_or(Vec::new(), |it| it.0))
        };
        let top = Nodes { all: &mut self.nodes, outer: None, depth: 0 };
        match key {
            "nodes" | "head" => {
                self.is_nested = key == "head";
                map.next_value_seed(top)?;
            }
            "startTime" => self.start = map.next_value()?,
            "endTime" => self.end = map.next_value()?,
            "samples" => self.samples = map.next_value::<Option<List<NodeId>>>()?.unwrap_or_default().0,
            "timeDeltas" => self.deltas = list(map)?,
            "timestamps" => self.timestamps = list(map)?,
            "tid" => self.tid = map.next_value()?,
            _ => match tags::TOTALS.iter().find(|&&(known, _)| known == key) {
                Some(&(_, tag)) => {
                    self.totals.extend(map.next_value::<Option<Number>>()?.map(|time| (tag, time)))
                }
                None => _ = map.next_value::<IgnoredAny>()?,
            },
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Keys;
        impl<'de> Visitor<'de> for Keys {
            type Value = Document;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a CPU profile")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
                let mut document = Document::default();
                while let Some(key) = map.next_key::<String>()? {
                    document.take(&key, &mut map)?;
                }
                Ok(document)
            }
        }
        input.deserialize_map(Keys)
    }
}

/// The node of a sample. A .cpuprofile gives its id, and a .heapprofile an object that holds the id.
pub(crate) struct NodeId(pub i64);

impl<'de> Deserialize<'de> for NodeId {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Allocation {
            node_id: Number,
        }
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = i64;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("the id of a node")
            }
            fn visit_i64<E>(self, id: i64) -> Result<i64, E> {
                Ok(id)
            }
            fn visit_u64<E>(self, id: u64) -> Result<i64, E> {
                Ok(id as i64)
            }
            fn visit_f64<E>(self, id: f64) -> Result<i64, E> {
                Ok(Number(id).id())
            }
            fn visit_str<E: Error>(self, id: &str) -> Result<i64, E> {
                Number::deserialize(StrDeserializer::new(id)).map(Number::id)
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<i64, A::Error> {
                Ok(Allocation::deserialize(MapAccessDeserializer::new(map))?.node_id.id())
            }
        }
        input.deserialize_any(Either).map(Self)
    }
}

/// Reads a node, the id of one, or an array of either.
struct Nodes<'a> {
    all: &'a mut Vec<Node>,
    outer: Option<usize>,
    /// How many nodes and arrays lie around it. Each caller adds one of both.
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Nodes<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        check_limit(self.depth, 2 * MAX_STACK_DEPTH, "levels of nesting").map_err(Error::custom)?;
        stacker::maybe_grow(MIN_FREE_STACK, STACK_GROWTH, || input.deserialize_any(self))
    }
}

impl<'de> Visitor<'de> for Nodes<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the nodes of a CPU profile")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E: Error>(self, id: i64) -> Result<(), E> {
        let children = &mut self.all[self.outer.ok_or(E::custom("expected a node, not a number"))?].children;
        children.push(id);
        check_limit(children.len(), MAX_NAMES, "nodes").map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, id: u64) -> Result<(), E> {
        self.visit_i64(id as i64)
    }

    fn visit_f64<E: Error>(self, id: f64) -> Result<(), E> {
        self.visit_i64(Number(id).id())
    }

    fn visit_str<E: Error>(self, id: &str) -> Result<(), E> {
        self.visit_i64(Number::deserialize(StrDeserializer::new(id))?.id())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items
            .next_element_seed(Nodes { all: self.all, outer: self.outer, depth: self.depth + 1 })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let index = self.all.len();
        check_limit(index + 1, MAX_NAMES, "nodes").map_err(Error::custom)?;
        self.all.push(Node { outer: self.outer, ..Node::default() });
        while let Some(key) = map.next_key::<String>()? {
            if key == "children" {
                map.next_value_seed(Nodes { all: self.all, outer: Some(index), depth: self.depth + 1 })?;
            } else {
                self.all[index].take(&key, &mut map)?;
            }
        }
        Ok(())
    }
}

impl Node {
    /// The name of its function, and its tag.
    pub fn function(&self) -> (&str, Option<Category>) {
        let (name, tag) = tags::split(&self.call.name, !self.call.url.is_empty());
        self.own_tag.map_or((name, Some(tag)), |own| (tags::unjoin(&self.call.name, own), own))
    }

    fn take<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        let number = |map: &mut A| map.next_value::<Option<Number>>();
        let text = |map: &mut A| map.next_value::<Option<Text>>().map(|text| text.unwrap_or_default().0);
        match key {
            "id" => self.id = number(map)?.map(Number::id),
            "parent" => self.parent = number(map)?.map(Number::id),
            "hitCount" => self.hits = number(map)?,
            "positionTicks" => {
                self.lines = map.next_value::<Option<List<LineTicks>>>()?.map_or(Vec::new(), |it| it.0)
            }
            "selfSize" => self.self_size = number(map)?,
            "callFrame" => self.call = map.next_value::<CallFrame>()?.into(),
            // In the old form these sit on the node, and count from 1.
            "functionName" => self.call.name = text(map)?,
            "url" => self.call.url = text(map)?,
            "lineNumber" => self.call.line = number(map)?.map_or(0, |line| line.0 as u32),
            "columnNumber" => self.call.column = number(map)?.map_or(0, |column| column.0 as u32),
            TAG_KEY => self.own_tag = Some(Category::from_label(&text(map)?)),
            GAP_KEY => self.is_gap = map.next_value()?,
            _ => _ = map.next_value::<IgnoredAny>()?,
        }
        Ok(())
    }
}
