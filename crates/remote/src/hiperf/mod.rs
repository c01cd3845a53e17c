//! Runs a job with a device's hiperf, whose status is 0 even after an error.

mod plan;
mod words;

use crate::hdc::{MARKER, refusal};
use crate::interrupts::{POLL_INTERVAL, spawn_without_sigint};
use crate::{Hdc, Interrupts, Job, Link, cannot_start, failure};
use calor_profile::printable;
use plan::{Mode, Plan, Script, find};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

pub(crate) fn run(hdc: &Hdc, job: &Job, interrupts: &Interrupts) -> io::Result<u8> {
    let (plan, folder) = (Plan::new(hdc, job, interrupts)?, &job.folder);
    if let Some(Script { name, text }) = &plan.workload {
        hdc.put(text, &format!("{folder}/{name}"))?;
    }
    hdc.put(&plan.script, &format!("{folder}/run.sh"))?;
    let app = find(&job.flags, "app").and_then(|flag| flag.value.as_deref()).zip(hdc.ability.as_deref());
    if let Some((bundle, _)) = app {
        hdc.stop_app(bundle)?;
    }

    let mut command = hdc.command(&["shell", &format!("sh {folder}/run.sh 2>&1; echo {MARKER}$?")]);
    let mut child =
        spawn_without_sigint(command.stdout(Stdio::piped())).map_err(|cause| cannot_start("hdc", cause))?;
    let session = Session { hdc, job, mode: plan.mode };
    let mut started = Ok(());
    if let Some((bundle, ability)) = app {
        // hiperf is waiting for the app by now, and so sees it start.
        started = hdc
            .shell(&format!("[ -s {folder}/pid ] || sleep 1"))
            .and_then(|_| hdc.start_app(bundle, ability));
    }
    if started.is_err() {
        session.stop();
    }
    let has_succeeded = session.relay_output(&mut child, interrupts);
    // A recorder in the background can keep the device's terminal open.
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(2) {
        std::thread::sleep(POLL_INTERVAL);
    }
    child.kill().and_then(|()| child.wait())?;
    started?;
    Ok(if has_succeeded? { 0 } else { 1 })
}

/// A job that is running on the device. Its short calls fail only if the link does, which the long call shows too.
struct Session<'a> {
    hdc: &'a Hdc,
    job: &'a Job,
    mode: Mode,
}

impl Session<'_> {
    fn stop(&self) {
        let folder = &self.job.folder;
        let script = match self.mode {
            Mode::Signals => format!("[ -s {folder}/pid ] || sleep 1; kill -2 $(cat {folder}/pid)"),
            Mode::Control => format!("touch {folder}/stop"),
            Mode::Timed => {
                let notice = "calor: without root, this device's hiperf stat runs until -d ends";
                writeln!(io::stderr(), "{notice}").ok();
                return;
            }
        };
        self.hdc.shell(&script).ok();
    }

    /// What a hiperf in the foreground prints only if it has worked.
    fn success_text(&self) -> &'static str {
        match &*self.job.verb {
            _ if find(&self.job.flags, "control").is_some() => " success.",
            "list" => "Supported events",
            "stat" => "coverage",
            _ => "hiperf record: Captured",
        }
    }

    /// Whether a line only reports on the `--control` orders that Calor gave by itself.
    fn is_noise(&self, line: &str) -> bool {
        self.mode == Mode::Control
            && (line.contains(" control hiperf ") && line.ends_with(" success.")
                || line.starts_with("stat result will saved in "))
    }

    /// Passes on what the script prints until it ends, and returns whether hiperf has worked.
    fn relay_output(&self, child: &mut Child, interrupts: &Interrupts) -> io::Result<bool> {
        let Some(output) = child.stdout.take() else { return failure("hdc has no output") };
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        let (mut last_heartbeat, mut has_success_text, mut last_failure) =
            (Instant::now(), false, String::new());
        loop {
            if interrupts.take() {
                self.stop();
            } else if last_heartbeat.elapsed() > self.job.silence_timeout / 4 {
                self.hdc.shell(&format!("touch {}/beat", self.job.folder)).ok();
                last_heartbeat = Instant::now();
            }
            let line = match lines.recv_timeout(POLL_INTERVAL) {
                Ok(line) => String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned(),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(refusal(&last_failure)),
            };
            let (text, status) = match line.rsplit_once(MARKER) {
                Some((text, status)) => (text, Some(status)),
                None => (&*line, None),
            };
            has_success_text |= text.contains(self.success_text());
            if text.starts_with("[Fail]") {
                last_failure = text.into();
            }
            if (status.is_none() || !text.is_empty()) && !self.is_noise(text) {
                let columns: Vec<_> = text.split('\t').map(printable).collect();
                writeln!(io::stdout(), "{}", columns.join("\t")).ok();
            }
            match status {
                Some(status) if self.mode == Mode::Control && self.job.verb == "record" => {
                    return Ok(status == "0");
                }
                Some(_) => return Ok(has_success_text),
                None => {}
            }
        }
    }
}
