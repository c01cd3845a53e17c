//! Runs a command that records itself, with the same care for signals as any other.

use crate::child::{Held, Inheritance};
use crate::signals::Signals;
use crate::{Ending, Error, Outcome};
use nix::poll::{PollFd, PollFlags, poll};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// Runs `command` until it ends or the time is up. `variables` are added to its environment. As with
/// [`record`](crate::record), no other thread may be running yet.
pub fn run(
    command: &[OsString],
    variables: &[(&str, OsString)],
    duration: Option<Duration>,
) -> Result<Outcome, Error> {
    let mut signals = Signals::block()?;
    signals.watch_group();
    let mut inheritance = Inheritance::new(&signals)?;
    inheritance.variables.extend(variables.iter().map(|(name, value)| (name.into(), value.clone())));
    let mut child = Held::fork(command, &inheritance)?.release()?;
    let start = Instant::now();
    while child.status().is_none() && !child.is_unwanted() && duration.is_none_or(|it| start.elapsed() < it) {
        poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], 20u8).ok();
        std::iter::from_fn(|| signals.next()).for_each(|received| child.pass_on(received));
        child.poll();
    }
    let ending = match child.terminate() {
        false => Ending::Target,
        true if child.is_unwanted() => Ending::Signal,
        true => Ending::Duration,
    };
    Ok(Outcome {
        exit_status: child.status().filter(|_| ending != Ending::Duration),
        ending,
        write_error: None,
    })
}
