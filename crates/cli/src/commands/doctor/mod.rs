//! `calor doctor`

#[cfg(target_os = "linux")]
mod linux;

use anyhow::Result;
use calor_profile::printable;
use std::io::{self, Write};
use std::process::Command;

/// Say what this machine allows, and the commands that would allow more
///
/// Each answer comes from a trial. Nothing is changed.
#[derive(clap::Args)]
pub struct Args {}

struct Check {
    topic: &'static str,
    is_good: bool,
    /// What follows from the answer.
    meaning: String,
    /// A command that would change the answer.
    remedy: Option<String>,
}

impl Check {
    fn yes(topic: &'static str, meaning: impl Into<String>) -> Self {
        Self { topic, is_good: true, meaning: meaning.into(), remedy: None }
    }

    fn no(topic: &'static str, meaning: impl Into<String>, remedy: Option<&str>) -> Self {
        Self { topic, is_good: false, meaning: meaning.into(), remedy: remedy.map(Into::into) }
    }
}

fn program(name: &'static str, version_flag: &str, address: &str, remedy: Option<&str>) -> Check {
    match Command::new(name).arg(version_flag).output() {
        Ok(_) => Check::yes(name, format!("--remote {address} can use it")),
        Err(_) => Check::no(name, format!("--remote {address} needs it on the PATH"), remedy),
    }
}

pub fn run(_: &Args) -> Result<()> {
    #[cfg(target_os = "linux")]
    let mut checks = linux::checks()?;
    #[cfg(not(target_os = "linux"))]
    let mut checks =
        vec![Check::no("recording", "this machine's programs need Linux; --remote and --inspect work", None)];
    let install = cfg!(target_os = "linux").then_some("sudo apt install openssh-client");
    checks.extend([program("ssh", "-V", "ssh://HOST", install), program("hdc", "-v", "hdc", None)]);
    let mut out = io::stdout().lock();
    for Check { topic, is_good, meaning, remedy } in checks {
        writeln!(out, "{topic:<15} {:<4} {}", if is_good { "yes" } else { "no" }, printable(&meaning))?;
        if let Some(command) = remedy {
            writeln!(out, "{:<20} $ {command}", "")?;
        }
    }
    Ok(())
}
