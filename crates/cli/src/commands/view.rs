//! `calor view`

use super::diff::Compared;
use super::sources::Sources;
use crate::files::Input;
use crate::files::page::read_for_page;
use crate::text::say;
use anyhow::{Context, Result};
use calor_formats::Detail;
use calor_viewer::{CodeFinder, Page, Server, Side};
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

pub fn run(args: &Args) -> Result<()> {
    let port = args.port.unwrap_or(0);
    let server = Server::bind(port).with_context(|| format!("cannot listen on port {port} of 127.0.0.1"))?;
    let serve = |page: &Page, mut code: CodeFinder| {
        // Only the user sees this page, so it may show the scripts under the folder that they are working in.
        if let Ok(here) = std::env::current_dir()
            && here.parent().is_some()
        {
            code.finder.remaps.push((here.clone(), here));
        }
        let url = server.url();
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
        let code = args.sources.code(&args.input, std::mem::take(&mut compared.material))?;
        return compared.with_page(|page| serve(page, code));
    }
    let (profile, material) = read_for_page(&args.input)?;
    serve(&Page::of(Side::packed(&profile)), args.sources.code_of(&args.input, profile.run(), material)?)
}
