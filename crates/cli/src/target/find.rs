//! What the flags stand for on this machine.

use super::Args;
use crate::background::Console;
use anyhow::{Result, anyhow};
use calor_perf_event::{Catalog, Group};
use calor_record::{AppSearch, Running, Scope, Target};
use std::time::Duration;

impl Args {
    /// Waits for the app, if there is one. `system` is the scope that other flags call for.
    pub fn find(&self, system: Option<Scope>, console: &mut Console) -> Result<Target> {
        let mut pids = self.pid.clone();
        if !self.app.is_empty() {
            let search = AppSearch::new(self.app.clone(), self.restart);
            pids = search.wait(Duration::from_millis(self.chkms), |patience| {
                let again = if self.restart { " again" } else { "" };
                console.say(&format!(
                    "waiting up to {} s for {} to start{again}",
                    patience.as_secs(),
                    self.app.join(", ")
                ));
                // Whoever is to start it again may be waiting for this command to return.
                self.restart.then(|| console.ready());
            })?;
        }
        let scope = system.unwrap_or(match self.is_attach() {
            true => Scope::Running(Running { pids, tids: self.tid.clone(), children: self.children }),
            false if self.is_system_wide() => Scope::System(None),
            false => Scope::Command,
        });
        let cpus =
            self.cpu.as_ref().or(self.system_cpu.as_ref()).map(|cpus| cpus.0.clone()).unwrap_or_default();
        Ok(Target { scope, command: self.command.clone(), cpus, inherit: !self.no_inherit })
    }
}

/// The events of `-e` and then of `-g`. `perfs_g` says what to write for perf's meaning of `-g`.
pub fn events(catalog: &Catalog, lists: &[String], groups: &[String], perfs_g: &str) -> Result<Vec<Group>> {
    let mut events = Vec::new();
    for list in lists {
        events.extend(catalog.parse(list).map_err(|cause| anyhow!("-e: {cause}"))?);
    }
    for list in groups {
        let explained = |cause| anyhow!("-g takes a group of events, as in hiperf, and {cause}. {perfs_g}");
        events.push(catalog.parse(list).map_err(explained)?.concat());
    }
    Ok(events)
}
