//! Runs a recorder, and watches it from outside.

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::time::ClockId;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The id of the user `nobody`, and of its group.
const NOBODY: u32 = 65534;

#[derive(Clone)]
pub struct Bench {
    pub calor: PathBuf,
    /// The working folder of every command.
    pub folder: PathBuf,
    pub frequency: u32,
    /// The id under which commands run, if that is not the benchmark's own.
    pub user: Option<u32>,
}

/// What a recorder cost.
pub struct Watched {
    /// From the program's exit to the recorder's.
    pub after_exit: Duration,
    /// The CPU time of the recorder's own threads.
    pub cpu: Duration,
    /// The peak of its resident anonymous memory.
    pub heap_bytes: u64,
}

/// The time and the peak of memory that a command took.
pub struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
}

pub struct SampleCounts {
    pub taken: u64,
    pub lost: u64,
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.into()).collect()
}

impl Bench {
    pub fn at(&self, frequency: u32) -> Self {
        Self { frequency, ..self.clone() }
    }

    /// A bench whose commands run without privileges. The folder, as it is now, becomes that user's.
    pub fn for_ordinary_user(&self) -> Result<Self> {
        if !nix::unistd::geteuid().is_root() {
            return Ok(self.clone());
        }
        self.output(&words(&["chown", "-R", &format!("{NOBODY}:{NOBODY}"), "."]))?;
        Ok(Self { user: Some(NOBODY), ..self.clone() })
    }

    pub fn calor(&self, arguments: &[&str]) -> Vec<String> {
        words(&[&[&*self.calor.to_string_lossy()], arguments].concat())
    }

    pub fn calor_record(&self, options: &[&str], program: &[String]) -> Vec<String> {
        [
            self.calor(&["record", "-f", &self.frequency.to_string()]),
            words(options),
            words(&["--"]),
            program.into(),
        ]
        .concat()
    }

    /// `-N` keeps perf from copying every binary into its cache, which only the first run would pay for.
    pub fn perf_record(&self, options: &[&str], program: &[String]) -> Vec<String> {
        fs::remove_file(self.folder.join("perf.data")).ok();
        let perf = words(&["perf", "record", "-N", "-o", "perf.data", "-F", &self.frequency.to_string()]);
        // Linux 7.3 refuses an ordinary user the call chains of the kernel, which perf 6.1 asks for by default.
        let is_root = self.user.is_none() && nix::unistd::geteuid().is_root();
        let allowed = if is_root { Vec::new() } else { words(&["--user-callchains"]) };
        [perf, allowed, words(options), words(&["--"]), program.into()].concat()
    }

    fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.folder)
            .env_remove("DEBUGINFOD_URLS")
            .stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("HOME", &self.folder);
        }
        command
    }

    /// The standard output of a command that must succeed.
    pub fn output(&self, words: &[String]) -> Result<String> {
        let output = self.command(words).output().with_context(|| format!("cannot run {}", words[0]))?;
        ensure!(
            output.status.success(),
            "{} failed: {}",
            words.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn timed(&self, words: &[String]) -> Result<(String, Duration)> {
        let start = Instant::now();
        Ok((self.output(words)?, start.elapsed()))
    }

    /// The median time of five runs, and the peak of resident memory in the last.
    pub fn time_and_memory(&self, command: &[String]) -> Result<Cost> {
        let command = [&words(&["time", "-f", "%M", "-o", "peak"]), command].concat();
        let mut times = (0..5).map(|_| Ok(self.timed(&command)?.1)).collect::<Result<Vec<_>>>()?;
        times.sort();
        let kilobytes: f64 = fs::read_to_string(self.folder.join("peak"))?.trim().parse()?;
        Ok(Cost { seconds: times[2].as_secs_f64(), megabytes: kilobytes / 1e3 })
    }

    pub fn size(&self, file: &str) -> Result<u64> {
        Ok(fs::metadata(self.folder.join(file))?.len())
    }

    /// `calor info --json` of the last recording.
    pub fn info(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.output(&self.calor(&["info", "--json"]))?)?)
    }

    /// The samples of the last recording's main event.
    pub fn sample_counts(&self) -> Result<SampleCounts> {
        let info = self.info()?;
        Ok(SampleCounts {
            taken: info["events"][0]["samples"].as_u64().unwrap_or(0),
            lost: info["lost_samples"].as_u64().unwrap_or(0),
        })
    }

    /// Runs a recorder whose program lasts for at least some milliseconds.
    pub fn watch(&self, words: &[String]) -> Result<Watched> {
        let mut recorder = self.command(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let pid = recorder.id();
        let recorder_exit = exit_of(pid)?;
        let program_exit = loop {
            ensure!(!has_exited(&recorder_exit, 1), "{} ended at once", words.join(" "));
            if let Some(program) = first_child(pid) {
                break exit_of(program)?;
            }
        };
        let mut heap_bytes = 0;
        let [program_ended, recorder_ended] = [program_exit, recorder_exit].map(|exit| {
            while !has_exited(&exit, 20) {
                heap_bytes = heap_bytes.max(anonymous_bytes(pid).unwrap_or(0));
            }
            Instant::now()
        });
        // A process's CPU clock can still be read while it is a zombie.
        let cpu = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32))?.now()?.into();
        ensure!(recorder.wait()?.success(), "{} failed", words.join(" "));
        Ok(Watched { after_exit: recorder_ended - program_ended, cpu, heap_bytes })
    }
}

fn exit_of(pid: u32) -> Result<OwnedFd> {
    Ok(pidfd_open(Pid::from_raw(pid as i32).context("pid 0")?, PidfdFlags::empty())?)
}

fn has_exited(exit: &OwnedFd, within_ms: u8) -> bool {
    poll(&mut [PollFd::new(exit.as_fd(), PollFlags::POLLIN)], within_ms) == Ok(1)
}

/// The program that a recorder has launched. Calor has one more child, an idle `cat`, which is named `calor` until its `exec`.
fn first_child(pid: u32) -> Option<u32> {
    let is_program = |child: &u32| {
        fs::read_to_string(format!("/proc/{child}/comm"))
            .is_ok_and(|name| name != "cat\n" && name != "calor\n")
    };
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    threads.find_map(|thread| {
        let children = fs::read_to_string(thread.path().join("children")).ok()?;
        children.split(' ').filter_map(|child| child.parse().ok()).find(is_program)
    })
}

fn anonymous_bytes(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
