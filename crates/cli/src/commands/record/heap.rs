//! `calor record --heap`

use super::Args;
use super::local::write_details;
use crate::background::Console;
use crate::commands::recorded;
use crate::files::outputs::Outputs;
use crate::files::{cannot_write, folder_of};
use crate::flags::Flags;
use crate::library::{self, LIBRARY};
use anyhow::{Context, Result, bail, ensure};
use calor_analysis::Digest;
use calor_binary::Locator;
use calor_output::Scratch;
use calor_record::{Ending, is_perf_data};
use calor_sdk::preload::{Recording, VARIABLE};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The other flags are about perf events, or about attaching.
const FLAGS: [&str; 11] = [
    "heap",
    "heap_interval",
    "output",
    "html",
    "force",
    "report",
    "duration",
    "verbose",
    "quiet",
    "symbol_dir",
    "command",
];

/// `LD_PRELOAD` with the library added. The loader splits it at spaces and colons, so a path with those gets a
/// link in the user's cache, where a process that outlives the recording still finds it.
fn preload(mut library: PathBuf) -> Result<OsString> {
    let is_plain = |path: &Path| !path.to_string_lossy().contains([' ', ':', '$']);
    if !is_plain(&library) {
        let cache = calor_binary::user_cache().filter(|cache| is_plain(cache)).context(
            "the loader takes no path with a space, a colon or a $; set XDG_CACHE_HOME to a folder without one",
        )?;
        let hash = twox_hash::XxHash3_64::oneshot(library.as_os_str().as_encoded_bytes());
        let link = std::path::absolute(cache.join(format!("calor/preload/{hash:016x}/{LIBRARY}")))?;
        if link.read_link().is_err() {
            std::fs::create_dir_all(folder_of(&link))
                .and_then(|()| std::os::unix::fs::symlink(&library, &link))
                .with_context(|| cannot_write(&link))?;
        }
        library = link;
    }
    let mut list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(for_glibc_alone(&library));
    Ok(list)
}

/// The library's absolute path, spelt so that only glibc's loader finds it. musl's would load the library, miss
/// glibc's functions, and refuse to start the program. But it does not expand `ORIGIN`, the program's folder, and
/// silently passes over a file that is not there.
fn for_glibc_alone(library: &Path) -> OsString {
    const DEEPEST_FOLDER: usize = 64;
    let mut path = OsString::from(format!("${{ORIGIN}}{}", "/..".repeat(DEEPEST_FOLDER)));
    path.push(library);
    path
}

/// AddressSanitizer refuses to start behind a preloaded library, for fear that it replaces `malloc` unseen. This
/// one passes each call on. The library says the same, but a program can have default options of its own.
fn sanitizer_options() -> OsString {
    let mut options = OsString::from("verify_asan_link_order=0");
    if let Some(own) = std::env::var_os("ASAN_OPTIONS") {
        options.extend([":".into(), own]);
    }
    options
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
    let outputs = Outputs::reserve(path, args.html.as_deref(), args.guard())?;
    ensure!(!args.report || path.is_file(), "for --report, -o must be a regular file");

    let scratch = Scratch::new().context("cannot make a folder in TMPDIR")?;
    let ledgers = scratch.path().join("ledgers");
    std::fs::create_dir(&ledgers)?;
    let recording = Recording::new(&ledgers);
    let variables = [
        ("LD_PRELOAD", preload(library)?),
        ("ASAN_OPTIONS", sanitizer_options()),
        (VARIABLE, recording.value(args.heap_interval)),
    ];
    let policy = calor_target::SignalPolicy { has_command: true, ..Default::default() };
    let mut supervisor = calor_target::Supervisor::new(policy)?;
    for (name, value) in variables {
        supervisor.launcher().set_variable(name, value);
    }
    let child = supervisor.launcher().fork(command)?.release()?;
    supervisor.adopt(child);
    let ending = supervisor.run_to_end(args.duration);
    supervisor.terminate();
    let exit_status = supervisor.exit_status().filter(|_| ending != Ending::Duration);
    drop(supervisor);
    let outcome = calor_record::Outcome { exit_status, ending, write_error: None };
    if outcome.ending != Ending::TargetEnded {
        console.say("The command was still running, and has been terminated.");
    }

    let words = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some(mut profile) = recording.collect(words, locator)? else {
        bail!(
            "{LIBRARY} did not start in {}; --heap needs a program that is linked dynamically with glibc 2.28 or \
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
    outputs.save(&profile)?;
    outputs.write_page(&profile)?;
    if !args.quiet {
        recorded::write_summary(&mut console, &Digest::of(&profile), path, args.html.as_deref()).ok();
    }
    args.verbose.then(|| write_details(&mut console, outcome.ending, path).ok());
    crate::commands::debuginfod::improve_recording(&outputs, false, args.quiet, &mut console);
    if args.report {
        console.report(path)?;
    }
    Ok(outcome.exit_status.unwrap_or(0) as u8)
}
