//! Stops threads for a moment, in such a way that the program cannot tell.
//!
//! Both engines use it. A [`Policy`] says which threads to stop and what to read of them, and the [`Tracer`]
//! undoes the side effects:
//!
//! | Being traced would | So |
//! |---|---|
//! | Break off system calls | They are restarted or finished: [`repair`], [`timeout`] |
//! | Let ignored signals wake other threads | Those are guarded: [`siblings`], [`watch`] |
//! | Keep debuggers and sanitizers from tracing | A thread is let go after its stop, unless the policy holds it. The processes that it starts are never traced. |
//! | Take a set-user-id program's privileges | It is started again: [`privileges`] |
//! | Leave a blocked signal of Calor's in the queue | It is taken back: [`queued_trigger`] |
//! | Freeze the program with Calor | The [`watchdog`] lets go of everything |

mod blocked;
mod bytes;
mod calls;
mod context;
mod descriptor;
mod hazards;
mod io_uring;
mod messages;
mod policy;
mod privileges;
mod queued_trigger;
mod readiness;
mod repair;
mod scheduler_clock;
mod siblings;
mod stops;
mod sys;
mod timeout;
mod timer;
mod tracees;
mod waking;
mod watch;
mod watchdog;

pub(super) use hazards::{
    check_allowed, check_allowed_untouched, endangers_siblings, gets_signals, handles_all_signals, may_hold,
};
pub(super) use policy::{Policy, Stop};
pub(super) use tracees::Tracer;
pub(super) use waking::Waking;
pub(crate) use watchdog::Tracing;
pub(super) use watchdog::Waker;
