//! Where source files are looked for, and the flags that say so.

use crate::files::Input;
use anyhow::{Result, ensure};
use calor_annotate::{SourceFinder, SourcesAndCode};
use calor_profile::Run;
use calor_viewer::CodeFinder;
use std::path::{Path, PathBuf};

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
    pub fn code(&self, input: &Input, material: SourcesAndCode) -> Result<CodeFinder> {
        let finder = SourceFinder {
            folders: self.src_dir.clone(),
            remaps: self.path_map.clone(),
            ..SourceFinder::default()
        };
        Ok(CodeFinder { locator: crate::files::locator(&input.symbol_dir)?, finder, material })
    }

    /// The same for one profile, whose scripts are read where they are if it is the user's own recording.
    pub fn code_of(&self, input: &Input, run: &Run, material: SourcesAndCode) -> Result<CodeFinder> {
        let mut code = self.code(input, material)?;
        code.finder.trusts_profile = matches!(input.paths()[..], [path] if is_recorded_here(path, run));
        Ok(code)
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

    pub fn code(&self, input: &Input, material: SourcesAndCode) -> Result<Option<CodeFinder>> {
        if self.no_source {
            return Ok(None);
        }
        self.sources.code(input, material).map(Some)
    }

    /// See [`Sources::code_of`].
    pub fn code_of(&self, input: &Input, run: &Run, material: SourcesAndCode) -> Result<Option<CodeFinder>> {
        if self.no_source {
            return Ok(None);
        }
        self.sources.code_of(input, run, material).map(Some)
    }
}

pub fn folder(text: &str) -> Result<PathBuf, &'static str> {
    if Path::new(text).is_dir() { Ok(text.into()) } else { Err("there is no such folder") }
}

pub fn remap(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (old, new) = text.split_once('=').ok_or("give two folders with = between them")?;
    Ok((old.into(), folder(new)?))
}

/// Whether a recording holds only what its own command ran. Other users' processes could name any file.
pub fn is_of_own_command(run: &Run) -> bool {
    !run.command.is_empty() && !run.system_wide && run.pids.is_empty() && run.tids.is_empty()
}

/// Whether `path` holds a recording that this user made of a command, on this machine, since it was started.
///
/// A file says what its maker likes about its host and its time. So it must also have come into being here at the
/// very time of that recording, which is not up to whoever sends a file.
#[cfg(target_os = "linux")]
pub fn is_recorded_here(path: &Path, run: &Run) -> bool {
    use nix::time::ClockId;
    use std::os::unix::fs::MetadataExt;
    use std::time::{Duration, SystemTime};

    /// Starts are stored in whole seconds, and a clock may be slewed.
    const BOOT_TOLERANCE_S: u64 = 3;
    /// How long opening or finishing the file may take.
    const WRITE_TOLERANCE_S: u64 = 10;
    let unix_seconds =
        |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();

    let (Ok(file), Ok(uptime), Ok(system)) =
        (path.metadata(), ClockId::CLOCK_MONOTONIC.now(), nix::sys::utsname::uname())
    else {
        return false;
    };
    let booted_at = unix_seconds(SystemTime::now() - Duration::from(uptime));
    let ended_at = run.started_at.saturating_add(run.duration_ns / 1_000_000_000);
    let is_born_then =
        file.created().is_ok_and(|born| unix_seconds(born).abs_diff(run.started_at) <= WRITE_TOLERANCE_S);
    is_of_own_command(run)
        && file.is_file()
        && file.uid() == nix::unistd::geteuid().as_raw()
        && system.nodename() == run.host.as_str()
        && system.release() == run.kernel.as_str()
        && run.started_at.saturating_sub(run.start_ns / 1_000_000_000).abs_diff(booted_at) <= BOOT_TOLERANCE_S
        && (is_born_then || (file.ctime() as u64).abs_diff(ended_at) <= WRITE_TOLERANCE_S)
}

/// Calor records only on Linux.
#[cfg(not(target_os = "linux"))]
pub fn is_recorded_here(_: &Path, _: &Run) -> bool {
    false
}
