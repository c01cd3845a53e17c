//! The three ways in which a recording comes about: as root, as an ordinary user, and without perf events.

use crate::run::{Bench, words};
use crate::workloads::source;
use anyhow::Result;
use std::os::unix::fs::PermissionsExt;

pub const TITLES: [&str; 3] = ["Root", "An ordinary user", "Without perf events"];

/// The words that go before `calor` on the command line.
pub struct Way(Vec<&'static str>);

impl Way {
    /// In the order of [`TITLES`]. The first is `None` unless root runs the benchmark.
    pub fn all(bench: &Bench) -> Result<[Option<Self>; 3]> {
        for name in ["as_nobody", "without_perf"] {
            bench.output(&words(&["gcc", "-O2", &source(&format!("{name}.c")), "-o", name]))?;
        }
        std::fs::set_permissions(&bench.folder, std::fs::Permissions::from_mode(0o777))?;
        let is_root = nix::unistd::geteuid().is_root();
        let user = if is_root { vec!["./as_nobody"] } else { Vec::new() };
        let without_perf = [&user[..], &["./without_perf"]].concat();
        Ok([is_root.then(|| Self(Vec::new())), Some(Self(user)), Some(Self(without_perf))])
    }

    /// Records a command with the default options, and returns what it printed.
    pub fn record(&self, bench: &Bench, command: &[&str]) -> Result<String> {
        // The last profile may be another user's.
        std::fs::remove_file(bench.folder.join("profile.calor")).ok();
        bench.output(&words(&[&self.0[..], &["./calor", "record", "--"], command].concat()))
    }
}

/// A row's cells: its title, and a figure for each way.
pub fn cells(
    title: &str,
    ways: &[Option<Way>],
    mut figure: impl FnMut(&Way) -> Result<String>,
) -> Result<Vec<String>> {
    let mut cells = vec![title.to_owned()];
    for way in ways {
        cells.push(way.as_ref().map_or(Ok("needs root".into()), &mut figure)?);
    }
    Ok(cells)
}
