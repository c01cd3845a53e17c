//! `calor view`, and what it shares with the commands that write a page.

use super::annotate::{folder, remap};
use super::diff::Compared;
use crate::files::Input;
use crate::text::say;
use anyhow::{Context, Result, ensure};
use calor_annotate::{Material, SourceFinder};
use calor_formats::Detail;
use calor_viewer::{Code, Page, Server, Side};
use std::io::{self, Write};
use std::path::PathBuf;

/// Explore a profile in the browser
///
/// Prints the address of the page, opens it, and serves it to this machine until Ctrl-C. The source and the
/// instructions of any function are found when the page asks for them.
#[derive(clap::Args)]
pub struct Args {
    /// Compare with this later profile, or folder of runs, as `calor diff` does
    #[arg(long, value_name = "FILE")]
    diff: Option<PathBuf>,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    input: Input,
}

#[derive(clap::Args, Default)]
pub struct Sources {
    /// Look for moved sources and for scripts under these folders, by ever shorter ends of their paths
    #[arg(long, value_name = "DIR", value_delimiter = ',', value_parser = folder)]
    src_dir: Vec<PathBuf>,
    /// Look for sources that were under OLD under NEW
    #[arg(long, value_name = "OLD=NEW", value_parser = remap)]
    path_map: Vec<(PathBuf, PathBuf)>,
}

/// The flags of a command that has `--html`.
#[derive(clap::Args, Default)]
pub struct Embedding {
    /// Keep source lines and machine code out of the page
    #[arg(long, conflicts_with_all = ["src_dir", "path_map"])]
    no_source: bool,
    #[command(flatten)]
    sources: Sources,
}

impl Sources {
    fn code(&self, input: &Input, material: Material) -> Result<Code> {
        let finder = SourceFinder { folders: self.src_dir.clone(), remaps: self.path_map.clone() };
        Ok(Code { locator: crate::files::locator(&input.symbol_dir)?, finder, material })
    }
}

impl Embedding {
    /// clap waives a requirement for `--html` as soon as another form is given.
    pub fn check(&self, is_page: bool) -> Result<()> {
        let is_given =
            self.no_source || !self.sources.src_dir.is_empty() || !self.sources.path_map.is_empty();
        ensure!(
            is_page || !is_given,
            "--no-source, --src-dir and --path-map are about the page, and need --html"
        );
        Ok(())
    }

    pub fn code(&self, input: &Input, material: Material) -> Result<Option<Code>> {
        (!self.no_source).then(|| self.sources.code(input, material)).transpose()
    }
}

pub fn run(args: &Args) -> Result<()> {
    let port = args.port.unwrap_or(0);
    let server = Server::bind(port).with_context(|| format!("cannot listen on port {port} of 127.0.0.1"))?;
    let serve = |page: &Page, material| {
        let (code, url) = (args.sources.code(&args.input, material)?, server.url());
        writeln!(io::stdout(), "{url}")?;
        say("serving the page at that address; Ctrl-C stops");
        if !args.no_open {
            // Some launchers return only when the browser ends.
            std::thread::spawn(move || {
                open::that(url)
                    .unwrap_or_else(|_| say("no browser could be started; open the address in one"))
            });
        }
        server.serve(page, &code).context("cannot serve the page")
    };
    if let Some(after) = &args.diff {
        let mut compared = Compared::read(&args.input, [&args.input.paths(), &[after]], Detail::Samples)?;
        let material = std::mem::take(&mut compared.material);
        return compared.with_page(|page| serve(page, material));
    }
    let loaded = args.input.read(Detail::Samples)?;
    loaded.warn();
    serve(&Page::of(Side::new(&loaded.profile)), loaded.material)
}
