//! V8's .heapprofile: a tree of calls, each with an estimate of the bytes that it allocated.

use super::document::Document;
use super::tree::Tree;
use crate::builder::{Builder, sample};
use crate::weights::whole;
use crate::{Detail, Error};
use calor_profile::{Profile, Sample, Unit};
use rustc_hash::FxHashMap;

/// The bytes come from the tree, as they do in DevTools. The list of samples only says how many stand behind
/// each node: it also has those that V8 took while it wrote the file, which belong to no node.
pub(crate) fn convert(document: &Document, detail: Detail) -> Result<Profile, Error> {
    let mut builder = Builder::new("heapprofile", detail);
    let (event, thread) = (builder.event("heap", Unit::Bytes)?, builder.thread(0, 0, "", ""));
    let mut counts = FxHashMap::<i64, u32>::default();
    for node in &document.samples {
        *counts.entry(node.0).or_default() += 1;
    }
    let mut tree = Tree::new(document);
    for (position, node) in document.nodes.iter().enumerate() {
        let bytes = whole(node.self_size.map_or(0.0, |size| size.0))?;
        if bytes > 0 {
            let (stack, end) = tree.stack(Some(position), &mut builder)?;
            let count = node.id.and_then(|id| counts.get(&id)).copied().unwrap_or(1);
            builder.add(Sample { count, end, ..sample(event, thread, stack, bytes) })?;
        }
    }
    Ok(builder.finish())
}
