//! The profiles that a debugger gives, one for each thread.

use super::convert::{Track, convert};
use super::document::Document;
use crate::{Detail, Error};
use calor_profile::Profile;
use calor_runtime::jit::{SourceMaps, script_path};
use serde::Deserialize;
use serde_json::Value;

/// Makes one profile of the values of several .cpuprofiles, each with its thread's name. A thread whose id is
/// not known gets its position. With `source_maps`, the scripts are this machine's.
pub fn from_threads(
    threads: Vec<(String, Value)>,
    mut source_maps: Option<&mut SourceMaps>,
) -> Result<Profile, Error> {
    let (names, values): (Vec<_>, Vec<_>) = threads.into_iter().unzip();
    let mut tracks = Vec::new();
    for ((name, value), position) in names.iter().zip(values).zip(0..) {
        let mut document = Document::deserialize(value).map_err(Error::invalid)?;
        for call in document.nodes.iter_mut().map(|node| &mut node.call) {
            let Some(maps) = source_maps.as_deref_mut() else { break };
            call.url = script_path(&call.url).into();
            if let Some(original) = maps.original(&call.url, &call.name, call.line, call.column) {
                call.name = original.name.unwrap_or(std::mem::take(&mut call.name));
                (call.url, call.line, call.column) = (original.file, original.line, original.column);
            }
        }
        let tid = document.tid.map_or(position, |tid| tid.0 as u32);
        tracks.push(Track { pid: 0, tid, name, process: "", document });
    }
    let mut profile = convert("inspector", &tracks, Detail::Samples)?;
    if let Some(maps) = source_maps {
        for note in maps.warnings.drain(..) {
            profile.account.note(note);
        }
    }
    Ok(profile)
}
