//! `calor record --heap`

use super::destination::FilePlan;
use super::plan::HeapPlan;
use crate::commands::ending::{Cancel, Ending, Saved};
use crate::commands::push;
use crate::files::outputs::Outputs;
use crate::files::{cannot_write, folder_of};
use crate::library::{self, LIBRARY};
use anyhow::{Context, Result, bail, ensure};
use calor_output::Scratch;
use calor_profile::Note;
use calor_record::{Recording, Warning, is_perf_data};
use calor_sdk::preload::{self, VARIABLE};
use calor_target::{SignalPolicy, StopReason, Supervisor};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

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

/// Returns why the recording ended, and Calor's status.
pub(super) fn record(
    plan: &HeapPlan,
    recording: &Recording,
    files: &FilePlan,
    ending: &mut Ending,
) -> Result<(StopReason, u8)> {
    ensure!(
        !is_perf_data(&files.path),
        "--heap writes a .calor file, which `calor export` turns into other formats"
    );
    let (library, command) = (library::find()?, &recording.sampling.target.command);
    let outputs = Outputs::reserve(&files.path, files.page.as_deref(), files.guard())?;
    let scratch = Scratch::new().context("cannot make a folder in TMPDIR")?;
    let logs = scratch.path().join("logs");
    std::fs::create_dir(&logs)?;
    let heap = preload::Recording::new(&logs);

    let mut supervisor = Supervisor::new(SignalPolicy { has_command: true, ..SignalPolicy::default() })?;
    let launcher = supervisor.launcher();
    launcher.set_variable("LD_PRELOAD", preload(library)?);
    launcher.set_variable("ASAN_OPTIONS", sanitizer_options());
    launcher.set_variable(VARIABLE, heap.value(plan.interval));
    if let Some(name) = recording.withheld_variable {
        launcher.withhold_variable(name);
    }
    let child = launcher.fork(command)?.release()?;
    supervisor.adopt(child);
    let reason = supervisor.run_to_end(recording.schedule.duration);
    if supervisor.terminate() {
        ending.console.say(&Warning::Terminated.to_string());
    }
    let exit_status = supervisor.exit_status().filter(|_| reason != StopReason::Duration);
    drop(supervisor);

    let words = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some(mut profile) = heap.collect(words, recording.locator.clone())? else {
        bail!(
            "{LIBRARY} did not start in {}; --heap needs a program that is linked dynamically with glibc 2.28 or \
             later and is not set-user-id, and room in TMPDIR",
            command[0].display()
        );
    };
    profile.run.exit_status = exit_status;
    if exit_status.is_none_or(|status| status > 128) {
        let text = "The command was ended by a signal, so leaked-bytes is all that it held at that moment.";
        profile.account.note(Note::worded(text));
    }
    ending.finish(&mut Saved::write(&outputs, profile)?, Cancel::ByInterrupt)?;
    if let Some(push) = &files.push {
        push::send(std::slice::from_ref(&files.path), &push.target, &push.labels)?;
    }
    Ok((reason, exit_status.unwrap_or(0) as u8))
}
