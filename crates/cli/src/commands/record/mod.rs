//! `calor record`
//!
//! ```text
//! args ─▶ check ─▶ plan ─▶ local: a sink, calor_record::record ─▶ finisher ─▶ ending
//! ```

mod args;
mod check;
#[cfg(target_os = "linux")]
mod destination;
#[cfg(target_os = "linux")]
mod finisher;
#[cfg(target_os = "linux")]
mod latest;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod plan;
mod values;

pub use args::Args;

use super::ending::Presentation;
use super::inspect;
use super::push::{self, PushPlan};
use crate::commands::remote::{self, ProfileOutputs, RemoteOutputs, RemoteResult, Request};
use crate::control::{ControlRequest, Word};
use crate::flags::{FlagSet, Flags, flag};
use crate::target::ProcessArgs;
use anyhow::Result;
use args::{ControlArgs, DebuggerArgs, DurationArgs, FileArgs, PushArgs, RateArgs, ShowArgs, TriggerArgs};
use calor_fleet::PushTarget;
use calor_remote::RemoteAddress;
use std::process::ExitCode;

pub fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    args.remote.check()?;
    args.device.check(&args.remote, args.target.has_app())?;
    if !args.debugger.inspect.is_empty() {
        flag("--every", args.schedule.every.is_some()).excludes(
            "--inspect, whose engine gives samples only when it is stopped; record its process with -p",
            true,
        )?;
        flags.allow_only(
            debugger_flags().and::<DebuggerArgs>().and::<TriggerArgs>().and::<PushArgs>(),
            "--inspect",
        )?;
        inspect::run(&args.debugger_plan()?, &args.debugger.inspect)?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.device.js.is_some() {
        let allowed = debugger_flags().and::<remote::Args>().and::<remote::RecordArgs>().and::<ProcessArgs>();
        flags.allow_only(allowed, "--js")?;
        remote::record_js(&args.remote, &args.device, &args.target.processes, args.debugger_plan()?)?;
        return Ok(ExitCode::SUCCESS);
    }
    match args.control() {
        Some(request) if request.is_order() => check_order(args, request.word, flags)?,
        _ => {
            #[cfg(target_os = "linux")]
            if args.remote.address.is_none() {
                plan::check_events(args)?;
            }
            args.check()?;
        }
    }
    match &args.remote.address {
        Some(address) => run_remotely(args, address, flags),
        #[cfg(target_os = "linux")]
        None => local::run(args).map(ExitCode::from),
        #[cfg(not(target_os = "linux"))]
        None => {
            anyhow::bail!("recording this machine's programs needs Linux; here, give --remote or --inspect")
        }
    }
}

/// The flags that a JavaScript engine's own profiler can serve.
fn debugger_flags() -> FlagSet {
    FlagSet::of::<FileArgs>().and::<ShowArgs>().and::<DurationArgs>().and::<RateArgs>()
}

fn check_order(args: &Args, word: Word, flags: &Flags) -> Result<()> {
    let mut allowed = FlagSet::of::<ControlArgs>().and::<remote::Args>();
    if word == Word::Output {
        allowed = allowed.and::<FileArgs>();
    }
    flags.allow_only(allowed, &word.refusal())?;
    flag("--force", args.file.force).needs("-o", args.file.output.is_some())?;
    Ok(())
}

fn run_remotely(args: &Args, address: &RemoteAddress, flags: &Flags) -> Result<ExitCode> {
    flag("--every", args.schedule.every.is_some())
        .excludes("--remote, which ends with its connection; run Calor on that machine, with --push", true)?;
    flag("--toggle-signal", args.trigger.toggle_signal.is_some())
        .excludes("--remote; --control starts and stops a recorder on another machine", true)?;
    let profile = ProfileOutputs {
        html: args.show.html.clone(),
        report: args.show.report,
        quiet: args.show.quiet,
        is_raw: args.stacks.disable_unwind,
        libraries: args.device.lib.clone(),
        force: args.file.force,
        reserved: None,
    };
    let request = Request {
        control: args.control(),
        ability: args.device.ability.as_deref(),
        served_here: FlagSet::of::<FileArgs>().and::<ShowArgs>().and::<remote::RecordArgs>(),
        ..Request::new("record", address, &args.remote, flags)
    };
    request.run(RemoteOutputs { output: args.file.output.clone(), result: RemoteResult::Profile(profile) })
}

impl Args {
    fn control(&self) -> Option<ControlRequest<'_>> {
        ControlRequest::new(self.service.control, self.service.name.as_deref())
    }

    fn presentation(&self) -> Presentation {
        Presentation { summary: !self.show.quiet, report: self.show.report }
    }

    fn push_plan(&self) -> Result<Option<PushPlan>> {
        let Some(url) = &self.push.push else { return Ok(None) };
        let target = PushTarget::new(url, self.push.retention.unwrap_or(push::RETENTION))?;
        Ok(Some(PushPlan { target, labels: self.push.label.clone() }))
    }

    fn debugger_plan(&self) -> Result<inspect::DebuggerPlan> {
        self.check_push()?;
        Ok(inspect::DebuggerPlan {
            push: self.push_plan()?,
            output: self.output().into(),
            html: self.show.html.clone(),
            force: self.file.force,
            presentation: self.presentation(),
            duration: self.length.duration,
            frequency: self.rate.frequency,
            toggle_signal: self.trigger.toggle_signal,
        })
    }
}
