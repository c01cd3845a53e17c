//! `calor symbols`

use crate::files::{self, BINARY_CACHE, cannot_write};
use crate::flags::Flags;
use crate::remote;
use anyhow::{Context, Result, anyhow, ensure};
use calor_binary::{Elf, Locator, build_id_spellings};
use calor_formats::Detail;
use calor_profile::{Module, ModuleKind, printable};
use calor_remote::Link;
use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Gather a profile's binaries in binary_cache, where reports look by themselves
///
/// Files are matched by build id. Those under -l come first, and then those of the machine that was recorded:
/// the one at --remote, or else this one.
#[derive(clap::Args)]
#[command(mut_arg("remote", |arg| arg.help("The machine that was recorded: ssh://[USER@]HOST[:PORT], or hdc[://KEY]")))]
#[command(mut_arg("upload", |arg| arg.hide(true)), mut_arg("patience", |arg| arg.hide(true)))]
pub struct Args {
    /// The profile [default: profile.calor, else perf.data]
    #[arg(short, long, alias = "perf_data", value_name = "FILE")]
    input: Option<PathBuf>,
    /// The same as -i
    #[arg(value_name = "FILE", conflicts_with = "input")]
    file: Option<PathBuf>,
    /// Folders with unstripped builds or debug files, at any depth and under any name
    #[arg(short, long, aliases = ["local_lib_dir", "lib"], value_name = "DIR", num_args = 1.., value_parser = super::annotate::folder)]
    local: Vec<PathBuf>,
    #[command(flatten)]
    remote: remote::Args,
}

pub fn run(args: &Args, flags: &Flags) -> Result<()> {
    flags.refuse(&["upload", "patience"], "symbols, which only copies files")?;
    args.remote.check(flags)?;
    let input = args.input.as_deref().or(args.file.as_deref()).unwrap_or(files::default_input());
    ensure!(input != "-", "symbols works on a file, not on standard input");
    files::open(input)?;
    let connect = |address| {
        let link = args.remote.connect(address, None)?;
        link.shell("true").with_context(|| address.to_string()).map(|_| link)
    };
    let link = args.remote.address.as_ref().map(connect).transpose()?;
    let cache = Cache { local: Locator::new(&args.local)?, link: link.as_deref() };
    let (mut seen, mut found) = (HashSet::new(), 0);
    // In a file that is unwound as it is read, each binary can lead to more.
    loop {
        let profile = files::read_with(input, &files::locator(&[])?, Detail::Totals)?;
        let is_file = |module: &&Module| {
            matches!(module.kind, ModuleKind::Program | ModuleKind::Library) && module.path.starts_with('/')
        };
        let new = profile
            .modules
            .values()
            .filter(is_file)
            .filter(|it| seen.insert((it.path.clone(), it.build_id.clone())));
        let found_before = found;
        for module in new {
            let outcome = cache.fill(module)?;
            found += usize::from(outcome.is_ok());
            let text = outcome.unwrap_or_else(|why| format!("missing: {why}"));
            print(&format!("{}: {}", printable(&module.path), printable(&text)))?;
        }
        if found == found_before {
            break;
        }
    }
    ensure!(!seen.is_empty(), "{} names no binaries", input.display());
    print(&format!("{found} of {} are in {BINARY_CACHE}", seen.len()))
}

/// The cache is the result, and must be filled even if no one reads on.
fn print(line: &str) -> Result<()> {
    files::unless_pipe_closed(writeln!(io::stdout(), "{line}").context("cannot write to standard output"))
}

struct Cache<'a> {
    local: Locator,
    link: Option<&'a dyn Link>,
}

/// The cache mirrors the recorded paths. No path leads out of it, on any system.
fn place_of(recorded: &str) -> PathBuf {
    let parts = recorded.split(['/', '\\']).filter(|part| !part.trim_matches('.').is_empty());
    [BINARY_CACHE.into()].into_iter().chain(parts.map(|part| part.replace(':', "_"))).collect()
}

fn worth(elf: &Elf) -> (bool, bool) {
    (elf.has_section(".debug_info"), elf.has_section(".symtab"))
}

/// Puts what `write` makes at `place`, unless it gives a reason not to.
fn store(
    place: &Path,
    write: impl FnOnce(&Path) -> Result<Result<(), String>>,
) -> Result<Result<(), String>> {
    let draft = fs::create_dir_all(BINARY_CACHE).and_then(|()| tempfile::tempdir_in(BINARY_CACHE));
    let draft = draft.with_context(|| cannot_write(place))?;
    let path = draft.path().join("draft");
    let outcome = write(&path)?;
    if outcome.is_ok() {
        let moved = fs::create_dir_all(files::folder_of(place)).and_then(|()| fs::rename(path, place));
        moved.with_context(|| cannot_write(place))?;
    }
    Ok(outcome)
}

fn copy(from: &Path, place: &Path) -> Result<()> {
    let write = |draft: &Path| fs::copy(from, draft).map(|_| Ok(())).with_context(|| cannot_write(place));
    store(place, write)?.map_err(|why| anyhow!(why))
}

impl Cache<'_> {
    /// Says where the module's files came from, or why there are none.
    fn fill(&self, module: &Module) -> Result<Result<String, String>> {
        let Some(id) = hex::decode(&module.build_id).ok().filter(|id| !id.is_empty()) else {
            return Ok(Err("the profile has no build id to know it by".into()));
        };
        let open = |path: &Path| {
            Elf::open(path).ok().filter(|elf| build_id_spellings(&id).any(|id| id == elf.build_id()))
        };
        let place = place_of(&module.path);
        let mut local: Vec<_> =
            self.local.indexed(&id).filter_map(|path| Some((path, open(path)?))).collect();
        local.sort_by_key(|(_, elf)| std::cmp::Reverse(worth(elf)));

        let cached = open(&place).map(|elf| worth(&elf));
        let whole = local.iter().find(|(_, elf)| elf.has_section(".text") && Some(worth(elf)) > cached);
        let mut outcome = match (whole, self.link) {
            (Some((path, _)), _) => copy(path, &place).map(|()| Ok(format!("from {}", path.display())))?,
            _ if cached.is_some() => Ok("was there already".into()),
            (_, Some(link)) => {
                let fetch = |draft: &Path| {
                    let fetched = link.fetch(&module.path, draft).map_err(|cause| cause.to_string());
                    Ok(fetched
                        .and_then(|()| open(draft).map(drop).ok_or("the file there is another build".into())))
                };
                store(&place, fetch)?.map(|()| "from the other machine".into())
            }
            _ if open(Path::new(&module.path)).is_some() => {
                copy(Path::new(&module.path), &place).map(|()| Ok("from this machine".into()))?
            }
            _ => Err("no file under -l or at that path has its build id".into()),
        };
        let best = open(&place).map(|elf| worth(&elf));
        if let Some((path, _)) = local.first().filter(|(_, elf)| Some(worth(elf)) > best) {
            copy(path, &place.with_added_extension("debug"))?;
            let code = outcome.unwrap_or("no code".into());
            outcome = Ok(format!("{code}; debug file from {}", path.display()));
        }
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_recorded_path_stays_inside_the_cache() {
        assert_eq!(
            super::place_of("/../../C:\\..\\lib/./x.so"),
            std::path::Path::new("binary_cache/C_/lib/x.so")
        );
    }
}
