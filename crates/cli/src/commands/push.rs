//! `calor push`

use crate::files::{self, server::counted};
use crate::text::say;
use anyhow::{Result, bail};
use calor_fleet::{ProfileLabel, PushBatch, PushEvent, PushOutcome, PushTarget, Pusher};
use clap::value_parser;
use std::path::{Path, PathBuf};

/// Send profiles to ClickHouse, where those of many machines can be read as one
///
/// The tables are made on first use. A profile that is there already is not counted again.
#[derive(clap::Args)]
#[command(
    after_help = "CALOR_CLICKHOUSE_USER, and CALOR_CLICKHOUSE_PASSWORD or CALOR_CLICKHOUSE_PASSWORD_FILE, \
    give the credentials. CALOR_CLICKHOUSE_CA_FILE names the certificates to trust."
)]
pub struct Args {
    /// Profiles of any format, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// clickhouse://HOST:PORT/DATABASE, or clickhouses://... for TLS
    // If clap parsed this, its message about a URL with a password would repeat it.
    #[arg(long, value_name = "URL")]
    to: String,
    /// A label to select them by, such as release=1.2. Each also gets host=NAME
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<ProfileLabel>,
    /// How long the server keeps them
    #[arg(long, value_name = "DAYS", default_value_t = RETENTION, value_parser = days())]
    retention: u16,
}

/// What `record --push` and its flags stand for.
pub struct PushPlan {
    pub target: PushTarget,
    pub labels: Vec<ProfileLabel>,
}

pub const RETENTION: u16 = 30;

pub fn days() -> impl clap::builder::TypedValueParser<Value = u16> {
    value_parser!(u16).range(1..=3650)
}

fn report(event: PushEvent) {
    if event.is_routine() {
        log::info!(target: "Push", "{event}");
    } else {
        say(&event.to_string());
    }
}

fn read_batch(path: &Path, labels: &[ProfileLabel]) -> Result<PushBatch> {
    Ok(PushBatch::of_file(path, &files::read(path)?, labels)?)
}

pub fn run(args: &Args) -> Result<()> {
    send(&args.files, &PushTarget::new(&args.to, args.retention)?, &args.label)
}

/// Pushes profiles, and says what came of that.
pub fn send(files: &[PathBuf], target: &PushTarget, labels: &[ProfileLabel]) -> Result<()> {
    let mut pusher = Pusher::connect(&target.address, &target.access)?;
    if let Some(cause) = pusher.expiry_error.take() {
        report(PushEvent::CannotExpire(cause));
    }
    let (mut unread, mut stored, mut stored_samples, mut known) = (0, 0, 0, 0);
    let batches = files.iter().filter_map(|path| match read_batch(path, labels) {
        Ok(batch) => Some((path, batch)),
        Err(cause) => {
            say(&format!("{cause:#}"));
            unread += 1;
            None
        }
    });
    let result = pusher.push(batches, target.retention_days, |path, outcome| {
        report(PushEvent::Pushed(path.clone(), outcome));
        match outcome {
            PushOutcome::Stored { samples } => {
                stored += 1;
                stored_samples += samples;
            }
            PushOutcome::Known => known += 1,
        }
    });
    if stored > 0 {
        say(&format!("pushed {} with {}", counted(stored, "profile"), counted(stored_samples, "sample")));
    }
    if known > 0 {
        say(&format!("the server had {} already, whose labels stay as they were", counted(known, "profile")));
    }
    if let Err(cause) = result {
        bail!("{cause}. Push again later: no profile counts twice or in part");
    }
    if unread > 0 {
        bail!("{unread} of {} could not be read", counted(files.len() as u64, "file"));
    }
    Ok(())
}

/// Pushes profiles that the server has already, now that they have better names.
#[cfg(target_os = "linux")]
pub fn send_renamed(files: &[PathBuf], plan: &PushPlan) -> Result<()> {
    let pusher = Pusher::connect(&plan.target.address, &plan.target.access)?;
    for path in files {
        let batch = read_batch(path, &plan.labels)?.renamed();
        pusher.push([(path, batch)].into_iter(), plan.target.retention_days, |path, outcome| {
            report(PushEvent::Pushed(path.clone(), outcome));
        })?;
    }
    Ok(())
}
