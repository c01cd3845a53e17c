//! The kind of one wait, and the place in own code that it belongs to.

use super::names::{
    GIL_WAIT, is_epoll, is_waiting_function, kind_in_kernel, kind_in_library, speaks_of_lock,
    surely_only_waits, use_of_futex,
};
use super::{Lock, is_wait};
use crate::names::{file_name, short_name};
use crate::own::{OwnCode, symbols};
use calor_profile::{
    Function, Location, ModuleKind, Profile, Sample, StackId, Synthetic, ThreadId, WaitCause, WaitKind, Waker,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Only this many of the innermost frames say what a wait is for. Further out, a name is about something else.
const TELLING_FRAMES: usize = 10;
const MAX_WAKER_FRAMES: usize = 8;

/// Where own code waited. It does not depend on the kernel's frames, which only some stacks have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaitPlace {
    /// The innermost own function that does more than wait, if the stack has one.
    pub function: Option<Arc<str>>,
    /// Its line, as in `main.rs:12`.
    pub line: Option<String>,
    /// What it had called.
    pub call: Option<Arc<str>>,
}

pub(super) struct Wait {
    pub kind: WaitKind,
    pub lock: Option<Lock>,
    /// Whether it is for a lock that is more than a futex, so that no address tells which.
    pub has_no_address: bool,
    pub waker: Option<Waker>,
}

/// What a stack says of the waits that have it.
#[derive(Default)]
struct Evidence {
    /// The kind that one of Calor's own frames states.
    stated: Option<WaitKind>,
    by_names: Option<WaitKind>,
    /// The kind, if the wait is on a futex.
    futex_use: Option<WaitKind>,
    /// Whether the futex is that of a condition or of the thread, as in Java's locks.
    parks: bool,
    /// Whether own code was taking a lock of its own making.
    takes_own_lock: bool,
    /// Whether it is in any of the calls that watch several descriptors, and in the one that event loops use.
    is_in_poll: bool,
    is_in_epoll: bool,
    is_for_gil: bool,
    has_code: bool,
    place: WaitPlace,
}

/// Explains the waits of one profile.
pub(super) struct Sites<'a> {
    profile: &'a Profile,
    own: &'a OwnCode,
    causes: FxHashMap<(ThreadId, u64), &'a WaitCause>,
    /// What the recorder has seen of a wait with this stack. It has no time to look at brief ones.
    seen: FxHashMap<StackId, WaitKind>,
    evidence: FxHashMap<StackId, Evidence>,
}

impl<'a> Sites<'a> {
    pub fn new(profile: &'a Profile, own: &'a OwnCode) -> Self {
        let causes: FxHashMap<_, _> =
            profile.wait_causes.iter().map(|it| ((it.thread, it.time), it)).collect();
        let waits = profile.samples.iter().filter(|sample| is_wait(profile, sample));
        let seen =
            waits.filter_map(|it| Some((it.stack, causes.get(&(it.thread, it.time))?.kind?))).collect();
        Self { profile, own, causes, seen, evidence: FxHashMap::default() }
    }

    fn evidence(&mut self, stack: StackId) -> &Evidence {
        self.evidence.entry(stack).or_insert_with(|| Frames::of(self.profile, self.own, stack).evidence())
    }

    pub fn of(&mut self, sample: &Sample) -> Wait {
        let cause = self.causes.get(&(sample.thread, sample.time)).copied();
        let (pid, like_it) = (self.profile.threads[sample.thread].pid, self.seen.get(&sample.stack).copied());
        let evidence = self.evidence(sample.stack);
        if let Some(kind) = evidence.stated {
            return Wait { kind, lock: None, has_no_address: false, waker: None };
        }
        let seen = cause.and_then(|cause| cause.kind).or(like_it.filter(|_| evidence.has_code));
        let of_call = seen.or(evidence.by_names);
        let kind = match of_call {
            _ if evidence.is_for_gil => WaitKind::Lock,
            Some(WaitKind::Lock) => evidence.futex_use.unwrap_or(WaitKind::Lock),
            // A lock that spans processes may wait in `epoll_wait` for a signal, as PostgreSQL's do.
            Some(WaitKind::Network) if evidence.is_in_poll && evidence.takes_own_lock => WaitKind::Lock,
            Some(WaitKind::Network) if evidence.is_in_epoll => WaitKind::EventLoop,
            Some(kind) => kind,
            None if evidence.has_code => WaitKind::Other,
            None => WaitKind::Unknown,
        };
        let has_no_address = !evidence.is_for_gil && (evidence.parks || of_call != Some(WaitKind::Lock));
        let lock = match cause.and_then(|cause| cause.address) {
            _ if evidence.is_for_gil => Some(Lock { pid, address: None }),
            Some(address) if kind == WaitKind::Lock && !has_no_address => {
                Some(Lock { pid, address: Some(address) })
            }
            _ => None,
        };
        Wait { kind, lock, has_no_address, waker: cause.and_then(|cause| cause.waker) }
    }

    /// Waiting for a CPU, or for Calor, is no function's doing.
    pub fn place(&mut self, stack: StackId, kind: WaitKind) -> WaitPlace {
        if matches!(kind, WaitKind::Cpu | WaitKind::Stopped) {
            return WaitPlace::default();
        }
        self.evidence(stack).place.clone()
    }
}

/// A stack, taken apart. Each list begins with its innermost frame.
struct Frames<'a> {
    profile: &'a Profile,
    own: &'a OwnCode,
    stated: Option<WaitKind>,
    kernel: Vec<&'a Function>,
    user: Vec<&'a Location>,
}

impl<'a> Frames<'a> {
    fn of(profile: &'a Profile, own: &'a OwnCode, stack: StackId) -> Self {
        let mut frames = Self { profile, own, stated: None, kernel: Vec::new(), user: Vec::new() };
        for at in profile.walk(stack).flat_map(|frame| profile.frames[frame].locations.iter().rev()) {
            let function = &profile.functions[at.function];
            match profile.modules[function.module].kind {
                ModuleKind::Synthetic(Synthetic::Preempted) => frames.stated = Some(WaitKind::Cpu),
                ModuleKind::Synthetic(Synthetic::Stopped) => frames.stated = Some(WaitKind::Stopped),
                ModuleKind::Synthetic(_) => {}
                ModuleKind::Kernel => frames.kernel.push(function),
                _ => frames.user.push(at),
            }
            if frames.stated.is_some() {
                break;
            }
        }
        frames
    }

    fn function(&self, at: &Location) -> &'a Function {
        &self.profile.functions[at.function]
    }

    fn line(&self, at: &Location) -> Option<String> {
        let file = at.file.filter(|_| at.line > 0)?;
        Some(format!("{}:{}", file_name(&self.profile.files[file]), at.line))
    }

    fn innermost_own(&self) -> Option<usize> {
        self.user.iter().position(|at| self.own.contains(at.function))
    }

    /// The position of the own function that a wait belongs to. Those inside it that only wait would be the same for
    /// all of a program's waits, so they count as a library's.
    fn site(&self) -> Option<usize> {
        let first = self.innermost_own()?;
        let mut outermost_waiting = None;
        for (position, at) in self.user.iter().enumerate().skip(first) {
            let function = self.function(at);
            if !self.own.contains(at.function) || !function.named {
                continue;
            } else if !is_waiting_function(&function.name) {
                // One function alone, such as `update_with_lock`, is no layer of them.
                let is_layer = outermost_waiting
                    .is_some_and(|it| it > first || surely_only_waits(&self.function(self.user[it]).name));
                return Some(if is_layer { position } else { first });
            }
            outermost_waiting = Some(position);
        }
        outermost_waiting.or(Some(first))
    }

    /// The outermost function with a name among the first `count` frames.
    fn call_within(&self, count: usize) -> Option<Arc<str>> {
        let mut functions = self.user[..count].iter().rev().map(|at| self.function(at));
        functions.find(|it| it.named && !symbols::is_call_machinery(&it.name)).map(|it| it.name.clone())
    }

    fn evidence(&self) -> Evidence {
        let site = self.site();
        let inside = &self.user[..site.unwrap_or(self.user.len()).min(TELLING_FRAMES)];
        let names = || inside.iter().map(|at| &*self.function(at).name);
        let with_kernel = || names().chain(self.kernel.iter().map(|it| &*it.name));
        // In a static program, the C library may pass for own code.
        let innermost =
            self.user.iter().take(site.map_or(TELLING_FRAMES, |site| TELLING_FRAMES.min(site + 1)));
        let by_library = innermost
            .enumerate()
            .find_map(|(position, at)| Some((position, kind_in_library(&self.function(at).name)?)));
        // The outer frames are those of the system call, so a write that takes a lock on its way is for the disk.
        let by_kernel = self.kernel.iter().rev().find_map(|function| kind_in_kernel(&function.name));

        let is_for_gil = names().any(|name| name == GIL_WAIT);
        let call = match (site, by_library) {
            _ if is_for_gil => Some(GIL_WAIT.into()),
            (Some(site), _) => self.call_within(site),
            (None, Some((position, _))) => self.call_within(position + 1),
            (None, None) if self.user.is_empty() => self.kernel.first().map(|it| it.name.clone()),
            (None, None) => self.call_within(1),
        };
        let is_own_lock =
            |at: &&Location| self.own.contains(at.function) && speaks_of_lock(&self.function(at).name);
        // A queue may take a mutex, and a lock may park its thread. The outer name is what the caller asked for.
        let futex_use = call
            .as_deref()
            .filter(|_| site.is_some())
            .into_iter()
            .chain(names().rev())
            .find_map(use_of_futex);
        // A runtime's threads wait for work on semaphores.
        let is_runtime_thread = site.is_none() && self.user.len() > 1;
        let at = site.map(|site| self.user[site]);
        Evidence {
            stated: self.stated,
            by_names: by_kernel.or(by_library.map(|(_, kind)| kind)),
            futex_use: futex_use.or(is_runtime_thread.then_some(WaitKind::Thread)),
            parks: names().any(|name| use_of_futex(name) == Some(WaitKind::Thread)),
            takes_own_lock: inside.iter().any(is_own_lock),
            is_in_poll: with_kernel().any(|name| name.contains("poll") || name.contains("select")),
            is_in_epoll: with_kernel().any(is_epoll),
            is_for_gil,
            has_code: !self.user.is_empty() || !self.kernel.is_empty(),
            place: WaitPlace {
                function: at.map(|at| self.function(at).name.clone()),
                line: at.and_then(|at| self.line(at)),
                call,
            },
        }
    }
}

/// A waker's stack from the inside out: the call that own code had made, and then own code with its lines.
pub(super) fn waker_frames(profile: &Profile, own: &OwnCode, stack: StackId) -> Vec<Arc<str>> {
    let frames = Frames::of(profile, own, stack);
    let short = |function: &Function| Arc::from(short_name(&function.name));
    let Some(first) = frames.innermost_own() else {
        let named = frames.user.iter().map(|at| frames.function(at)).filter(|function| function.named);
        let user: Vec<_> = named.take(MAX_WAKER_FRAMES).map(short).collect();
        // The kernel's inner frames are the same for every waking. Its outer ones tell an exit from a write.
        let outer_kernel = &frames.kernel[frames.kernel.len().saturating_sub(MAX_WAKER_FRAMES)..];
        return if user.is_empty() { outer_kernel.iter().map(|it| short(it)).collect() } else { user };
    };
    let mut shown: Vec<Arc<str>> = Vec::from_iter(frames.call_within(first).map(|it| short_name(&it).into()));
    for (position, at) in frames.user.iter().enumerate().filter(|(_, at)| own.contains(at.function)) {
        let function = frames.function(at);
        if shown.len() == MAX_WAKER_FRAMES {
            break;
        } else if let Some(line) = frames.line(at) {
            shown.push(format!("{} ({line})", short_name(&function.name)).into());
        } else if function.named || position == first {
            shown.push(short(function));
        }
    }
    shown
}
