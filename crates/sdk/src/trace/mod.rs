//! Markers, and captures of them in ftrace's text, which every `calor` command opens.
//!
//! A marker costs one load and one branch while no capture runs.

mod capture;

use crate::sys::{self, Flag, PerProcess, local};
use crate::{Error, folder};
use capture::{Capture, Event};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// The tag of a program's own markers, which every capture takes.
pub const APP_TAG: u64 = 1 << 62;
/// That and the tags that HiDebug has names for.
const KNOWN_TAGS: u64 = APP_TAG | 0x1bfd_c7df_e985_2000;
const MAX_BYTES: u64 = 500 << 20;

/// Whose markers a capture takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// Those of the main thread.
    Main,
    /// Everyone's.
    All,
}

#[derive(Default)]
struct Captures {
    /// The one from [`start`].
    started: Option<Capture>,
    /// The one from [`request`].
    requested: Option<Capture>,
}

static CAPTURES: PerProcess<Captures> = PerProcess::new();
static IS_ON: AtomicBool = AtomicBool::new(false);

/// Whether markers may be going anywhere. It spares the cost of making a name.
#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

fn with_captures<R>(work: impl FnOnce(&mut Captures) -> Result<R, Error>) -> Result<R, Error> {
    // A signal handler or a malloc hook may write a marker in the middle of this.
    let _tracing = Flag::raise(&local().is_tracing).ok_or(Error::Busy)?;
    let mut captures = CAPTURES.lock()?;
    let result = work(&mut captures);
    IS_ON.store(captures.started.iter().chain(&captures.requested).any(Capture::is_open), Relaxed);
    result
}

/// Starts writing markers to a new file, and returns its path. The capture takes the program's own markers
/// and those that have one of `tags`. It stops by itself at `limit` bytes, or at 500 MB.
pub fn start(threads: Threads, tags: u64, limit: u64) -> Result<PathBuf, Error> {
    if limit == 0 {
        return Err(Error::Invalid("the size limit is 0"));
    } else if tags >> 63 == 1 || tags & KNOWN_TAGS == 0 {
        return Err(Error::Invalid("the tags have bit 63, or none that is known"));
    }
    let folder = folder::subfolder("trace");
    with_captures(|captures| {
        if captures.started.as_ref().is_some_and(Capture::is_open) {
            return Err(Error::Busy);
        }
        let capture = Capture::create(&folder?, "", threads, tags | APP_TAG, limit.min(MAX_BYTES))?;
        Ok(captures.started.insert(capture).path.clone())
    })
}

/// Ends the capture, and returns its path. It is [`Error::NotRunning`] if it has stopped at its limit.
pub fn stop() -> Result<PathBuf, Error> {
    let capture = with_captures(|captures| Ok(captures.started.take()))?;
    capture.filter(|capture| !capture.is_full()).ok_or(Error::NotRunning)?.finish()
}

/// Captures all markers for 1 to 15 s, into 1 to 15 MB. Other values are brought into those ranges. `done`
/// gets the path on another thread. The file's name starts with the first 20 characters of `identifier`,
/// if those are letters and `_`.
pub fn request(
    identifier: &str,
    limit: u64,
    duration: Duration,
    done: impl FnOnce(Result<PathBuf, Error>) + Send + 'static,
) -> Result<(), Error> {
    request_if(identifier, limit, duration, |_| Ok(()), done)
}

/// The same, if `check` allows it. That gets the folder of requested traces, and is called only if no other request is
/// running.
#[doc(hidden)]
pub fn request_if<E: From<Error>>(
    identifier: &str,
    limit: u64,
    duration: Duration,
    check: impl FnOnce(&Path) -> Result<(), E>,
    done: impl FnOnce(Result<PathBuf, Error>) + Send + 'static,
) -> Result<(), E> {
    let prefix: String = identifier.chars().take(20).collect();
    let prefix = if prefix.chars().all(|c| c.is_ascii_alphabetic() || c == '_') { &prefix } else { "" };
    let folder = folder::subfolder("requested-trace")?;
    let path = with_captures(|captures| {
        if captures.requested.is_some() {
            return Err(Error::Busy);
        }
        if let Err(refusal) = check(&folder) {
            return Ok(Err(refusal));
        }
        let capture =
            Capture::create(&folder, prefix, Threads::All, u64::MAX, limit.clamp(1 << 20, 15 << 20))?;
        Ok(Ok(captures.requested.insert(capture).path.clone()))
    })??;
    let take = || with_captures(|captures| captures.requested.take().ok_or(Error::NotRunning));
    let waiting = sys::spawn(c"calor-trace", move || {
        std::thread::sleep(duration.clamp(Duration::from_secs(1), Duration::from_secs(15)));
        done(take().and_then(Capture::finish));
    });
    if let Err(cause) = waiting {
        take().ok();
        std::fs::remove_file(path).ok();
        return Err(Error::from(cause).into());
    }
    Ok(())
}

/// Gives the calling thread's later markers these tags, and returns those that they had. They are then
/// captured only if one of the tags was asked for. A thread starts with [`APP_TAG`], which 0 stands for too.
pub fn set_thread_tags(tags: u64) -> u64 {
    Some(local().trace_tags.replace(tags)).filter(|&before| before != 0).unwrap_or(APP_TAG)
}

#[cold]
fn write(event: Event<'_>) {
    let tags = Some(local().trace_tags.get()).filter(|&tags| tags != 0).unwrap_or(APP_TAG);
    let saved = nix::Error::last_raw();
    with_captures(|captures| {
        for capture in captures.started.iter_mut().chain(&mut captures.requested) {
            capture.write(event, tags);
        }
        Ok(())
    })
    .ok();
    nix::Error::set_raw(saved);
}

/// Begins a slice of the calling thread. Slices nest.
#[inline]
pub fn begin(name: &str) {
    if is_on() {
        write(Event::Begin(name));
    }
}

/// Ends the thread's innermost slice.
#[inline]
pub fn end() {
    if is_on() {
        write(Event::End);
    }
}

/// Does `work` in a slice.
#[inline]
pub fn slice<R>(name: &str, work: impl FnOnce() -> R) -> R {
    struct Open;
    impl Drop for Open {
        #[inline]
        fn drop(&mut self) {
            end();
        }
    }
    begin(name);
    let _open = Open;
    work()
}

/// Begins a span that any thread may end.
#[inline]
pub fn begin_async(name: &str, task: i32) {
    if is_on() {
        write(Event::Start(name, task));
    }
}

/// Ends the span of this name and task.
#[inline]
pub fn end_async(name: &str, task: i32) {
    if is_on() {
        write(Event::Finish(name, task));
    }
}

/// Gives a counter a new value.
#[inline]
pub fn count(name: &str, value: i64) {
    if is_on() {
        write(Event::Count(name, value));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_known_tags_are_those_of_the_header() {
        let bits = [13, 16, 18, 23, 24, 27].into_iter().chain(29..=36).chain(38..=42).chain(46..=48);
        let bits = bits.chain(50..=57).chain([59, 60, 62]);
        assert_eq!(super::KNOWN_TAGS, bits.map(|bit| 1 << bit).sum::<u64>());
    }
}
