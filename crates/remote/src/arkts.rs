//! The steps on a device that make an ArkTS app give CPU profiles.

use crate::interrupts::wait_for;
use crate::{Hdc, Interrupts, Link, failure, quote};
use std::io;
use std::time::{Duration, Instant};

/// The virtual machine's switches. A change takes a reboot.
pub const PROPERTIES: &str = "persist.ark.properties";
/// The app whose cold start is profiled.
pub const BUNDLE: &str = "persist.ark.arkbundlename";
/// What [`PROPERTIES`] holds unless it was set.
pub const USUAL: u32 = 0x105c;
/// Signal 39 starts and stops the profiler of the main thread and of the workers.
pub const ON_SIGNAL: u32 = 0x6505c;
/// Their profilers start with the app, and signal 39 stops them.
pub const COLD_START: u32 = 0x1705c;
const SIGNAL: u32 = 39;

/// The app's first process, once it has one.
pub fn wait_for_app(hdc: &Hdc, bundle: &str, interrupts: &Interrupts) -> io::Result<u32> {
    wait_for(&format!("{bundle} to start"), 120, interrupts, || Ok(hdc.pids(bundle)?.into_iter().min()))
}

/// A system parameter, if it is set.
pub fn parameter(hdc: &Hdc, name: &str) -> io::Result<Option<String>> {
    let printed = hdc.shell(&format!("param get {name}; true"))?;
    // Where there is no value, there is a sentence.
    Ok(Some(printed.trim().to_owned())
        .filter(|value| !value.is_empty() && !value.contains(char::is_whitespace)))
}

/// Sets a system parameter.
pub fn set_parameter(hdc: &Hdc, name: &str, value: &str) -> io::Result<()> {
    let printed = hdc.shell(&format!("param set {name} {}; true", quote(value)))?;
    if parameter(hdc, name)?.unwrap_or_default() == value {
        return Ok(());
    }
    failure(format!("cannot set {name}, which needs root mode: {}", crate::one_line(&printed)))
}

/// Whether [`PROPERTIES`] lets a signal start the main thread's profiler.
pub fn takes_signals(hdc: &Hdc) -> io::Result<bool> {
    const MAIN_THREAD: u32 = 0x20000;
    let number = |text: String| {
        text.strip_prefix("0x").map_or(text.parse().ok(), |hex| u32::from_str_radix(hex, 16).ok())
    };
    Ok(parameter(hdc, PROPERTIES)?.and_then(number).is_some_and(|bits| bits & MAIN_THREAD != 0))
}

/// Returns when the device can start apps again.
pub fn reboot(hdc: &Hdc, interrupts: &Interrupts) -> io::Result<()> {
    let boot = || hdc.shell("cat /proc/sys/kernel/random/boot_id");
    let before = boot()?;
    hdc.call(&["shell", "reboot"])?;
    wait_for("the device to reboot", 300, interrupts, || {
        Ok((boot()? != before && parameter(hdc, "bootevent.boot.completed")?.as_deref() == Some("true"))
            .then_some(()))
    })?;
    hdc.enter_root_mode()
}

/// Starts or stops the profiler. A process that does not catch the signal would die of it, and is not sent it.
pub fn toggle(hdc: &Hdc, pid: u32, interrupts: &Interrupts) -> io::Result<()> {
    let what = format!("process {pid} to catch signal {SIGNAL}; the device may need a reboot");
    wait_for(&what, 5, interrupts, || {
        let printed = hdc.shell(&format!("grep SigCgt /proc/{pid}/status"))?;
        let caught = printed.split_whitespace().last().and_then(|mask| u64::from_str_radix(mask, 16).ok());
        Ok(caught.filter(|mask| mask >> (SIGNAL - 1) & 1 == 1))
    })?;
    hdc.shell(&format!("kill -{SIGNAL} {pid}")).map(drop)
}

/// The profiles in an app's folders at one moment: the size, time and path of each.
pub struct ProfileFiles(Vec<String>);

impl ProfileFiles {
    /// An ordinary app belongs to user 100, and a system app to user 0.
    pub fn of(hdc: &Hdc, bundle: &str) -> io::Result<Self> {
        let patterns =
            [100, 0].map(|user| format!("/data/app/el2/{user}/base/{}/files/*.cpuprofile", quote(bundle)));
        let printed = hdc.shell(&format!("stat -c %s:%Y:%n {} 2>/dev/null; true", patterns.join(" ")))?;
        Ok(Self(printed.lines().map(Into::into).collect()))
    }

    /// The paths of the profiles that are new since, once the app has stopped writing them.
    pub fn wait_for_new(&self, hdc: &Hdc, bundle: &str, interrupts: &Interrupts) -> io::Result<Vec<String>> {
        let (mut last, mut since) = (Vec::new(), Instant::now());
        wait_for(&format!("{bundle} to write a .cpuprofile"), 60, interrupts, || {
            let mut new = Self::of(hdc, bundle)?.0;
            new.retain(|line| !self.0.contains(line));
            if new != last {
                (last, since) = (new, Instant::now());
            }
            let written = last.iter().filter(|line| !line.starts_with("0:"));
            let paths: Vec<_> =
                written.filter_map(|line| line.splitn(3, ':').nth(2)).map(Into::into).collect();
            Ok((!paths.is_empty() && since.elapsed() > Duration::from_secs(1)).then_some(paths))
        })
    }
}
