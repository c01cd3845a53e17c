//! `calor push`

use crate::files::{self, server::counted};
use crate::text::say;
use anyhow::{Result, bail};
use calor_fleet::{Access, Address, Label, Moment, Parcel, Pushed, Pusher, outbox};
use clap::value_parser;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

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
    label: Vec<Label>,
    /// How long the server keeps them
    #[arg(long, value_name = "DAYS", default_value_t = RETENTION, value_parser = days())]
    retention: u16,
}

pub const RETENTION: u16 = 30;

pub fn days() -> impl clap::builder::TypedValueParser<Value = u16> {
    value_parser!(u16).range(1..=3650)
}

/// Where profiles are pushed to.
pub fn server(url: &str) -> Result<(Address, Access)> {
    let address: Address = url.parse()?;
    address.check_for_pushing()?;
    Ok((address, Access::from_environment()?))
}

/// Reads a profile. If a recorder has left it waiting, it keeps the labels that it was recorded under.
pub fn pack(path: &Path, labels: &[Label]) -> Result<Parcel> {
    let profile = files::read(path)?;
    let mut all = outbox::labels(path)?;
    all.retain(|old| labels.iter().all(|new| new.key() != old.key()));
    all.extend_from_slice(labels);
    let written_at = path.metadata().and_then(|file| file.modified()).unwrap_or_else(|_| SystemTime::now());
    let seconds = written_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    Ok(Parcel::new(&profile, &all, Moment(seconds.try_into().unwrap_or(u32::MAX))))
}

pub fn run(args: &Args) -> Result<()> {
    let (address, access) = server(&args.to)?;
    let pusher = Pusher::connect(&address, &access)?;
    pusher
        .expiry_error
        .iter()
        .for_each(|cause| say(&format!("warning: cannot drop what has expired: {cause}")));
    let (mut unread, mut stored, mut samples, mut known) = (0, 0, 0, 0);
    let parcels = args.files.iter().filter_map(|path| {
        let parcel = pack(path, &args.label).inspect_err(|cause| say(&format!("{cause:#}")));
        unread += u64::from(parcel.is_err());
        Some((path, parcel.ok()?))
    });
    let result = pusher.push(parcels, args.retention, |path, outcome| {
        log::info!(target: "Push", "{}: {outcome:?}", path.display());
        match outcome {
            Pushed::Stored { samples: more } => (stored, samples) = (stored + 1, samples + more),
            Pushed::Known => known += 1,
        }
    });
    if stored > 0 {
        say(&format!("pushed {} with {}", counted(stored, "profile"), counted(samples, "sample")));
    }
    if known > 0 {
        say(&format!("the server had {} already, whose labels stay as they were", counted(known, "profile")));
    }
    if let Err(cause) = result {
        bail!("{cause}. Push again later: no profile counts twice or in part");
    } else if unread > 0 {
        bail!("{unread} of {} could not be read", counted(args.files.len() as u64, "file"));
    }
    Ok(())
}
