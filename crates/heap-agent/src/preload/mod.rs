//! The agent as it runs in the program: its start, and what it keeps from then on.

mod allocators;
mod connection;
mod context;
mod environment;
mod exec;
mod loaded_code;
mod mappings;
mod python;
mod regions;
mod reported_code;
mod samples;
mod seccomp;

use crate::elf::{DynamicSymbols, Image};
use crate::imports::{self, Hook};
use crate::protocol::{MessageSubject, Settings, VARIABLE};
use crate::sys::{self, Call, syscall};
use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int};
use environment::{Environment, Text};

/// What is settled before the first hook is in place.
struct Config {
    describes_process: bool,
    clock: usize,
    /// The kernel's own `clock_gettime`. The C library's may have been replaced, as by libfaketime.
    vdso_clock: Option<extern "C" fn(c_int, &mut Timespec) -> c_int>,
    socket: Text<108>,
    /// The agent's path, as `LD_PRELOAD` has it.
    library: &'static CStr,
    /// The entry for an environment that has lost the agent's variable.
    hidden_settings: Text<192>,
    /// The first thread's frames all lie below this address.
    main_stack_end: usize,
    python: Option<python::Python>,
}

struct WrittenAtStart(UnsafeCell<Config>);

// SAFETY: only `start` writes it, before any other code of the agent can run.
unsafe impl Sync for WrittenAtStart {}

static CONFIG: WrittenAtStart = WrittenAtStart(UnsafeCell::new(Config {
    describes_process: false,
    clock: 0,
    vdso_clock: None,
    socket: Text::EMPTY,
    library: c"",
    hidden_settings: Text::EMPTY,
    main_stack_end: 0,
    python: None,
}));

fn config() -> &'static Config {
    // SAFETY: see `WrittenAtStart`.
    unsafe { &*CONFIG.0.get() }
}

#[repr(C)]
#[derive(Default)]
struct Timespec {
    seconds: u64,
    nanoseconds: u64,
}

/// Nanoseconds on the recording's clock.
fn now() -> u64 {
    let mut time = Timespec::default();
    if let Some(clock_gettime) = config().vdso_clock {
        clock_gettime(config().clock as c_int, &mut time);
    } else {
        // SAFETY: `time` is a valid place for the answer.
        unsafe { syscall(Call::clock_gettime, [config().clock, &raw mut time as usize]).ok() };
    }
    time.seconds * 1_000_000_000 + time.nanoseconds
}

/// The calling thread's name, padded with zeros.
fn thread_name() -> [u8; 16] {
    const PR_GET_NAME: usize = 16;
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { syscall(Call::prctl, [PR_GET_NAME, name.as_mut_ptr() as usize]).ok() };
    name
}

/// glibc's loader passes the environment, and has not set `environ` yet. musl's passes nothing, and has.
extern "C" fn on_load(_: c_int, _: *const *const c_char, passed: Environment) {
    let own = Environment::of_process();
    start(if own.is_null() { passed } else { own });
}

#[used]
#[cfg_attr(preload, unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn(c_int, *const *const c_char, Environment) = on_load;

/// Does nothing unless a recorder is listening, so the variables are harmless after the recording.
fn start(environment: Environment) -> Option<()> {
    const AT_SECURE: u64 = 23;
    if sys::getauxval(AT_SECURE) != 0 {
        return None;
    }
    let value = environment.get(VARIABLE)?;
    let settings = Settings::parse(str::from_utf8(value).ok()?)?;
    // SAFETY: see `WrittenAtStart`.
    let config = unsafe { &mut *CONFIG.0.get() };
    config.describes_process = settings.describes_process;
    config.clock = settings.clock as usize;
    config.main_stack_end = environment.address();
    config.socket.push(settings.socket.as_bytes())?;
    for part in [VARIABLE.as_bytes(), b"=1", value.get(1..)?] {
        config.hidden_settings.push(part)?;
    }
    imports::each_file(|file, name| {
        if file.image.segment_of(on_load as *const () as u64).is_some() {
            // SAFETY: the loader's name for a file is a string, and this file is never unloaded.
            config.library = unsafe { CStr::from_ptr(name) };
        }
        for name in [c"__vdso_clock_gettime", c"__kernel_clock_gettime"] {
            if let Some(address) = imports::function_in(file, name) {
                // SAFETY: that is the signature of this function.
                config.vdso_clock = unsafe { core::mem::transmute::<usize, Option<_>>(address) };
            }
        }
    });
    config.python = python::Python::find();
    if settings.is_hidden {
        // SAFETY: the program has not begun, so nothing else is using its environment.
        unsafe { environment.remove_agent(config.library.to_bytes()) };
    }
    if seccomp::has_inherited_filter(settings.confinement) || has_memory_limit() {
        return None;
    }
    samples::INTERVAL.restart(settings.interval);
    connection::prepare()?;
    connection::open(MessageSubject::Started)?;
    install_hooks();
    Some(())
}

/// Whether the agent's mappings could take the program past `ulimit -v` or `ulimit -d`. They are 40 MB, and a 64th of
/// a larger heap.
fn has_memory_limit() -> bool {
    const RLIMIT_DATA: usize = 2;
    const RLIMIT_AS: usize = 9;
    const AS_GOOD_AS_NONE: usize = 64 << 30;
    [RLIMIT_DATA, RLIMIT_AS].into_iter().any(|resource| sys::soft_limit(resource) < AS_GOOD_AS_NONE)
}

/// Whether a file is an allocator other than the C library's.
fn is_allocator(file: &DynamicSymbols) -> bool {
    !file.defines(c"__libc_start_main")
        && [c"malloc", c"mallocx", c"mi_malloc", c"tc_malloc"].iter().any(|name| file.defines(name))
}

fn install_hooks() {
    let (standard, extended) = (allocators::standard_hooks(), allocators::extended_hooks());
    let (mappings, exec, seccomp) = (mappings::hooks(), exec::hooks(), seccomp::hooks());
    let groups: [&[Hook]; 5] = [&standard, &extended, &mappings, &exec, &seccomp];
    for hooks in groups {
        imports::find_originals(hooks);
    }

    let mut chosen = [standard[0]; 128];
    let mut count = 0;
    let mut choose = |hook: &Hook| {
        chosen[count] = *hook;
        count += 1;
    };
    let is_in = |hook: &Hook, image: Image| image.segment_of(hook.original_address() as u64).is_some();
    // A program calls an allocator that is linked into it directly. Hooks would see the blocks that libraries
    // allocate, but not that the program frees them.
    let program = Image::program();
    if !standard.iter().any(|hook| is_in(hook, program)) {
        for hook in &standard {
            choose(hook);
        }
    }
    let mut has_go_or_java = false;
    imports::each_file(|file, _| {
        has_go_or_java |= file.defines(c"_cgo_topofstack") || file.defines(c"JLI_Launch");
        if is_allocator(file) && file.image.headers().as_ptr() != program.headers().as_ptr() {
            for hook in extended.iter().filter(|hook| is_in(hook, file.image)) {
                choose(hook);
            }
        }
    });
    // Their runtimes map far more than they touch and never unmap it, which would all look like a leak.
    for hook in mappings.iter().filter(|_| !has_go_or_java).chain(&exec).chain(&seccomp) {
        choose(hook);
    }

    let hooks = &chosen[..count];
    let originals = hooks.iter().map(|hook| (hook.name, hook.original_address())).filter(|it| it.1 != 0);
    // SAFETY: each hook passes its call on, the agent is never unloaded, and the program has no second thread yet.
    unsafe {
        imports::redirect_definitions(hooks).ok();
        imports::each_file(|file, _| {
            // An allocator's calls of its own functions, and of `mmap`, would count its blocks twice.
            if is_allocator(file) {
                imports::bind(file.image, originals.clone()).ok();
            } else {
                imports::redirect_imports(file, hooks).ok();
            }
        });
    }
}

/// AddressSanitizer refuses to start behind a preloaded library, for fear that it replaces `malloc` unseen. This one
/// passes each call on.
#[cfg(preload)]
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Only a bug leads here.
#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
