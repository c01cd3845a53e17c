//! Takes a function of a bundle back to the file that it was written in.

use crate::RuntimeWarning;
use rustc_hash::FxHashMap;
use sourcemap::{DecodedMap, SourceMap};
use std::fs;
use std::path::Path;
use url::Url;

/// The largest script or map that is read.
const MAX_FILE: u64 = 256 << 20;
/// Past this many bytes of scripts and maps, those that have not been used since the last time are forgotten.
const MAX_KEPT: usize = 128 << 20;
/// How far before a function its name may begin, beside the name's own length, as in `name = async (`.
const NAME_GAP: u32 = 16;

/// A function as it was written.
#[derive(Debug, PartialEq, Eq)]
pub struct Original {
    /// Its name, if the map has one.
    pub name: Option<String>,
    /// The path of its file, or the bundler's URL for that.
    pub file: String,
    /// The line of its definition, from 1.
    pub line: u32,
    /// The column of its definition, from 1.
    pub column: u32,
}

struct Mapped {
    map: SourceMap,
    /// What the map's sources are relative to.
    base: Url,
    /// The script, in the UTF-16 units that columns count.
    lines: Vec<Vec<u16>>,
    /// About how much memory all that takes.
    bytes: usize,
}

/// The source maps of this machine's scripts, each read when it is first needed.
#[derive(Default)]
pub struct SourceMaps {
    scripts: FxHashMap<String, Option<Mapped>>,
    /// The generation before `scripts`.
    older: FxHashMap<String, Option<Mapped>>,
    kept: usize,
    /// The maps that could not be read.
    pub warnings: Vec<RuntimeWarning>,
}

impl SourceMaps {
    /// Looks up the function that V8 calls `name` and places at `line` and `column`, which count from 1.
    pub fn original(&mut self, script: &str, name: &str, line: u32, column: u32) -> Option<Original> {
        let (line, column) = (line.checked_sub(1)?, column.checked_sub(1)?);
        if !self.scripts.contains_key(script) {
            if self.kept > MAX_KEPT {
                (self.older, self.kept) = (std::mem::take(&mut self.scripts), 0);
            }
            let mapped = self.older.remove(script).map_or_else(|| Self::load(Path::new(script)), Ok);
            let mapped = mapped.unwrap_or_else(|cause| {
                self.warnings.push(RuntimeWarning::UnreadableSourceMap {
                    script: script.into(),
                    cause: cause.to_string(),
                });
                None
            });
            self.kept += mapped.as_ref().map_or(0, |mapped| mapped.bytes);
            self.scripts.insert(script.into(), mapped);
        }
        let Mapped { map, base, lines, .. } = self.scripts[script].as_ref()?;
        let token_at = |column| map.lookup_token(line, column).filter(|token| token.get_dst_line() == line);
        let token = token_at(column)?;
        let source = token.get_source()?;
        let path = base.join(source).ok().and_then(|url| url.to_file_path().ok());

        // V8 places a method at its parenthesis and an arrow function at its start. The name stands before.
        let (text, own) = (lines.get(line as usize)?, name.rsplit(['.', ' ']).next().unwrap_or(name));
        let own: Vec<_> = own.encode_utf16().collect();
        let is_name_at = |&start: &u32| {
            let after = text.get(start as usize..).and_then(|rest| rest.strip_prefix(&own[..]));
            let is_in_word = |&unit: &u16| {
                char::from_u32(unit.into()).is_some_and(|it| it.is_alphanumeric() || "_$".contains(it))
            };
            after.is_some_and(|after| !after.first().is_some_and(is_in_word))
        };
        let starts =
            (column.saturating_sub(own.len() as u32 + NAME_GAP)..column).rev().filter(|_| !own.is_empty());
        // A class's constructor is placed at `class`, before the name.
        let in_class =
            String::from_utf16_lossy(text.get(column as usize..)?.get(..6).unwrap_or_default()) == "class ";
        let mut starts = in_class.then_some(column + 6).into_iter().chain(starts).filter(is_name_at);
        let named = starts.find_map(|start| token_at(start).filter(|token| token.get_dst_col() == start));
        Some(Original {
            name: named.and_then(|token| token.get_name()).map(Into::into),
            file: path.map_or(source.into(), |path| path.to_string_lossy().into()),
            line: token.get_src_line().saturating_add(1),
            column: token.get_src_col().saturating_add(1),
        })
    }

    /// Many packages name maps that they do not ship, so a missing file is no error.
    fn load(script: &Path) -> Result<Option<Mapped>, Box<dyn std::error::Error>> {
        let (Ok(own_url), Some(bytes)) = (Url::from_file_path(script), read(script).ok().flatten()) else {
            return Ok(None);
        };
        let text = String::from_utf8_lossy(&bytes);
        let reference = |line: &str| Some(line.trim().strip_prefix("//# sourceMappingURL=")?.to_owned());
        let Some(reference) = text.lines().rev().find_map(reference) else { return Ok(None) };
        let mut size = 2 * bytes.len();
        let (decoded, base) =
            match reference.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
                // The library knows one spelling of the media type.
                Some((_, data)) => {
                    (sourcemap::decode_data_url(&format!("data:application/json;base64,{data}"))?, own_url)
                }
                None => {
                    let url = own_url.join(&reference)?;
                    let Some(map) = url.to_file_path().map_or(Ok(None), |path| read(&path))? else {
                        return Ok(None);
                    };
                    size += map.len();
                    (sourcemap::decode_slice(map.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&map))?, url)
                }
            };
        let map = match decoded {
            DecodedMap::Regular(map) => map,
            DecodedMap::Index(index) => index.flatten()?,
            DecodedMap::Hermes(map) => (*map).clone(),
        };
        let code = text
            .trim_start_matches('\u{feff}')
            .lines()
            .take_while(|line| !line.starts_with("//# sourceMappingURL=data:"));
        Ok(Some(Mapped {
            map,
            base,
            bytes: size,
            lines: code.map(|line| line.encode_utf16().collect()).collect(),
        }))
    }
}

pub(super) fn read(path: &Path) -> std::io::Result<Option<Vec<u8>>> {
    match path.metadata().ok().filter(fs::Metadata::is_file) {
        Some(file) if file.len() > MAX_FILE => Err(std::io::Error::other("it is over the limit of 256 MB")),
        file => file.map(|_| fs::read(path)).transpose(),
    }
}
