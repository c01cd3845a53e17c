//! `--remote`: has another machine do the work, and brings the result back.

mod args;
mod js;
mod outputs;
mod session;

pub use args::{Args, RecordArgs};
pub use js::record_js;
pub use outputs::{ProfileOutputs, RemoteOutputs, RemoteResult};

use crate::control::{ControlRequest, Word};
use crate::flags::{DumpOptions, FlagSet, Flags, flag};
use crate::text::say;
use anyhow::{Context, Result, anyhow};
use calor_remote::{GivenFlag, Interrupts, Job, Link, RemoteAddress};
use session::{RemoteSession, SessionFile};
use std::process::ExitCode;

/// A subcommand that another machine is to carry out.
pub struct Request<'a> {
    pub verb: &'a str,
    pub address: &'a RemoteAddress,
    pub args: &'a Args,
    pub flags: &'a Flags,
    /// The flags that are not passed on, beside those about the link.
    pub served_here: FlagSet,
    pub control: Option<ControlRequest<'a>>,
    pub ability: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub fn new(verb: &'a str, address: &'a RemoteAddress, args: &'a Args, flags: &'a Flags) -> Self {
        Self { verb, address, args, flags, served_here: FlagSet::default(), control: None, ability: None }
    }

    pub fn run(&self, wanted: RemoteOutputs) -> Result<ExitCode> {
        let status = match self.control {
            Some(request) if request.is_order() => self.order(request, wanted)?,
            _ => self.begin(wanted)?,
        };
        Ok(status.into())
    }

    fn is_device(&self) -> bool {
        matches!(self.address, RemoteAddress::Hdc(_))
    }

    fn job(&self, program: &str, folder: &str) -> Result<Job> {
        let kept = FlagSet::of::<Args>().and::<DumpOptions>().union(&self.served_here);
        let (flags, words) = self.flags.to_pass_on(&kept)?;
        Ok(Job {
            program: program.into(),
            verb: self.verb.into(),
            flags,
            words,
            folder: folder.into(),
            silence_timeout: self.args.silence_timeout(),
        })
    }

    fn begin(&self, wanted: RemoteOutputs) -> Result<u8> {
        let (wanted, there) = (wanted.checked(self.control.is_some())?, || self.address.to_string());
        let mut job = self.job("", "")?;
        let link = self.args.connect(self.address, self.ability)?;
        job.program = link.profiler(self.args.upload.as_deref()).with_context(there)?;
        job.folder = link.make_folder().with_context(there)?;
        let file = wanted.remote_file_name(self.is_device()).map(|name| format!("{}/{name}", job.folder));
        job.flags.extend(file.as_deref().map(|file| GivenFlag::new("output", Some(file))));
        let session =
            RemoteSession { program: job.program.clone(), folder: job.folder.clone(), file, wanted };
        let status = self
            .add_remote_flags(&*link, &mut job, &session.wanted)
            .and_then(|()| link.run(&job, &Interrupts::catch()?));
        match (status, self.control) {
            (Err(cause), _) => Err(self.explain_loss(&*link, cause, &session)),
            (Ok(0), Some(ControlRequest { name, .. })) => {
                let earlier = SessionFile::of(self.address, self.verb, name)?.replace(&session)?;
                if let Some(file) = earlier.and_then(|earlier| earlier.file) {
                    say(&format!(
                        "what was prepared under this name before was never stopped; its result may be in {file} there"
                    ));
                }
                Ok(0)
            }
            (Ok(status), _) => {
                let has_come = self.fetch_result(&*link, &session, status == 0)?;
                link.remove_folder(&session.folder).ok();
                Ok(if has_come && self.is_device() { 0 } else { status })
            }
        }
    }

    /// Adds what the remote profiler needs for this side's flags.
    fn add_remote_flags(
        &self,
        link: &dyn Link,
        job: &mut Job,
        wanted: &RemoteOutputs,
    ) -> std::io::Result<()> {
        let RemoteResult::Profile(profile) = &wanted.result else { return Ok(()) };
        if !self.is_device() {
            // Its summary would have the remote side's paths.
            job.flags.push(GivenFlag::new("quiet", None));
            return Ok(());
        }
        for same_name in calor_binary::Locator::new(&profile.libraries)?.by_name() {
            // hiperf looks for a file by its name, and so two of one name need two folders.
            for (number, library) in same_name.iter().enumerate() {
                let folder = format!("{}/local_libs_{number}", job.folder);
                let flag = GivenFlag::new("symbol_dir", Some(&folder));
                if !job.flags.contains(&flag) {
                    link.shell(&format!("mkdir {folder}"))?;
                    job.flags.push(flag);
                }
                link.send(
                    library,
                    &format!("{folder}/{}", library.file_name().unwrap_or_default().display()),
                )?;
            }
        }
        Ok(())
    }

    fn order(&self, ControlRequest { word, name }: ControlRequest<'_>, wanted: RemoteOutputs) -> Result<u8> {
        flag("--upload", self.args.upload.is_some()).excludes(&word.refusal(), true)?;
        let session_file = SessionFile::of(self.address, self.verb, name)?;
        let mut session = session_file.read()?.with_context(|| {
            format!("this user has prepared nothing named {name} on {} from this machine", self.address)
        })?;
        if let (Word::Output, Some(_)) = (word, &wanted.output) {
            if let (RemoteResult::Profile(prepared), RemoteResult::Profile(now)) =
                (&mut session.wanted.result, &wanted.result)
            {
                prepared.force = now.force;
            }
            session.wanted = RemoteOutputs { output: wanted.output, ..session.wanted }.checked(false)?;
        }
        let link = self.args.connect(self.address, None)?;
        let job = self.job(&session.program, &session.folder)?;
        let status = link.run(&job, &Interrupts::catch()?).with_context(|| self.address.to_string())?;
        match word {
            Word::Output if status == 0 => {
                self.fetch_result(&*link, &session, true)?;
                if let Some(file) = session.file {
                    link.shell(&format!("rm {}", calor_remote::quote(&file)))?;
                }
                Ok(0)
            }
            // A recorder that has ended by itself answers no more, and has left its file all the same.
            Word::Stop => {
                let has_come = self.fetch_result(&*link, &session, false)?;
                link.remove_folder(&session.folder).ok();
                session_file.remove().map(|()| if has_come { 0 } else { status })
            }
            _ => Ok(status),
        }
    }

    /// False if there is no file, as when the remote side has refused the job.
    fn fetch_result(&self, link: &dyn Link, session: &RemoteSession, is_due: bool) -> Result<bool> {
        let Some(file) = &session.file else { return Ok(false) };
        let fetch = || {
            if !is_due && !link.has_file(file)? {
                return Ok(false);
            }
            session.wanted.fetch(link, file, self.is_device()).map(|()| true)
        };
        fetch().map_err(|cause| anyhow!("{cause:#}. The result is still in {file} on {}", self.address))
    }

    fn explain_loss(&self, link: &dyn Link, cause: std::io::Error, session: &RemoteSession) -> anyhow::Error {
        let address = self.address;
        // Both kinds of far end leave a file of their own as they start.
        let never_started = link
            .shell(&format!("cd {} && [ ! -e status ] && [ ! -e pid ]", calor_remote::quote(&session.folder)))
            .is_ok();
        if never_started {
            link.remove_folder(&session.folder).ok();
        }
        match &session.file {
            Some(file) if !never_started => anyhow!(
                "{address}: {cause}. The work there stops within {} s, and what it has by then is in {file}",
                self.args.silence_timeout().as_secs()
            ),
            _ => anyhow!("{address}: {cause}"),
        }
    }
}
