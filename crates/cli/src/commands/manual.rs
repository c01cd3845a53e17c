//! `calor manual` and `calor completions`, from the same definition as the help.

use crate::files::cannot_write;
use anyhow::{Context, Result};
use clap::Command;
use std::io::{self, Write};
use std::path::PathBuf;

/// Write a man page for each command
#[derive(clap::Args)]
pub struct ManualArgs {
    /// Where to put them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

/// Print the completions for a shell
#[derive(clap::Args)]
pub struct CompletionArgs {
    shell: clap_complete::Shell,
}

pub fn write_pages(args: &ManualArgs, definition: Command) -> Result<()> {
    std::fs::create_dir_all(&args.folder)
        .and_then(|()| clap_mangen::generate_to(with_all_help(definition), &args.folder))
        .with_context(|| cannot_write(&args.folder))
}

/// The generator gives no text for a flag that `-h` leaves out.
fn with_all_help(command: Command) -> Command {
    command.mut_args(|argument| argument.hide_short_help(false)).mut_subcommands(with_all_help)
}

pub fn print_completions(args: &CompletionArgs, mut definition: Command) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "calor", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
