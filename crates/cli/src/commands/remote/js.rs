//! `calor record --remote hdc --js`

use super::args::{Args, JsWay, RecordArgs};
use crate::commands::inspect;
use crate::flags::flag;
use crate::target::ProcessArgs;
use crate::text::say;
use anyhow::{Context, Result, bail, ensure};
use calor_remote::arkts::{self, BUNDLE, PROPERTIES, ProfileFiles};
use calor_remote::{Hdc, Interrupts, Link, RemoteAddress, debuggers};
use std::io::{self, Write};
use std::time::SystemTime;

pub fn record_js(
    args: &Args,
    device: &RecordArgs,
    target: &ProcessArgs,
    plan: inspect::DebuggerPlan,
) -> Result<()> {
    let (Some(address @ RemoteAddress::Hdc(key)), Some(way)) = (&args.address, device.js) else {
        bail!("--js needs --remote hdc")
    };
    flag("--patience", args.patience.is_some()).excludes("--js", true)?;
    flag("-f", plan.frequency.is_some()).needs("--js=debugger", way == JsWay::Debugger)?;
    flag("-p", !target.pid.is_empty())
        .needs("--js=debugger; the other ways need --app, to find its files", way == JsWay::Debugger)?;
    ensure!(target.app.len() + target.pid.len() == 1, "--js needs one app: give --app BUNDLE");
    plan.check_files()?;
    let hdc = args.device(key.as_deref(), device.ability.as_deref()).with_context(|| address.to_string())?;
    let bundle = target.app.first().map_or("", String::as_str);
    let app = App { hdc: &hdc, bundle, may_reboot: device.yes, plan };
    match way {
        JsWay::Debugger => app.through_debuggers(target.pid.first().copied()),
        JsWay::Signal => app.between_signals(),
        JsWay::ColdStart => app.cold_start(),
    }
    .with_context(|| address.to_string())
}

struct App<'a> {
    hdc: &'a Hdc,
    bundle: &'a str,
    may_reboot: bool,
    plan: inspect::DebuggerPlan,
}

impl App<'_> {
    /// Returns its process.
    fn start(&self, interrupts: &Interrupts) -> Result<u32> {
        if let Some(ability) = &self.hdc.ability {
            self.hdc.stop_app(self.bundle)?;
            self.hdc.start_app(self.bundle, ability)?;
        } else if self.hdc.pids(self.bundle)?.is_empty() {
            say(&format!("start {} on the device; --ability would do that", self.bundle));
        }
        Ok(arkts::wait_for_app(self.hdc, self.bundle, interrupts)?)
    }

    fn through_debuggers(self, pid: Option<u32>) -> Result<()> {
        let interrupts = Interrupts::catch()?;
        let pid = pid.map_or_else(|| self.start(&interrupts), Ok)?;
        let forwards = debuggers::forward_all(self.hdc, pid, &interrupts)?;
        let threads = forwards.iter().map(|forward| inspect::Debugger {
            endpoint: forward.endpoint(),
            thread: Some(forward.worker.map_or("main".into(), |id| format!("worker {id}"))),
            is_optional: forward.worker.is_some(),
        });
        let command = if self.bundle.is_empty() { format!("process {pid}") } else { self.bundle.into() };
        inspect::run_through(&self.plan, threads.collect(), vec![command], false)
    }

    fn ask_to_reboot(&self) -> Result<()> {
        if self.may_reboot {
            return Ok(());
        }
        write!(io::stderr(), "calor: this sets {PROPERTIES} and reboots the device. Go on? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(
            ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
            "the device is left as it was; --yes answers for you"
        );
        Ok(())
    }

    fn between_signals(&self) -> Result<()> {
        let is_ready = arkts::takes_signals(self.hdc)?;
        if !is_ready {
            self.ask_to_reboot()?;
        }
        let interrupts = Interrupts::catch()?;
        if !is_ready {
            arkts::set_parameter(self.hdc, PROPERTIES, &format!("{:#x}", arkts::ON_SIGNAL))?;
            say(&format!(
                "rebooting. The device stays ready until `hdc shell param set {PROPERTIES} {:#x}`",
                arkts::USUAL
            ));
            arkts::reboot(self.hdc, &interrupts)?;
        }
        let (pid, before) = (self.start(&interrupts)?, ProfileFiles::of(self.hdc, self.bundle)?);
        arkts::toggle(self.hdc, pid, &interrupts)?;
        self.finish(pid, &before, 1, &interrupts)
    }

    fn cold_start(&self) -> Result<()> {
        self.ask_to_reboot()?;
        let (interrupts, hdc) = (Interrupts::catch()?, self.hdc);
        let earlier = arkts::parameter(hdc, PROPERTIES)?.unwrap_or(format!("{:#x}", arkts::USUAL));
        let earlier_bundle = arkts::parameter(hdc, BUNDLE)?;
        arkts::set_parameter(hdc, PROPERTIES, &format!("{:#x}", arkts::COLD_START))?;
        let record = || {
            arkts::set_parameter(hdc, BUNDLE, self.bundle)?;
            say("rebooting");
            arkts::reboot(hdc, &interrupts)?;
            let before = ProfileFiles::of(hdc, self.bundle)?;
            self.finish(self.start(&interrupts)?, &before, 0, &interrupts)
        };
        let recorded = record();
        // The bundle's name does nothing by itself, and a parameter cannot be unset.
        let restored = arkts::set_parameter(hdc, PROPERTIES, &earlier).and_then(|()| {
            earlier_bundle.map_or(Ok(()), |bundle| arkts::set_parameter(hdc, BUNDLE, &bundle))
        });
        match restored {
            Ok(()) => say(&format!("{PROPERTIES} is {earlier} again, from the next reboot on")),
            Err(cause) => say(&format!("{cause}; run `hdc shell param set {PROPERTIES} {earlier}`")),
        }
        recorded
    }

    /// Stops the profiler that is running, and makes one profile of its files. Their names have a worker's id,
    /// and then so many `counts`.
    fn finish(&self, pid: u32, before: &ProfileFiles, counts: usize, interrupts: &Interrupts) -> Result<()> {
        let started_at = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        say(&format!("recording {}. Ctrl-C stops.", self.bundle));
        interrupts.wait(self.plan.duration);
        arkts::toggle(self.hdc, pid, interrupts)?;
        let (paths, folder) =
            (before.wait_for_new(self.hdc, self.bundle, interrupts)?, calor_output::ScratchDir::new()?);
        let read = |path: &String| {
            let local = folder.path().join("thread");
            self.hdc.fetch(path, &local)?;
            let numbers =
                path.rsplit_once(self.bundle).map_or("", |(_, rest)| rest.trim_end_matches(".cpuprofile"));
            let name = match numbers.split('_').skip(1).collect::<Vec<_>>() {
                numbers if numbers.len() > counts => format!("worker {}", numbers[0]),
                _ => "main".into(),
            };
            anyhow::Ok((name, serde_json::from_slice(&std::fs::read(local)?)?))
        };
        let threads = paths.iter().map(|path| read(path).with_context(|| format!("cannot read {path}")));
        let mut profile = calor_formats::cpuprofile::from_threads(threads.collect::<Result<_>>()?, None)
            .with_context(|| format!("cannot read {}", paths.join(", ")))?;
        profile.run.command = vec![self.bundle.into()];
        profile.run.started_at = started_at;
        self.plan.save(&self.plan.reserve(None)?, profile)
    }
}
