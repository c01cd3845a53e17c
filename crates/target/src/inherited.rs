//! The state in which Calor was started, which the command is to start in too.
//!
//! By the time of `main`, Rust's runtime has ignored SIGPIPE and opened `/dev/null` for any standard descriptor
//! that was closed. Later, glibc takes two signals for its threads, and Calor blocks or handles others. So the
//! state is noted before any of that, with the kernel's own calls: glibc's hide its two signals.
#![allow(unsafe_code)]

use nix::sys::signal::Signal;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

const LAST_SIGNAL: i32 = 64;
const SIGSET_BYTES: usize = 8;

/// The kernel's `struct sigaction`: the handler, and then flags, a restorer and a mask that stay zero.
type Action = [usize; 4];

#[derive(Clone, Copy, Default)]
pub(crate) struct Inherited {
    /// A bit for each signal, from 1.
    ignored: u64,
    blocked: u64,
    is_closed: [bool; 3],
}

static AT_START: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_state;

extern "C" fn note_state() {
    Inherited::get();
}

/// Makes a command start with the ignored and the blocked signals that Calor was started with.
pub fn inherit_signals(command: &mut Command) {
    let inherited = Inherited::get();
    // SAFETY: the closure is async-signal-safe, and runs in the child's only thread just before its exec.
    unsafe {
        command.pre_exec(move || {
            Inherited { is_closed: [false; 3], ..inherited }.restore();
            Ok(())
        });
    }
}

/// Whether Calor was started with this signal ignored, as SIGHUP is under nohup.
pub fn was_ignored_at_start(signal: Signal) -> bool {
    Inherited::get().ignores(signal)
}

impl Inherited {
    pub fn get() -> Self {
        *AT_START.get_or_init(Self::now)
    }

    fn now() -> Self {
        let mut state = Self::default();
        // SAFETY: each call only asks, and gets room for its answer.
        unsafe {
            for signal in 1..=LAST_SIGNAL {
                let mut action = Action::default();
                libc::syscall(libc::SYS_rt_sigaction, signal, 0usize, &raw mut action, SIGSET_BYTES);
                state.ignored |= u64::from(action[0] == libc::SIG_IGN) << (signal - 1);
            }
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_BLOCK,
                0usize,
                &raw mut state.blocked,
                SIGSET_BYTES,
            );
            state.is_closed = [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) == -1);
        }
        state
    }

    pub fn ignores(self, signal: Signal) -> bool {
        self.ignored >> (signal as i32 - 1) & 1 == 1
    }

    /// Goes back to this state. It is async-signal-safe.
    ///
    /// # Safety
    /// The process must have one thread, and be about to exec or exit.
    pub unsafe fn restore(self) {
        // SAFETY: no handler is installed, and nothing will use the descriptors again.
        unsafe {
            for signal in 1..=LAST_SIGNAL {
                let is_ignored = self.ignored >> (signal - 1) & 1 == 1;
                let action: Action = [if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
                libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, 0usize, SIGSET_BYTES);
            }
            for (fd, is_closed) in (0..).zip(self.is_closed) {
                if is_closed {
                    libc::close(fd);
                }
            }
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &raw const self.blocked,
                0usize,
                SIGSET_BYTES,
            );
        }
    }
}
