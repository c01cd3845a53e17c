//! Decides how hiperf is to run a job, and writes the script that does it.

use super::words;
use crate::interrupts::wait_for;
use crate::{GivenFlag, Hdc, Interrupts, Job, Link, failure, quote};
use std::io;

/// hiperf's limit for `-d`, and its default.
const MAX_SECONDS: f64 = 10_000.0;
/// With `--control`, the script keeps the time. hiperf's own `-d` runs from `prepare`, and is this much longer.
const SPARE_SECONDS: f64 = 60.0;

/// How hiperf is started and stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// It runs in the foreground, and gets SIGINT.
    Signals,
    /// It runs in the foreground until its `-d` ends, since nothing can stop it.
    Timed,
    /// It runs in the background, and takes orders through `--control`.
    Control,
}

/// What to put in the job's folder.
pub(super) struct Plan {
    pub mode: Mode,
    /// The text of `run.sh`.
    pub script: String,
    /// The script that runs the command, if that is not on hiperf's own line.
    pub workload: Option<Script>,
}

pub(super) struct Script {
    pub name: &'static str,
    pub text: String,
}

pub(super) fn find<'a>(flags: &'a [GivenFlag], id: &str) -> Option<&'a GivenFlag> {
    flags.iter().find(|flag| flag.id == id)
}

fn command_line(words: &[String]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

impl Plan {
    pub fn new(hdc: &Hdc, job: &Job, interrupts: &Interrupts) -> io::Result<Self> {
        let mut flags = job.flags.clone();
        // A flag that hiperf lacks is refused before any wait.
        words::of(&job.verb, &flags)?;
        replace_apps_by_pids(hdc, &mut flags, interrupts)?;
        if hdc.ability.is_some() {
            // With --restart, hiperf would wait for an app that is running to end.
            flags.retain(|flag| flag.id != "restart");
        }
        // Beside a target, a command only says for how long. hiperf refuses to have both.
        let has_target = ["all_cpus", "system_cpu", "pid", "tid"].iter().any(|id| find(&flags, id).is_some());
        let runs_beside = has_target && !job.words.is_empty();
        let mode = choose_mode(hdc, job, runs_beside)?;

        let mut seconds = String::new();
        if mode == Mode::Control
            && let Some(value) =
                flags.iter_mut().find(|flag| flag.id == "duration").and_then(|it| it.value.as_mut())
            && let Ok(duration @ ..=MAX_SECONDS) = value.parse::<f64>()
        {
            seconds = duration.to_string();
            *value = (duration + SPARE_SECONDS).min(MAX_SECONDS).to_string();
        }
        let (folder, verb) = (&job.folder, &job.verb);
        let mut words = words::of(verb, &flags)?;
        if mode == Mode::Control && verb == "stat" {
            words.splice(0..0, ["-o".into(), format!("{folder}/table")]);
        }

        let mut workload = None;
        if runs_beside {
            workload =
                Some(Script { name: "beside.sh", text: format!("exec {}\n", command_line(&job.words)) });
        } else if job.words.iter().any(|word| word.starts_with('-')) {
            // hiperf picks its own options out of the workload's, and has no `--`.
            workload =
                Some(Script { name: "workload.sh", text: format!("exec {}\n", command_line(&job.words)) });
            words.extend(["sh".into(), format!("{folder}/workload.sh")]);
        } else {
            words.extend(job.words.iter().cloned());
        }

        let body =
            if mode == Mode::Control { include_str!("control.sh") } else { include_str!("signals.sh") };
        let timeout = job.silence_timeout.as_secs();
        let settings = format!("folder={folder} verb={verb} timeout={timeout} seconds={seconds}");
        // A checkout on Windows may have changed the line ends.
        let script = format!("{settings}\nset -- {}\n{}", command_line(&words), body.replace('\r', ""));
        Ok(Self { mode, script, workload })
    }
}

/// Without root, SELinux forbids the device's shell to send hiperf any signal.
fn choose_mode(hdc: &Hdc, job: &Job, runs_beside: bool) -> io::Result<Mode> {
    if find(&job.flags, "control").is_some() && runs_beside {
        return failure("with --control, hiperf takes a target or a command, and not both");
    }
    if job.verb == "list" || find(&job.flags, "control").is_some() || !runs_beside && hdc.is_root()? {
        return Ok(Mode::Signals);
    }
    // `stat` has had --control since OpenHarmony 6.0.
    if job.verb == "record" || hdc.shell("hiperf stat --help")?.contains("--control") {
        Ok(Mode::Control)
    } else if runs_beside {
        failure(
            "this device's hiperf stat takes a target or a command, and not both; give -d SECONDS instead",
        )
    } else if find(&job.flags, "duration").is_some() {
        Ok(Mode::Timed)
    } else {
        failure("without root, nothing can stop this device's hiperf stat; give -d SECONDS")
    }
}

/// hiperf's `--app` takes one name. For several, this waits as hiperf would, and gives their processes as `-p`.
fn replace_apps_by_pids(hdc: &Hdc, flags: &mut Vec<GivenFlag>, interrupts: &Interrupts) -> io::Result<()> {
    let lists = flags.iter().filter(|flag| flag.id == "app").filter_map(|flag| flag.value.as_deref());
    let names: Vec<_> = lists.flat_map(|list| list.split(',')).collect();
    if names.len() < 2 {
        return Ok(());
    }
    if hdc.ability.is_some() {
        return failure("--ability needs --app with one name");
    }
    let running = || -> io::Result<Vec<u32>> {
        let mut pids = Vec::new();
        for name in &names {
            pids.extend(hdc.pids(name)?);
        }
        Ok(pids)
    };
    let (old, seconds, what) = match find(flags, "restart") {
        Some(_) => (running()?, 30, "to start again"),
        None => (Vec::new(), 20, "to start"),
    };
    let pids = wait_for(&format!("{} {what}", names.join(", ")), seconds, interrupts, || {
        let new: Vec<_> = running()?.iter().filter(|pid| !old.contains(pid)).map(u32::to_string).collect();
        Ok((!new.is_empty()).then(|| new.join(",")))
    })?;
    flags.retain(|flag| !["app", "restart", "chkms"].contains(&&*flag.id));
    flags.push(GivenFlag::new("pid", Some(&pids)));
    Ok(())
}
