//! The archive of `calor hotspot --package`, which `docs/hotspots.md` specifies. It is read in memory and never
//! unpacked, so the names in it are only keys.

use crate::{Body, SourceText, SourcesAndCode};
use calor_profile::Profile;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Write};

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const PROFILE: &str = "profile.calor";
const DATABASE: &str = "profile.db";
/// For all but the database. The profile of an hour of a busy compiler has 400 MB.
const MAX_BYTES: u64 = 2 << 30;
const MAX_ENTRIES: usize = 100_000;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// By the entry that has the code.
    bodies: BTreeMap<String, Body>,
    /// By the entry that has the text.
    sources: BTreeMap<String, SourceEntry>,
}

#[derive(Serialize, Deserialize)]
struct SourceEntry {
    path: String,
    is_newer: bool,
    /// The lines that were kept. The entry has the others empty.
    lines: Vec<u32>,
}

/// `database` is the profile as SQLite.
pub fn write(
    out: impl Write,
    profile: &Profile,
    database: &[u8],
    material: &SourcesAndCode,
) -> io::Result<()> {
    let mut manifest = Manifest { version: VERSION, bodies: BTreeMap::new(), sources: BTreeMap::new() };
    let mut entries = Vec::new();
    for (number, body) in material.bodies.iter().enumerate() {
        let name = format!("code/{number:04}.bin");
        manifest.bodies.insert(name.clone(), body.clone());
        entries.push((name, body.code.clone()));
    }
    for (number, (path, source)) in material.sources.iter().enumerate() {
        let plain = |letter: &char| letter.is_ascii_alphanumeric() || "._-+".contains(*letter);
        let name = format!(
            "sources/{number:04}-{}",
            path.rsplit('/').next().unwrap_or_default().chars().filter(plain).take(80).collect::<String>()
        );
        let last = source.lines.keys().next_back().copied().unwrap_or(0);
        let text: String =
            (1..=last).flat_map(|line| [source.lines.get(&line).map_or("", String::as_str), "\n"]).collect();
        manifest.sources.insert(
            name.clone(),
            SourceEntry {
                path: path.clone(),
                is_newer: source.is_newer,
                lines: source.lines.keys().copied().collect(),
            },
        );
        entries.push((name, text.into()));
    }
    let stored = calor_store::write(Vec::new(), profile)?;

    let mut archive = tar::Builder::new(out);
    let manifest = serde_json::to_vec(&manifest)?;
    let first = [(MANIFEST, &manifest[..]), (PROFILE, &stored), (DATABASE, database)];
    for (name, bytes) in first.into_iter().chain(entries.iter().map(|(name, bytes)| (&**name, &bytes[..]))) {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(profile.run.started_at);
        archive.append_data(&mut header, name, bytes)?;
    }
    archive.finish()
}

fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is a tar archive, but {cause}"))
}

/// The bytes of the `.calor` file, and the material.
pub fn read(input: impl Read) -> io::Result<(Vec<u8>, SourcesAndCode)> {
    let (mut files, mut room) = (HashMap::new(), MAX_BYTES);
    for (count, entry) in tar::Archive::new(input).entries()?.enumerate() {
        let mut entry = entry.map_err(|cause| invalid(format!("is damaged or cut short: {cause}")))?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        if count >= MAX_ENTRIES || name != DATABASE && entry.size() > room {
            return Err(invalid("is over the limit of 2 GB or 100,000 entries"));
        } else if name != DATABASE && entry.header().entry_type().is_file() {
            let mut bytes = Vec::new();
            room -= entry.read_to_end(&mut bytes)? as u64;
            if bytes.len() as u64 != entry.size() {
                return Err(invalid("is cut short"));
            }
            files.insert(name, bytes);
        }
    }
    let mut take = |name: &str| {
        files.remove(name).ok_or_else(|| invalid(format!("no whole Calor package: it has no {name}")))
    };
    let manifest = take(MANIFEST)?;
    let damaged = |cause| invalid(format!("its {MANIFEST} is not a Calor package's: {cause}"));
    let Versioned { version } = serde_json::from_slice(&manifest).map_err(damaged)?;
    if version != VERSION {
        return Err(io::Error::other(format!(
            "package version {version} is not known to this Calor, which reads up to {VERSION}; upgrade Calor"
        )));
    }
    let manifest: Manifest = serde_json::from_slice(&manifest).map_err(damaged)?;
    let mut material = SourcesAndCode::default();
    for (name, body) in manifest.bodies {
        material.bodies.push(Body { code: take(&name)?, ..body });
    }
    for (name, entry) in manifest.sources {
        let (bytes, mut kept) = (take(&name)?, entry.lines.into_iter().peekable());
        let text = String::from_utf8_lossy(&bytes);
        let lines = (1..)
            .zip(text.lines())
            .filter_map(|(number, line)| Some((kept.next_if_eq(&number)?, line.into())));
        material.sources.insert(entry.path, SourceText { lines: lines.collect(), is_newer: entry.is_newer });
    }
    Ok((take(PROFILE)?, material))
}
