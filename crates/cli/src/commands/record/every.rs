//! `calor record --every`

use super::args::{Args, Every};
use super::sender::Sender;
use crate::background::Console;
use crate::files::{cannot_write, server::counted};
use crate::text::say;
use anyhow::{Context, Result, ensure};
use calor_fleet::outbox;
use calor_perf_event::{Catalog, Rate, abi::event_type::TRACEPOINT};
use calor_record::{Destination, Filing, Folder, Options, Scope, Update};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const DEFAULT_FOLDER: &str = "profiles";
/// Low enough to go unnoticed, and out of step with what programs do every 10 ms.
const FREQUENCY: u64 = 99;

/// Returns the command's status.
pub(super) fn record(args: &Args, options: Options, cgroup: Option<Scope>, catalog: &Catalog) -> Result<u8> {
    let Every { interval, folder_limit, push, label, retention } = &args.every;
    ensure!(!options.clock.can_jump(), "--every needs a --clockid of monotonic, monotonic_raw or boottime");
    let path = args.output.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER));
    let mut sender = push.as_deref().map(|url| Sender::new(url, path, *retention)).transpose()?;

    let closed = Arc::new(AtomicU64::new(0));
    let (count, bell, labels, is_verbose) =
        (closed.clone(), sender.as_ref().map(Sender::bell), label.clone(), args.verbose);
    let folder = Folder::open(path, *folder_limit, move |filing, profile| {
        match filing {
            Filing::Begins if bell.is_some() => outbox::add(profile, &labels)?,
            Filing::Closed => {
                count.fetch_add(1, Ordering::Relaxed);
                is_verbose.then(|| say(&format!("closed {}", profile.display())));
                bell.iter().for_each(|ring| ring());
            }
            Filing::Deleted if outbox::remove(profile) => {
                say(&format!(
                    "--folder-limit is reached: {} is deleted, and was never sent",
                    profile.display()
                ));
            }
            Filing::Begins | Filing::Deleted => {}
        }
        Ok(())
    })?;

    let console = &mut Console::default();
    let mut variants = options.events.iter().flatten().flat_map(|event| &event.variants);
    let has_tracepoints = variants.any(|variant| variant.code.kind == TRACEPOINT);
    let options = Options {
        target: args.target.find(cgroup, console)?,
        rate: options.rate.or((!has_tracepoints).then_some(Rate::Frequency(FREQUENCY))),
        interval: *interval,
        is_unhurried: true,
        withheld_variable: Some(calor_fleet::PASSWORD_VARIABLE),
        ..options
    };
    let settings = super::local::change_settings(args, catalog, console);
    let on_update = |update| match update {
        Update::Notice(notice) => say(&notice),
        Update::Started => {
            let seconds = interval.unwrap_or_default().as_secs_f64();
            say(&format!("recording into {}, a profile every {seconds} s", path.display()));
            // Only now are signals blocked, as they must be in every thread.
            sender.iter_mut().for_each(Sender::start);
        }
        Update::Progress { .. } => {}
    };
    let outcome = calor_record::record(options, Destination::Folder(folder), on_update, |_| {})?;
    drop(settings);
    say(&format!("recorded {} into {}", counted(closed.load(Ordering::Relaxed), "profile"), path.display()));
    sender.into_iter().for_each(Sender::finish);
    outcome.write_error.map_or(Ok(()), Err).with_context(|| cannot_write(path))?;
    Ok(outcome.exit_status.unwrap_or(0) as u8)
}
