//! Fetches the debug files that a new recording needs, once it is saved and its summary has been shown.

use super::ProgressLine;
use crate::background::Console;
use crate::commands::{recorded, symbolize};
use crate::files::{self, outputs::Outputs};
use anyhow::{Context, Result};
use calor_analysis::Digest;
use calor_binary::{Debuginfod, Locator, modules_worth_fetching};
use calor_formats::Detail;
use calor_remote::Interrupts;
use calor_resolve::Renamer;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(50);
/// After Ctrl-C, a download that is under way has this long to remove its partial file.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(300);

/// Names the profile again if the servers have debug files for the modules that matter in it, and
/// then writes its page and its summary again. The recording is good without that, so a failure is only a message.
pub fn improve_recording(outputs: &Outputs, gzip: bool, is_quiet: bool, console: &mut Console) {
    let (output, page) = (outputs.profile.path(), outputs.page_path());
    let Some(client) = Debuginfod::from_environment().filter(|_| output.is_file()) else { return };
    let improve = || -> Result<()> {
        let Some(locator) = download(client, output, console)? else { return Ok(()) };
        let mut renamer = Renamer::new(locator, None).only_from_folders(true);
        if calor_record::is_perf_data(output) {
            let mut profile = files::read(output)?;
            renamer.rename(&mut profile);
            outputs
                .profile
                .rewrite(|file| calor_record::write_profile(file, output, &profile, gzip))
                .with_context(|| files::cannot_write(output))?;
        } else {
            symbolize::rewrite(output, output, &mut renamer)?;
        }
        if renamer.improved.is_empty() {
            return Ok(());
        }
        let profile = files::read(output)?;
        recorded::present(&profile, outputs, true)?;
        if !is_quiet {
            console.say("with the debug files, the profile reads as follows");
            recorded::write_summary(console, &Digest::of(&profile), output, page).ok();
        }
        Ok(())
    };
    if let Err(cause) = improve() {
        console.say(&format!("cannot use the debug files: {cause:#}"));
    }
}

/// Returns a locator that knows the files that came, if any did.
fn download(client: Debuginfod, output: &Path, console: &mut Console) -> Result<Option<Locator>> {
    let profile = files::read_with(output, &Locator::default(), Detail::Totals)?;
    let (mut names, mut build_ids) = (Vec::new(), Vec::new());
    for module in modules_worth_fetching(&profile) {
        // What the cache has was used while recording.
        if let Ok(build_id) = hex::decode(&module.build_id)
            && !client.remembers(&build_id)
        {
            names.push(module.name());
            build_ids.push(build_id);
        }
    }
    if build_ids.is_empty() {
        return Ok(None);
    }
    let interrupts = Interrupts::catch()?;
    console.say(&format!(
        "asking DEBUGINFOD_URLS for the debug files of {}. Ctrl-C skips that.",
        names.join(", ")
    ));

    let is_cancelled = Arc::new(AtomicBool::new(false));
    let (mut line, must_stop) = (ProgressLine::default(), is_cancelled.clone());
    let mut client = client.observed_by(move |download| {
        if must_stop.load(Ordering::Relaxed) {
            line.clear();
            return ControlFlow::Break(());
        }
        line.show(download);
        ControlFlow::Continue(())
    });
    // A request cannot be interrupted, so it gets a thread that can be left behind.
    let (sender, results) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut locator, mut notes) = (Locator::default(), Vec::new());
        for build_id in build_ids {
            client.fetch_into(&mut locator, &build_id, &mut notes);
        }
        sender.send((locator, notes))
    });
    let (locator, notes) = loop {
        if interrupts.take() {
            is_cancelled.store(true, Ordering::Relaxed);
            results.recv_timeout(CANCEL_TIMEOUT).ok();
            console.say("skipped; `calor symbolize` fetches the debug files later");
            return Ok(None);
        }
        match results.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) => {}
            result => break result?,
        }
    };
    for note in &notes {
        console.say(note);
    }
    if !locator.has_build_ids() && notes.is_empty() {
        console.say("the servers have none of them");
    }
    Ok(locator.has_build_ids().then_some(locator))
}
