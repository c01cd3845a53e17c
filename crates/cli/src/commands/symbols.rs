//! `calor symbols`

use crate::commands::remote;
use crate::files::{self, BINARY_CACHE};
use anyhow::{Context, Result, ensure};
use calor_binary::{BinaryCache, FetchFile, Locator};
use calor_formats::Detail;
use calor_profile::{Module, ModuleKind, printable};
use std::collections::HashSet;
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
    #[arg(short, long, aliases = ["local_lib_dir", "lib"], value_name = "DIR", num_args = 1.., value_parser = super::sources::folder)]
    local: Vec<PathBuf>,
    #[command(flatten)]
    remote: remote::Args,
}

pub fn run(args: &Args) -> Result<()> {
    args.remote.check_for_copying("symbols, which only copies files")?;
    let input = args.input.as_deref().or(args.file.as_deref()).unwrap_or(files::default_input());
    ensure!(input != "-", "symbols works on a file, not on standard input");
    files::open(input)?;
    let connect = |address| {
        let link = args.remote.connect(address, None)?;
        link.shell("true").with_context(|| address.to_string()).map(|_| link)
    };
    let link = args.remote.address.as_ref().map(connect).transpose()?;
    let fetch =
        link.map(|link| move |path: &str, to: &Path| link.fetch(path, to).map_err(|cause| cause.to_string()));
    let remote = fetch.as_ref().map(|fetch| fetch as FetchFile<'_>);
    let cache = BinaryCache { folder: Path::new(BINARY_CACHE), local: Locator::new(&args.local)?, remote };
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
            let entry = cache.fill(module)?;
            found += usize::from(entry.is_found());
            print(&format!("{}: {}", printable(&module.path), printable(&entry.to_string())))?;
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
