//! What the flags stand for on this machine.

use super::Args;
use crate::console::Console;
use anyhow::{Result, anyhow};
use calor_perf_event::{Catalog, Group};
use calor_target::{AppSearch, Running, Scope, Target};
use std::time::Duration;

const DEFAULT_POLL_MS: u64 = 10;

impl Args {
    /// The target without the processes of `--app`. `system` is the scope that `-G` calls for.
    pub fn target(&self, system: Option<Scope>) -> Target {
        let scope = if let Some(scope) = system {
            scope
        } else if self.is_attach() {
            let pids = self.processes.pid.clone();
            Scope::Running(Running { pids, tids: self.tid.clone(), children: self.children })
        } else if self.is_system_wide() {
            Scope::System(None)
        } else {
            Scope::Command
        };
        let cpus =
            self.cpu.as_ref().or(self.system_cpu.as_ref()).map(|cpus| cpus.0.clone()).unwrap_or_default();
        Target { scope, command: self.command().to_vec(), cpus, inherit: !self.no_inherit }
    }

    /// Waits for the processes of `--app`, if that was given, and adds them to `target`.
    pub fn add_apps(&self, target: &mut Target, console: &Console) -> Result<()> {
        let (Scope::Running(running), true) = (&mut target.scope, self.has_app()) else { return Ok(()) };
        let (apps, interval) =
            (&self.processes.app, Duration::from_millis(self.chkms.unwrap_or(DEFAULT_POLL_MS)));
        let found = AppSearch::new(apps.clone(), self.restart).wait(interval, |timeout| {
            let again = if self.restart { " again" } else { "" };
            console.say(&format!(
                "waiting up to {} s for {} to start{again}",
                timeout.as_secs(),
                apps.join(", ")
            ));
            // Whoever is to start it again may be waiting for this command to return.
            if self.restart {
                console.ready();
            }
        })?;
        running.pids.extend(found);
        Ok(())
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
