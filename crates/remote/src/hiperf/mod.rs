//! Runs a job with a device's hiperf, whose status is 0 even after an error.

mod words;

use crate::hdc::{MARK, refusal};
use crate::interrupts::{TICK, spawn_shielded};
use crate::{Hdc, Interrupts, Job, Link, cannot_start, failure, quote};
use calor_profile::printable;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// Seconds that hiperf has to finish its file once the link is lost.
const WINDING_UP: u64 = 600;

/// hiperf takes the script's place. Beside it a loop eats the file `beat`, which this side keeps making.
fn script(job: &Job, words: &[String]) -> String {
    let (folder, patience) = (&job.folder, job.patience.as_secs());
    let command = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
    format!(
        "trap '' HUP
echo $$ >{folder}/pid
(
  quiet=0
  while sleep 1; kill -0 $$; do
    if rm {folder}/beat; then quiet=0; else quiet=$((quiet + 1)); fi
    [ $quiet != {patience} ] || kill -2 $$
    [ $quiet != {} ] || kill -9 $$
  done
) >/dev/null 2>&1 </dev/null &
exec {} {} {command}
",
        patience + WINDING_UP,
        job.program,
        job.verb
    )
}

pub(crate) fn run(hdc: &Hdc, job: &Job, interrupts: &Interrupts) -> io::Result<u8> {
    let value = |id: &str| job.flags.iter().find(|flag| flag.id == id).and_then(|flag| flag.value.as_deref());
    let (folder, app) = (&job.folder, value("app").zip(hdc.ability.as_deref()));
    // With --restart, hiperf would wait for an app that is running to end.
    let flags: Vec<_> =
        job.flags.iter().filter(|flag| flag.id != "restart" || app.is_none()).cloned().collect();
    let mut words = words::of(&job.verb, &flags)?;
    if job.words.iter().any(|word| word.starts_with('-')) {
        // hiperf picks its own options out of the workload's, and has no `--`.
        let command = job.words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        hdc.put(&format!("exec {command}\n"), &format!("{folder}/workload.sh"))?;
        words.extend(["sh".into(), format!("{folder}/workload.sh")]);
    } else {
        words.extend(job.words.iter().cloned());
    }
    hdc.put(&script(job, &words), &format!("{folder}/run.sh"))?;
    app.map(|(bundle, _)| hdc.stop_app(bundle)).transpose()?;

    let mut command = hdc.command(&["shell", &format!("sh {folder}/run.sh 2>&1; echo {MARK}$?")]);
    let mut child =
        spawn_shielded(command.stdout(Stdio::piped())).map_err(|cause| cannot_start("hdc", cause))?;
    // hiperf is waiting for the app by now, and so sees it start.
    let started = app.map_or(Ok(()), |(bundle, ability)| {
        hdc.shell(&format!("[ -s {folder}/pid ] || sleep 1")).and_then(|_| hdc.start_app(bundle, ability))
    });
    let success = match &*job.verb {
        _ if value("control").is_some() => " success.",
        "list" => "Supported events",
        "stat" => "coverage",
        _ => "hiperf record: Captured",
    };
    let has_succeeded = attend(hdc, job, &mut child, interrupts, started.is_err(), success);
    // A recorder in the background can keep the device's terminal open.
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(2) {
        std::thread::sleep(TICK);
    }
    child.kill().and_then(|()| child.wait())?;
    started?;
    Ok(if has_succeeded? { 0 } else { 1 })
}

/// Passes on what hiperf prints until it ends. True if `success` was among that.
fn attend(
    hdc: &Hdc,
    job: &Job,
    child: &mut Child,
    interrupts: &Interrupts,
    mut must_stop: bool,
    success: &str,
) -> io::Result<bool> {
    let Some(output) = child.stdout.take() else { return failure("hdc has no output") };
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let (mut last_beat, mut has_succeeded, mut complaint) = (Instant::now(), false, String::new());
    loop {
        // These fail only if the link does, which the long call shows too.
        if std::mem::take(&mut must_stop) || interrupts.take() {
            hdc.shell(&format!("[ -s {0}/pid ] || sleep 1; kill -2 $(cat {0}/pid)", job.folder)).ok();
        } else if last_beat.elapsed() > job.patience / 4 {
            hdc.shell(&format!("touch {}/beat", job.folder)).ok();
            last_beat = Instant::now();
        }
        let line = match lines.recv_timeout(TICK) {
            Ok(line) => String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned(),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Err(refusal(&complaint)),
        };
        let (text, is_last) = line.rsplit_once(MARK).map_or((&*line, false), |(text, _)| (text, true));
        has_succeeded |= text.contains(success);
        if text.starts_with("[Fail]") {
            complaint = text.into();
        }
        if !is_last || !text.is_empty() {
            let columns: Vec<_> = text.split('\t').map(printable).collect();
            writeln!(io::stdout(), "{}", columns.join("\t")).ok();
        }
        if is_last {
            return Ok(has_succeeded);
        }
    }
}
