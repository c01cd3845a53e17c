//! Owns the command and Calor's signals, for as long as a recording or a count lasts.

use crate::inherited::Inherited;
use crate::signals::Signals;
use crate::{Child, Error, Launcher};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

/// SIGCHLD ends a wait at once, so this only bounds the harm if one should be missed.
const MAX_WAIT: Duration = Duration::from_millis(100);

/// Why a recording or a count ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// The command or the processes ended.
    TargetEnded,
    /// The time was up.
    Duration,
    /// The file reached its size limit.
    SizeLimit,
    /// A signal asked for an end.
    Signal,
    /// SIGQUIT came, under [`SignalPolicy::stops_at_once`].
    Cancelled,
    /// [`Order::Stop`](crate::Order::Stop) came.
    Ordered,
    /// The file could not be written any more.
    CannotWrite,
}

/// What the signals to Calor mean.
#[derive(Clone, Copy, Debug, Default)]
pub struct SignalPolicy {
    /// Whether a command will be launched. Signals are then its to handle.
    pub has_command: bool,
    /// Whether SIGINT, SIGTERM and SIGQUIT stop the recording at once, and are not left to the command.
    pub stops_at_once: bool,
    /// A signal that is for Calor alone. See [`Supervisor::take_trigger`].
    pub trigger: Option<i32>,
}

/// Owns the command, and passes on to it the signals that Calor is sent.
///
/// Those signals are blocked while it exists, so it must be made before any other thread is, and dropped on the
/// same thread. A command that is still running then is terminated.
pub struct Supervisor {
    // The command must have ended before the signals are unblocked, so it comes first.
    child: Option<Child>,
    launcher: Launcher,
    signals: Signals,
    policy: SignalPolicy,
    /// Set by a signal that ends the recording whatever the command does.
    stop_reason: Option<StopReason>,
    has_stop_request: bool,
    has_hang_up: bool,
}

impl Supervisor {
    /// Blocks the signals.
    pub fn new(policy: SignalPolicy) -> Result<Self, Error> {
        let signals = Signals::block(policy.trigger, policy.has_command)?;
        Ok(Self {
            child: None,
            launcher: Launcher::new()?,
            signals,
            policy,
            stop_reason: None,
            has_stop_request: false,
            has_hang_up: false,
        })
    }

    /// What starts the command.
    pub fn launcher(&mut self) -> &mut Launcher {
        &mut self.launcher
    }

    /// Takes over the command, once it has been released.
    pub fn adopt(&mut self, child: Child) {
        self.child = Some(child);
    }

    /// The command, for an engine that must read its last figures before it is reaped.
    pub fn child(&mut self) -> Option<&mut Child> {
        self.child.as_mut()
    }

    /// The command's status as a shell gives it, once it has been reaped.
    pub fn exit_status(&self) -> Option<i32> {
        self.child.as_ref().and_then(Child::status)
    }

    /// Reaps the command if it has ended.
    pub fn reap(&mut self) {
        if let Some(child) = &mut self.child {
            child.poll();
        }
    }

    /// Sleeps until a signal comes, but no longer than `timeout`, and handles it. True if one came.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let mut fds = [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        let has_signal = ppoll(&mut fds, Some(timeout.into()), None) != Ok(0);
        self.handle_signals();
        has_signal
    }

    /// Reads the signals that have come, and passes on those that are the command's. A caller that has more to
    /// wait for calls it whenever the supervisor's descriptor is readable.
    pub fn handle_signals(&mut self) {
        while let Some(received) = self.signals.next() {
            let has_running_command = self.child.is_some() && self.exit_status().is_none();
            // Under nohup it is ignored.
            let is_hang_up = received.signal == Signal::SIGHUP && !Inherited::get().ignores(Signal::SIGHUP);
            let is_stop_request = match received.signal {
                Signal::SIGINT | Signal::SIGTERM | Signal::SIGQUIT => true,
                // To a command it may mean a reload.
                _ => is_hang_up && !has_running_command,
            };
            self.has_hang_up |= is_hang_up;
            self.has_stop_request |= is_stop_request;
            if is_stop_request && self.policy.stops_at_once {
                let is_quit = received.signal == Signal::SIGQUIT;
                self.stop_reason = Some(if is_quit { StopReason::Cancelled } else { StopReason::Signal });
            } else if let Some(child) = &mut self.child {
                child.pass_on(received);
            } else if is_stop_request {
                self.stop_reason = Some(StopReason::Signal);
            }
        }
    }

    /// True once for each time that the [trigger signal](SignalPolicy::trigger) has come.
    pub fn take_trigger(&mut self) -> bool {
        self.signals.take_trigger()
    }

    /// Why the signals so far call for an end now, if they do.
    pub fn stop_reason(&self) -> Option<StopReason> {
        let user_insists =
            self.child.as_ref().is_some_and(|child| child.must_end() && child.status().is_none());
        self.stop_reason.or(user_insists.then_some(StopReason::Signal))
    }

    /// Whether a signal has asked for an end, even if that was left to the command.
    pub fn has_stop_request(&self) -> bool {
        self.has_stop_request
    }

    /// Has [`has_stop_request`](Self::has_stop_request) and [`has_hang_up`](Self::has_hang_up) wait for another
    /// signal.
    pub fn forget_stop_request(&mut self) {
        (self.has_stop_request, self.has_hang_up) = (false, false);
    }

    /// Whether SIGHUP has come, which a command may have taken for an end or for a reload.
    pub fn has_hang_up(&self) -> bool {
        self.has_hang_up
    }

    /// Waits until the command ends, a signal calls for an end, or `duration` has passed.
    pub fn run_to_end(&mut self, duration: Option<Duration>) -> StopReason {
        let start = Instant::now();
        loop {
            self.reap();
            if self.child.is_none() || self.exit_status().is_some() {
                return StopReason::TargetEnded;
            }
            if let Some(reason) = self.stop_reason() {
                return reason;
            }
            let left = duration.map_or(MAX_WAIT, |duration| duration.saturating_sub(start.elapsed()));
            if left.is_zero() {
                return StopReason::Duration;
            }
            self.wait(left.min(MAX_WAIT));
        }
    }

    /// Sends the command SIGTERM, and SIGKILL two seconds later. False if none was running.
    pub fn terminate(&mut self) -> bool {
        self.child.as_mut().is_some_and(Child::terminate)
    }
}

impl AsFd for Supervisor {
    /// A descriptor that is readable when there are signals to handle.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
