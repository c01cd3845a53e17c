//! The near end of a link over ssh.

use crate::interrupts::{POLL_INTERVAL, spawn_without_sigint};
use crate::{GREETING, Interrupts, Job, Link, cannot_start, failure, one_line, quote};
use calor_output::ScratchDir;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

/// Ends whatever the far user's start-up files print.
const MARKER: &str = "calor-output-follows";
/// ssh's status when the connection fails.
const CONNECTION_FAILED: i32 = 255;
/// The glibc that `scripts/package` builds for.
const RELEASE_GLIBC: &str = "2.28";
/// The byte that tells the far end that this one is still there.
pub(crate) const HEARTBEAT: u8 = b'.';
/// The byte that passes on a Ctrl-C.
pub(crate) const INTERRUPT: u8 = b'i';
/// The file in a job's folder that has its status, or `lost` if the link failed first.
pub(crate) const STATUS_FILE: &str = "status";

/// A machine that the user's `ssh` reaches.
pub struct Ssh {
    options: Vec<String>,
    host: String,
    /// Holds the socket of a connection that all calls share, so that a password is asked for once.
    shared: Option<ScratchDir>,
}

impl Ssh {
    /// Adds only the options that the user's configuration leaves open.
    pub fn new(user: Option<&str>, host: &str, port: Option<u16>) -> io::Result<Self> {
        let mut options = vec!["-T".into()];
        if let Some(user) = user {
            options.extend(["-l".into(), user.into()]);
        }
        if let Some(port) = port {
            options.extend(["-p".into(), port.to_string()]);
        }
        let asked = Command::new("ssh").args(&options).args(["-G", "--", host]).stdin(Stdio::null()).output();
        let settings =
            String::from_utf8_lossy(&asked.map_err(|cause| cannot_start("ssh", cause))?.stdout).into_owned();
        let has = |start| settings.lines().any(|line| line.starts_with(start));
        if has("serveraliveinterval 0") {
            options.push("-oServerAliveInterval=10".into());
        }
        // ssh refuses to have both a configured command and ours.
        if has("remotecommand ") {
            options.push("-oRemoteCommand=none".into());
        }
        // A socket's path is short, and macOS's TMPDIR is long. Windows' ssh shares no connections.
        let can_share = cfg!(unix) && has("controlmaster ") && !has("controlpath ");
        let shared = if can_share { ScratchDir::new_in("/tmp".as_ref()).ok() } else { None };
        if let Some(folder) = &shared {
            let path = format!("-oControlPath={}/socket", folder.path().display());
            options.extend(["-oControlMaster=auto".into(), "-oControlPersist=10".into(), path]);
        }
        Ok(Self { options, host: host.into(), shared })
    }

    /// The far user's shell may be of any kind, so all that it does is start `sh`.
    fn command(&self, script: &str) -> Command {
        log::debug!(target: "Remote", "ssh {}: {script}", self.host);
        let mut command = Command::new("ssh");
        command.args(&self.options).args(["--", &self.host, &format!("exec sh -c {}", quote(script))]);
        command
    }

    fn call(&self, script: &str, input: Stdio, out: &mut dyn Write) -> io::Result<()> {
        // A pipe could be kept open by the shared connection, which outlives the call.
        let mut printed = tempfile::tempfile()?;
        let mut command = self.command(&format!("echo {MARKER}; {script}"));
        let started = command.stdin(input).stdout(Stdio::piped()).stderr(printed.try_clone()?).spawn();
        let mut child = started.map_err(|cause| cannot_start("ssh", cause))?;
        let copied = child.stdout.take().map_or(Ok(0), |output| {
            let mut output = BufReader::new(output);
            (&mut output).split(b'\n').map_while(Result::ok).find(|line| line.ends_with(MARKER.as_bytes()));
            io::copy(&mut output, out)
        });
        let status = child.wait()?;
        copied?;
        if status.success() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        printed.rewind().and_then(|()| printed.read_to_end(&mut bytes))?;
        match one_line(&String::from_utf8_lossy(&bytes)) {
            text if text.is_empty() => failure(format!("ssh ended with {status}")),
            text => failure(text),
        }
    }

    /// Whether `program` starts there and speaks this version of the protocol. If not, what it printed.
    fn check_version(&self, program: &str) -> io::Result<Result<(), String>> {
        let printed = self.shell(&format!("{} far-end --hello 2>&1; true", quote(program)))?;
        Ok(if printed.trim() == GREETING { Ok(()) } else { Err(one_line(&printed)) })
    }

    /// Why an uploaded build does not start, and the hint. `printed` is what the loader or the shell printed.
    fn explain_no_start(&self, printed: &str) -> String {
        let there = self.shell("getconf GNU_LIBC_VERSION 2>/dev/null; true").unwrap_or_default();
        let versions = printed.split("`GLIBC_").skip(1).filter_map(|rest| rest.split('\'').next());
        let numbers =
            |version: &&str| version.split('.').map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>();
        match (versions.max_by_key(numbers), there.trim()) {
            (Some(needed), there) if !there.is_empty() => format!(
                "needs glibc {needed}, and that machine has {there}; give --upload the bin/calor of a release's \
                 tarball, which needs only {RELEASE_GLIBC}, or build Calor there"
            ),
            _ => format!(
                "does not run there ({printed}); install Calor there, or give --upload a build for that machine"
            ),
        }
    }

    /// Each build has a folder of its own, and is sent once.
    fn upload(&self, build: &Path) -> io::Result<String> {
        let bytes =
            fs::read(build).map_err(|cause| io::Error::other(format!("{}: {cause}", build.display())))?;
        let hash = twox_hash::XxHash3_128::oneshot(&bytes);
        let folder = self.shell(&format!(
            r#"folder="${{XDG_CACHE_HOME:-$HOME/.cache}}/calor/bin/{hash:032x}"; mkdir -p "$folder" && printf %s "$folder""#
        ))?;
        let program = format!("{folder}/calor");
        if !self.has_file(&program)? {
            self.send(build, &program)?;
        }
        if let Err(printed) = self.check_version(&program)? {
            self.remove_folder(&folder)?;
            return failure(format!("{} {}", build.display(), self.explain_no_start(&printed)));
        }
        Ok(program)
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        if self.shared.is_some() {
            Command::new("ssh").args(&self.options).args(["-O", "exit", "--", &self.host]).output().ok();
        }
    }
}

impl Link for Ssh {
    fn shell(&self, script: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.call(script, Stdio::null(), &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The file gets its name only once it is whole.
    fn send(&self, local: &Path, remote: &str) -> io::Result<()> {
        let (file, place) = (File::open(local)?, quote(remote));
        let script = format!(
            r#"part={place}.$$; cat >"$part" && [ $(wc -c <"$part") = {} ] && chmod 700 "$part" && mv "$part" {place} || {{ rm -f "$part"; exit 1; }}"#,
            file.metadata()?.len()
        );
        self.call(&script, file.into(), &mut io::sink())
    }

    fn fetch(&self, remote: &str, local: &Path) -> io::Result<()> {
        let place = quote(remote);
        let script = format!("[ -f {place} ] || {{ echo there is no such file >&2; exit 1; }}; cat <{place}");
        self.call(&script, Stdio::null(), &mut File::create(local)?)
    }

    fn make_folder(&self) -> io::Result<String> {
        Ok(self.shell(r#"mktemp -d "${TMPDIR:-/tmp}/calor-XXXXXX""#)?.trim_end_matches('\n').into())
    }

    fn profiler(&self, upload: Option<&Path>) -> io::Result<String> {
        if let Some(build) = upload {
            return self.upload(build);
        }
        // A shell that ssh starts for a command has the system's PATH alone.
        let found = self.shell(&format!(
            r#"uname -sm; for calor in calor "$HOME/.local/bin/calor" "$HOME/.cargo/bin/calor"; do [ "$("$calor" far-end --hello 2>&1)" != "{GREETING}" ] || echo "$calor"; done"#
        ))?;
        let mut lines = found.lines();
        match (lines.next().unwrap_or_default(), lines.next()) {
            (_, Some(installed)) => Ok(installed.into()),
            (system, _) if !system.starts_with("Linux ") => {
                failure(format!("recording needs Linux, and that is {system}"))
            }
            (system, _) if cfg!(target_os = "linux") && system.ends_with(std::env::consts::ARCH) => {
                self.upload(&std::env::current_exe()?)
            }
            (system, _) => failure(format!(
                "Calor is not installed there; install it, or give --upload a build for {system}"
            )),
        }
    }

    /// The arguments go as JSON on standard input, so no shell sees them.
    fn run(&self, job: &Job, interrupts: &Interrupts) -> io::Result<u8> {
        let flags = job.flags.iter().map(|flag| match &flag.value {
            Some(value) => format!("{}={value}", flag.name),
            None => flag.name.clone(),
        });
        let arguments: Vec<_> = [job.verb.clone()]
            .into_iter()
            .chain(flags)
            .chain(["--".into()])
            .chain(job.words.clone())
            .collect();
        let order = serde_json::to_string(&(arguments, &job.folder, job.silence_timeout.as_millis() as u64))?;
        let mut command = self.command(&format!("exec {} far-end", quote(&job.program)));
        let mut child = spawn_without_sigint(command.stdin(Stdio::piped()))
            .map_err(|cause| cannot_start("ssh", cause))?;
        let Some(mut input) = child.stdin.take() else { return failure("ssh has no input") };
        // A write fails only if ssh has ended, and then its status says why.
        writeln!(input, "{order}").ok();
        let mut last_heartbeat = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            } else if interrupts.wait(Some(POLL_INTERVAL)) {
                input.write_all(&[INTERRUPT]).ok();
            } else if last_heartbeat.elapsed() > job.silence_timeout / 8 {
                input.write_all(&[HEARTBEAT]).ok();
                last_heartbeat = Instant::now();
            }
        };
        if let Some(code) = status.code().filter(|&code| code != CONNECTION_FAILED) {
            return Ok(code as u8);
        }
        // The command may have had that status itself.
        let told = self.shell(&format!("cat {}/{STATUS_FILE}", quote(&job.folder)));
        match told.ok().and_then(|status| status.trim().parse().ok()) {
            Some(status) => Ok(status),
            None => failure("the connection broke"),
        }
    }
}
