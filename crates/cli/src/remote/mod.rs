//! `--remote`: has another machine do the work, and brings the result back.

mod args;
mod arrival;
mod js;
mod ticket;

pub use args::{Args, RecordArgs};
pub use arrival::{Outcome, ProfileWish, Wish};
pub use js::record_js;

use crate::control::Word;
use crate::flags::Flags;
use crate::text::say;
use anyhow::{Context, Result, anyhow};
use calor_remote::{Address, Given, Interrupts, Job, Link};
use std::process::ExitCode;
use std::time::Duration;
use ticket::{Ticket, Tickets};

/// The flags that are about the link.
const OF_LINK: [&str; 4] = ["remote", "upload", "patience", "not_hdc_root"];
/// Those that are served on this side.
const NEAR: [&str; 9] =
    ["output", "force", "html", "report", "quiet", "append", "lib", "ability", "dumpoptions"];

pub struct Request<'a> {
    pub verb: &'a str,
    pub address: &'a Address,
    pub args: &'a Args,
    pub flags: &'a Flags,
    /// With the value of `--name`.
    pub control: Option<(Word, &'a str)>,
    pub ability: Option<&'a str>,
}

impl Request<'_> {
    pub fn run(&self, wish: Wish) -> Result<ExitCode> {
        self.flags.refuse(&["every", "toggle_signal"], "--remote; run Calor on that machine for it")?;
        match self.control {
            None | Some((Word::Prepare, _)) => self.begin(wish),
            Some((word, name)) => self.order(word, name, wish),
        }
        .map(Into::into)
    }

    fn is_device(&self) -> bool {
        matches!(self.address, Address::Hdc(_))
    }

    fn job(&self, program: &str, folder: &str) -> Result<Job> {
        let (flags, words) = self.flags.to_pass_on(&[&OF_LINK[..], &NEAR].concat())?;
        let patience = Duration::from_secs(self.args.patience);
        Ok(Job {
            program: program.into(),
            verb: self.verb.into(),
            flags,
            words,
            folder: folder.into(),
            patience,
        })
    }

    fn begin(&self, wish: Wish) -> Result<u8> {
        let (wish, there) = (wish.checked(self.control.is_some())?, || self.address.to_string());
        let mut job = self.job("", "")?;
        let link = self.args.connect(self.address, self.ability)?;
        job.program =
            link.profiler(self.args.upload.as_deref(), &crate::library::beside).with_context(there)?;
        job.folder = link.make_folder().with_context(there)?;
        let file = wish.far_name(self.is_device()).map(|name| format!("{}/{name}", job.folder));
        job.flags.extend(file.as_deref().map(|file| Given::new("output", Some(file))));
        let ticket = Ticket { program: job.program.clone(), folder: job.folder.clone(), file, wish };
        let status =
            self.equip(&*link, &mut job, &ticket.wish).and_then(|()| link.run(&job, &Interrupts::catch()?));
        match (status, self.control) {
            (Err(cause), _) => Err(self.explain_loss(&*link, cause, &ticket)),
            (Ok(0), Some((_, name))) => {
                let earlier = Tickets::of(self.address, self.verb, name)?.replace(&ticket)?;
                if let Some(file) = earlier.and_then(|earlier| earlier.file) {
                    say(&format!(
                        "what was prepared under this name before was never stopped; its result may be in {file} there"
                    ));
                }
                Ok(0)
            }
            (Ok(status), _) => {
                let has_come = self.bring_back(&*link, &ticket, status == 0)?;
                link.remove_folder(&ticket.folder).ok();
                Ok(if has_come && self.is_device() { 0 } else { status })
            }
        }
    }

    /// Adds what the far profiler needs for this side's flags.
    fn equip(&self, link: &dyn Link, job: &mut Job, wish: &Wish) -> std::io::Result<()> {
        let Outcome::Profile(profile) = &wish.result else { return Ok(()) };
        if !self.is_device() {
            // Its summary would have the far side's paths.
            job.flags.push(Given::new("quiet", None));
            return Ok(());
        }
        for same_name in calor_binary::Locator::new(&profile.libraries)?.by_name() {
            // hiperf looks for a file by its name, and so two of one name need two folders.
            for (number, library) in same_name.iter().enumerate() {
                let folder = format!("{}/local_libs_{number}", job.folder);
                let flag = Given::new("symbol_dir", Some(&folder));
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

    fn order(&self, word: Word, name: &str, wish: Wish) -> Result<u8> {
        let allowed = [
            &OF_LINK[..],
            &["control", "name"],
            if word == Word::Output { &["output", "force"] } else { &[] },
        ]
        .concat();
        self.flags.allow_only(&allowed, &word.as_obstacle())?;
        self.flags.refuse(&["upload"], &word.as_obstacle())?;
        let tickets = Tickets::of(self.address, self.verb, name)?;
        let mut ticket = tickets.read()?.with_context(|| {
            format!("this user has prepared nothing named {name} on {} from this machine", self.address)
        })?;
        self.flags.require(&[("force", self.flags.has("output"), "-o")])?;
        if self.flags.has("output") {
            if let Outcome::Profile(profile) = &mut ticket.wish.result {
                profile.force = self.flags.has("force");
            }
            ticket.wish = Wish { output: wish.output, ..ticket.wish }.checked(false)?;
        }
        let link = self.args.connect(self.address, None)?;
        let job = self.job(&ticket.program, &ticket.folder)?;
        let status = link.run(&job, &Interrupts::catch()?).with_context(|| self.address.to_string())?;
        match word {
            Word::Output if status == 0 => {
                self.bring_back(&*link, &ticket, true)?;
                ticket
                    .file
                    .map(|file| link.shell(&format!("rm {}", calor_remote::quote(&file))))
                    .transpose()?;
                Ok(0)
            }
            // A recorder that has ended by itself answers no more, and has left its file all the same.
            Word::Stop => {
                let has_come = self.bring_back(&*link, &ticket, false)?;
                link.remove_folder(&ticket.folder).ok();
                tickets.remove().map(|()| if has_come { 0 } else { status })
            }
            _ => Ok(status),
        }
    }

    /// False if there is no file, as when the far side has refused the job.
    fn bring_back(&self, link: &dyn Link, ticket: &Ticket, is_due: bool) -> Result<bool> {
        let Some(file) = &ticket.file else { return Ok(false) };
        let arrive = || {
            let is_there = is_due || link.has_file(file)?;
            is_there.then(|| ticket.wish.fetch(link, file, self.is_device())).transpose().map(|_| is_there)
        };
        arrive().map_err(|cause| anyhow!("{cause:#}. The result is still in {file} on {}", self.address))
    }

    fn explain_loss(&self, link: &dyn Link, cause: std::io::Error, ticket: &Ticket) -> anyhow::Error {
        let address = self.address;
        // Both kinds of far end leave a file of their own as they start.
        let never_started = link
            .shell(&format!("cd {} && [ ! -e status ] && [ ! -e pid ]", calor_remote::quote(&ticket.folder)))
            .is_ok();
        if never_started {
            link.remove_folder(&ticket.folder).ok();
        }
        match &ticket.file {
            Some(file) if !never_started => anyhow!(
                "{address}: {cause}. The work there stops within {} s, and what it has by then is in {file}",
                self.args.patience
            ),
            _ => anyhow!("{address}: {cause}"),
        }
    }
}
