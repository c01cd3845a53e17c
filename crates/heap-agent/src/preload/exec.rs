//! Brings the agent into the programs that the process starts, also when it gives them an environment of its own.
//!
//! The hooks may run in a child of `vfork`, so they change no memory but their own stack.

use super::connection::{self, Descriptor};
use super::environment::{Environment, PRELOAD, SANITIZER, SANITIZER_ENTRY, Text, libraries, value_of};
use super::{config, has_memory_limit, now};
use crate::imports::Hook;
use crate::protocol::{Message, MessageSubject, VARIABLE};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// The longest entry for `LD_PRELOAD` that is rewritten.
const MAX_PRELOAD: usize = 1024;
/// The agent adds up to three entries, and a null pointer ends the list.
const ADDED_ENTRIES: usize = 4;

type Path = *const c_char;
/// A pointer that is only passed on.
type Opaque = *const c_void;
/// Starts the program with the environment that it is given.
type Launch<'a> = &'a mut dyn FnMut(Environment) -> c_int;

static EXECV: AtomicUsize = AtomicUsize::new(0);
static EXECVP: AtomicUsize = AtomicUsize::new(0);
static EXECVE: AtomicUsize = AtomicUsize::new(0);
static EXECVPE: AtomicUsize = AtomicUsize::new(0);
static POSIX_SPAWN: AtomicUsize = AtomicUsize::new(0);
static POSIX_SPAWNP: AtomicUsize = AtomicUsize::new(0);

/// Whether `program` is an ELF file for another kind of processor, whose loader would complain of the agent.
fn is_foreign(program: Path) -> bool {
    const ELFCLASS64: u8 = 2;
    const OWN_MACHINE: u8 = if cfg!(target_arch = "x86_64") { 62 } else { 183 };
    let mut header = [0; 20];
    let len = Descriptor::open(program).map_or(0, |file| file.read(&mut header));
    let [0x7f, b'E', b'L', b'F', class, .., machine, 0] = header else { return false };
    len == header.len() && (class != ELFCLASS64 || machine != OWN_MACHINE)
}

/// Launches the program with the agent if it can load that, and otherwise without.
fn with_agent(program: Path, environment: Environment, launch: Launch<'_>) -> c_int {
    let library = config().library;
    let has_library =
        libraries(environment.get(PRELOAD).unwrap_or_default()).any(|it| it == library.to_bytes());
    let can_load = !connection::is_confined()
        && !has_memory_limit()
        && connection::may_read(library.as_ptr())
        && !is_foreign(program);
    let is_right = if can_load {
        let is_recording = || connection::may_read(config().socket.as_ptr());
        has_library && environment.get(VARIABLE).is_some() || !is_recording()
    } else {
        !has_library
    };
    if is_right {
        return launch(environment);
    }
    // The stack may be small, and most environments are.
    let launched = match environment.entries().count() + ADDED_ENTRIES {
        ..=128 => launch_changed::<128>(environment, can_load, launch),
        129..=2048 => launch_changed::<2048>(environment, can_load, launch),
        _ => None,
    };
    launched.unwrap_or_else(|| launch(environment))
}

/// `None` if the new environment does not fit, and nothing was launched.
#[inline(never)]
fn launch_changed<const N: usize>(old: Environment, wants_agent: bool, launch: Launch<'_>) -> Option<c_int> {
    let library = config().library.to_bytes();
    let own = wants_agent.then_some(library);
    let others = libraries(old.get(PRELOAD).unwrap_or_default()).filter(|&it| it != library);
    let mut preload = Text::<MAX_PRELOAD>::EMPTY;
    preload.push(PRELOAD.as_bytes())?;
    let mut has_preload = false;
    for library in own.into_iter().chain(others) {
        preload.push(if has_preload { b":" } else { b"=" })?;
        preload.push(library)?;
        has_preload = true;
    }

    // Whichever of the agent's variables the program has taken out, its child is to see none.
    let added = [
        has_preload.then_some(preload.as_ptr()),
        wants_agent.then_some(config().hidden_settings.as_ptr()),
        (wants_agent && old.get(SANITIZER).is_none()).then_some(SANITIZER_ENTRY.as_ptr()),
    ];
    let is_replaced = |entry: &CStr| {
        value_of(entry, PRELOAD).is_some() || wants_agent && value_of(entry, VARIABLE).is_some()
    };
    let kept = old.entries().filter(|entry| !is_replaced(entry)).map(CStr::as_ptr);
    let mut list = [core::ptr::null(); N];
    for (place, entry) in list[..N - 1].iter_mut().zip(kept.chain(added.into_iter().flatten())) {
        *place = entry;
    }
    // SAFETY: the list holds strings, and at least its last place is null.
    Some(launch(unsafe { Environment::of_list(&mut list) }))
}

/// Tells the recorder of a program, so that it can name one that the agent does not get into. `pid` is that of a new process.
fn report(subject: MessageSubject, pid: Option<u32>, time: u64, program: Path) {
    if !config().describes_process
        || connection::is_confined()
        || !connection::may_read(config().socket.as_ptr())
        || program.is_null()
    {
        return;
    }
    // SAFETY: the caller of the hook has passed it as a string.
    let path = unsafe { CStr::from_ptr(program) }.to_bytes();
    let mut name = [0; 16];
    let file_name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    for (place, &byte) in name[..15].iter_mut().zip(file_name) {
        *place = byte;
    }
    connection::tell(&Message { subject, pid: pid.unwrap_or_else(connection::process_id), time, name });
}

fn exec(original: &AtomicUsize, program: Path, arguments: Opaque, environment: Environment) -> c_int {
    type Exec = unsafe extern "C" fn(Path, Opaque, Environment) -> c_int;
    report(MessageSubject::Exec, None, now(), program);
    // SAFETY: the original is set before its hook can be reached, and gets what the hook got.
    let result = with_agent(program, environment, &mut |environment| unsafe {
        core::mem::transmute::<usize, Exec>(original.load(Relaxed))(program, arguments, environment)
    });
    // An exec returns only if it has failed.
    report(MessageSubject::ExecFailed, None, now(), program);
    result
}

extern "C" fn execve(program: Path, arguments: Opaque, environment: Environment) -> c_int {
    exec(&EXECVE, program, arguments, environment)
}

extern "C" fn execvpe(program: Path, arguments: Opaque, environment: Environment) -> c_int {
    exec(&EXECVPE, program, arguments, environment)
}

extern "C" fn execv(program: Path, arguments: Opaque) -> c_int {
    exec(&EXECVE, program, arguments, Environment::of_process())
}

extern "C" fn execvp(program: Path, arguments: Opaque) -> c_int {
    exec(&EXECVPE, program, arguments, Environment::of_process())
}

extern "C" fn spawn<const SEARCHES_PATH: bool>(
    pid: Option<&mut u32>,
    program: Path,
    actions: Opaque,
    attributes: Opaque,
    arguments: Opaque,
    environment: Environment,
) -> c_int {
    type Spawn = unsafe extern "C" fn(&mut u32, Path, Opaque, Opaque, Opaque, Environment) -> c_int;
    let original = if SEARCHES_PATH { &POSIX_SPAWNP } else { &POSIX_SPAWN };
    let (time, mut unwanted) = (now(), 0);
    let pid = pid.unwrap_or(&mut unwanted);
    // SAFETY: as in `exec`.
    let error = with_agent(program, environment, &mut |environment| unsafe {
        let spawn = core::mem::transmute::<usize, Spawn>(original.load(Relaxed));
        spawn(pid, program, actions, attributes, arguments, environment)
    });
    if error == 0 {
        report(MessageSubject::Spawned, Some(*pid), time, program);
    }
    error
}

pub(super) fn hooks() -> [Hook; 6] {
    [
        (c"execv", execv as *const (), &EXECV),
        (c"execvp", execvp as _, &EXECVP),
        (c"execve", execve as _, &EXECVE),
        (c"execvpe", execvpe as _, &EXECVPE),
        (c"posix_spawn", spawn::<false> as _, &POSIX_SPAWN),
        (c"posix_spawnp", spawn::<true> as _, &POSIX_SPAWNP),
    ]
    .map(|(name, hook, original)| Hook { name, replacement: hook as usize, original })
}
