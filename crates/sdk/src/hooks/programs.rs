//! Leaves a mark for each program that a recorded process starts, so that `calor` can name those that the library
//! did not get into.
//!
//! A mark is a symbolic link to the program, named like a ledger with [`MARK`] at the end. The hooks may run in a
//! child of `vfork`, so they allocate nothing and take no lock.
#![allow(unsafe_code)]

use super::imports::{self, Hook};
use crate::{preload, sys};
use libc::{c_char, c_int, c_void, pid_t};
use nix::errno::Errno;
use nix::time::ClockId;
use std::io::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The extension of a mark.
pub(crate) const MARK: &str = "exec";

type Name = *const c_char;
/// A pointer that is only passed on.
type Any = *const c_void;

const EXECV: usize = 0;
const EXECVP: usize = 1;
const EXECVE: usize = 2;
const EXECVPE: usize = 3;
const SPAWN: usize = 4;
const SPAWNP: usize = 5;

static ORIGINAL: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];

/// The path of a mark, which ends with a zero. It is short, since the stack may be.
struct Mark([u8; 512]);

impl Mark {
    fn leave(program: Name, time_ns: u64, pid: u32) -> Option<Self> {
        let mut mark = Self([0; _]);
        let mut rest = &mut mark.0[..];
        rest.write_all(preload::ledger_folder()?).ok()?;
        write!(rest, "/{time_ns:020}-{pid}.{MARK}\0").ok()?;
        // SAFETY: the path is a string, and the kernel checks the program's.
        (keeping_errno(|| unsafe { libc::symlink(program, mark.0.as_ptr().cast()) }) == 0).then_some(mark)
    }

    fn remove(&self) {
        // SAFETY: the path is a string.
        keeping_errno(|| unsafe { libc::unlink(self.0.as_ptr().cast()) });
    }
}

fn keeping_errno(call: impl FnOnce() -> c_int) -> c_int {
    let error = Errno::last_raw();
    let result = call();
    Errno::set_raw(error);
    result
}

fn marked_exec(program: Name, exec: impl FnOnce() -> c_int) -> c_int {
    let mark = Mark::leave(program, sys::now(ClockId::CLOCK_MONOTONIC), std::process::id());
    let result = exec();
    // An exec returns only if it has failed.
    mark.inspect(Mark::remove);
    result
}

extern "C" fn exec<const WHICH: usize>(program: Name, arguments: Any) -> c_int {
    type Exec = unsafe extern "C" fn(Name, Any) -> c_int;
    // SAFETY: the original is set before its hook can be reached, and gets what the hook got.
    marked_exec(program, || unsafe {
        std::mem::transmute::<usize, Exec>(ORIGINAL[WHICH].load(Acquire))(program, arguments)
    })
}

extern "C" fn exec_with<const WHICH: usize>(program: Name, arguments: Any, environment: Any) -> c_int {
    type Exec = unsafe extern "C" fn(Name, Any, Any) -> c_int;
    // SAFETY: as in `exec`.
    marked_exec(program, || unsafe {
        std::mem::transmute::<usize, Exec>(ORIGINAL[WHICH].load(Acquire))(program, arguments, environment)
    })
}

extern "C" fn spawn<const WHICH: usize>(
    pid: Option<&mut pid_t>,
    program: Name,
    actions: Any,
    attributes: Any,
    arguments: Any,
    environment: Any,
) -> c_int {
    type Spawn = unsafe extern "C" fn(&mut pid_t, Name, Any, Any, Any, Any) -> c_int;
    let (time_ns, mut unwanted) = (sys::now(ClockId::CLOCK_MONOTONIC), 0);
    let pid = pid.unwrap_or(&mut unwanted);
    // SAFETY: as in `exec`.
    let error = unsafe {
        let spawn = std::mem::transmute::<usize, Spawn>(ORIGINAL[WHICH].load(Acquire));
        spawn(pid, program, actions, attributes, arguments, environment)
    };
    if error == 0 {
        Mark::leave(program, time_ns, *pid as u32);
    }
    error
}

/// Call it once. The originals are this library's own imports, since the C library also has obsolete versions of
/// `posix_spawn`, and a search by name could end at one of those.
pub(crate) fn install() {
    let hooks = [
        (EXECV, c"execv", libc::execv as *const (), exec::<EXECV> as *const ()),
        (EXECVP, c"execvp", libc::execvp as _, exec::<EXECVP> as _),
        (EXECVE, c"execve", libc::execve as _, exec_with::<EXECVE> as _),
        (EXECVPE, c"execvpe", libc::execvpe as _, exec_with::<EXECVPE> as _),
        (SPAWN, c"posix_spawn", libc::posix_spawn as _, spawn::<SPAWN> as _),
        (SPAWNP, c"posix_spawnp", libc::posix_spawnp as _, spawn::<SPAWNP> as _),
    ]
    .map(|(index, name, original, hook)| {
        ORIGINAL[index].store(original as usize, Release);
        Hook { name, replacement: hook as usize, original: &ORIGINAL[index] }
    });
    imports::redirect(&hooks);
}
