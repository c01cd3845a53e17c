//! `calor record --heap`

use super::Args;
use super::local::write_details;
use crate::background::Console;
use crate::commands::recorded;
use crate::files::{self, cannot_write};
use crate::flags::Flags;
use crate::library::{self, LIBRARY};
use anyhow::{Context, Result, bail, ensure};
use calor_analysis::Digest;
use calor_binary::Locator;
use calor_record::{Ending, Output, is_perf_data};
use calor_sdk::preload::{Recording, VARIABLE};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The other flags are about perf events, or about attaching.
const FLAGS: [&str; 10] = [
    "heap",
    "heap_interval",
    "output",
    "html",
    "report",
    "duration",
    "verbose",
    "quiet",
    "symbol_dir",
    "command",
];

/// `LD_PRELOAD` with the library added. The loader splits it at spaces and colons, so a path with those
/// gets a link in `scratch`.
fn preload(library: PathBuf, scratch: &Path) -> Result<OsString> {
    let is_plain = |path: &Path| !path.to_string_lossy().contains([' ', ':', '$']);
    let mut list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    (!list.is_empty()).then(|| list.push(":"));
    if is_plain(&library) {
        list.push(library);
    } else {
        ensure!(
            is_plain(scratch),
            "the loader takes no path with a space, a colon or a $; set TMPDIR to one without"
        );
        std::os::unix::fs::symlink(library, scratch.join(LIBRARY))?;
        list.push(scratch.join(LIBRARY));
    }
    Ok(list)
}

/// Returns the command's status.
pub(super) fn record(args: &Args, flags: &Flags) -> Result<u8> {
    let (path, command, mut console) = (args.output(), &args.target.command, Console::default());
    if let Some(flag) = flags.other_than(&FLAGS) {
        bail!("{flag} cannot go with --heap, which records the allocations of a command that it starts");
    }
    ensure!(!command.is_empty(), "--heap needs a command, as in `calor record --heap -- ./program`");
    ensure!(path != "-", "standard output belongs to the command; give -o a file name");
    ensure!(
        !is_perf_data(path),
        "--heap writes a .calor file, which `calor export` turns into other formats"
    );
    let (library, locator) = (library::find()?, Locator::new(&args.symbol_dir)?);
    let (output, page) = (Output::reserve(path)?, args.html.as_deref().map(Output::reserve).transpose()?);
    ensure!(
        !args.html.as_deref().is_some_and(|page| files::is_same_file(page, path)),
        "-o and --html name the same file"
    );
    ensure!(!args.report || path.is_file(), "for --report, -o must be a regular file");

    let scratch =
        tempfile::Builder::new().prefix("calor-heap-").tempdir().context("cannot make a folder in TMPDIR")?;
    let ledgers = scratch.path().canonicalize()?.join("ledgers");
    std::fs::create_dir(&ledgers)?;
    let recording = Recording::new(&ledgers);
    let variables =
        [("LD_PRELOAD", preload(library, scratch.path())?), (VARIABLE, recording.value(args.heap_interval))];
    let outcome = calor_record::run(command, &variables, args.duration)?;
    if outcome.ending != Ending::Target {
        console.say("The command was still running, and has been terminated.");
    }

    let words = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some(mut profile) = recording.collect(words, locator)? else {
        bail!(
            "{LIBRARY} did not start in {}; --heap needs a program that is linked dynamically with glibc 2.35 or \
             later and is not set-user-id, and room in TMPDIR",
            command[0].display()
        );
    };
    profile.run.exit_status = outcome.exit_status;
    if outcome.exit_status.is_none_or(|status| status > 128) {
        profile
            .account
            .note("The command was ended by a signal, so leaked-bytes is all that it held at that moment.");
    }
    let written = output.begin().and_then(|file| calor_store::Writer::new(file)?.append(&profile));
    written.with_context(|| cannot_write(path))?;
    if let Some((path, page)) = args.html.as_deref().zip(page) {
        let written = page
            .begin()
            .and_then(|file| files::finish(Box::new(file), |out| calor_viewer::write(&profile, out)));
        written.with_context(|| cannot_write(path))?;
    }
    if !args.quiet {
        recorded::write_summary(&mut console, &Digest::of(&profile), path, args.html.as_deref()).ok();
    }
    args.verbose.then(|| write_details(&mut console, outcome.ending, path).ok());
    crate::commands::debuginfod::improve_recording(
        path,
        args.html.as_deref(),
        false,
        args.quiet,
        &mut console,
    );
    if args.report {
        console.report(path)?;
    }
    Ok(outcome.exit_status.unwrap_or(0) as u8)
}
