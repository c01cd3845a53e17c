//! A quick way to the stacks of samples that have only the kernel's call chain, as those of `perf record -g` do.
//!
//! It gives the same stacks as [`Resolver::accept`](crate::Resolver::accept), and skips all that serves unwinding
//! and accounting. Most of a chain is the same as in the thread's last sample, and costs one comparison a frame.

use crate::module::{ModuleKey, ModuleOffset};
use crate::modules::Modules;
use crate::segment::Segment;
use crate::setup::Setup;
use crate::space::{AddressSpace, CodeRange};
use crate::threads::Threads;
use calor_binary::FunctionStarts;
use calor_process::Task;
use calor_profile::{FrameId, Id, StackEnd, StackId, StackNode, ThreadId};
use calor_runtime::jit::perf_map_of;
use calor_unwind::ProcessAddress;
use rustc_hash::FxHashMap;

/// The kernel's default limit is 127, but it can be raised.
pub(crate) const MAX_KERNEL_FRAMES: usize = 1024;
/// Threads share this many places for their last stacks, by their ids.
const RECENT_THREADS: usize = 256;

/// A sample's frames. In each list the first is an instruction, and the others are return addresses.
pub struct CallChain<'a> {
    /// The thread that was sampled.
    pub task: Task,
    /// Empty if the sample is in user space.
    pub kernel: &'a [u64],
    /// Empty if the sample is in the kernel, and has no user frames.
    pub user: &'a [u64],
    /// [`StackEnd::Unchecked`], or [`StackEnd::LeafOnly`] if no callers were asked for.
    pub end: StackEnd,
}

/// What a [`CallChain`] has become in the segment in progress.
pub struct ChainStack {
    /// Its thread.
    pub thread: ThreadId,
    /// Its stack.
    pub stack: StackId,
    /// Why the stack ends where it does.
    pub end: StackEnd,
    /// Whether it has generated code that its process's log may name.
    pub needs_jit_log: bool,
}

/// A frame of a thread's last stack.
#[derive(Clone, Copy)]
struct KnownFrame {
    address: u64,
    stack: StackId,
    is_kernel: bool,
    /// Of this frame and its callers.
    needs_jit_log: bool,
}

#[derive(Clone, Default)]
struct RecentThread {
    /// Its process, and how many mappings and execs there had been.
    valid_for: (u32, u64),
    frames: Vec<KnownFrame>,
}

/// The callees of a stack. Most have only one, which then needs no hashing.
#[derive(Clone, Copy, Default)]
struct Callees {
    last: Option<(FrameId, StackId)>,
    are_several: bool,
}

/// The lookup tables for the call chains of one segment, which must get no samples in any other way.
pub struct CallChainTables {
    keeps_addresses: bool,
    recent: Vec<RecentThread>,
    frames: FxHashMap<ModuleOffset, FrameId>,
    /// For the root, and then for each stack.
    callees: Vec<Callees>,
    /// The stacks whose caller has several callees.
    siblings: FxHashMap<StackNode, StackId>,
    function_starts: FxHashMap<ModuleKey, Option<FunctionStarts>>,
    has_perf_map: FxHashMap<u32, bool>,
}

/// The parts of a resolver that a call chain needs.
pub(crate) struct ChainContext<'a> {
    pub setup: &'a Setup,
    pub modules: &'a Modules,
    pub threads: &'a mut Threads,
    pub segment: &'a mut Segment,
    /// It grows whenever an address may have come to mean other code.
    pub space_changes: u64,
}

impl CallChainTables {
    /// Without `keeps_addresses`, the addresses that will get the same names become one frame wherever that can be
    /// told cheaply. The tree of stacks is then several times smaller.
    pub fn new(keeps_addresses: bool) -> Self {
        Self {
            keeps_addresses,
            recent: vec![RecentThread::default(); RECENT_THREADS],
            frames: FxHashMap::default(),
            callees: vec![Callees::default()],
            siblings: FxHashMap::default(),
            function_starts: FxHashMap::default(),
            has_perf_map: FxHashMap::default(),
        }
    }

    pub(crate) fn intern(
        &mut self,
        context: ChainContext<'_>,
        chain: &CallChain<'_>,
        kernel_function: &mut dyn FnMut(u64) -> u64,
    ) -> Option<ChainStack> {
        let ChainContext { setup, modules, threads, segment, space_changes } = context;
        let CallChain { task, mut user, mut end, .. } = *chain;
        let kernel = &chain.kernel[..chain.kernel.len().min(MAX_KERNEL_FRAMES)];
        let process = threads.processes.entry(task.pid).or_default();
        let state = threads.states.entry(task).or_default();
        let thread = state.id(task, Some(process), &setup.excluded, &mut segment.profile)?;

        let mut ranges = Ranges { space: &process.space, last: None };
        // From `execve` until the new program runs, the user frames are the old program's.
        process.started =
            process.started || kernel.is_empty() || user.first().is_some_and(|&pc| ranges.find(pc).is_some());
        if !process.started {
            (user, end) = (&[], StackEnd::Unchecked);
        }
        // Code without frame pointers ends the kernel's walk with words that are no addresses.
        while user.len() > 1 && ranges.find(inside(user, user.len() - 1)).is_none() {
            user = &user[..user.len() - 1];
        }

        let slot = task.tid as usize % RECENT_THREADS;
        let mut known = std::mem::take(&mut self.recent[slot].frames);
        if std::mem::replace(&mut self.recent[slot].valid_for, (task.pid, space_changes))
            != (task.pid, space_changes)
        {
            known.clear();
        }
        let mut depth = 0;
        for (addresses, is_kernel) in [(user, false), (kernel, true)] {
            for position in (0..addresses.len()).rev() {
                let address = inside(addresses, position);
                if known
                    .get(depth)
                    .is_none_or(|frame| frame.address != address || frame.is_kernel != is_kernel)
                {
                    known.truncate(depth);
                    let caller = known.last();
                    let mut needs_jit_log = caller.is_some_and(|caller| caller.needs_jit_log);
                    let mut at = if is_kernel {
                        ModuleOffset { module: ModuleKey::KERNEL, offset: address }
                    } else {
                        ranges.find(address).unwrap_or(ModuleOffset::only(ModuleKey::UNMAPPED))
                    };
                    if at.module == ModuleKey::ANONYMOUS {
                        if self.may_have_jit_log(task.pid, setup, segment) {
                            needs_jit_log = true;
                        } else if !self.keeps_addresses {
                            at.offset = 0;
                        }
                    }
                    let frame = self.frame(at, modules, segment, kernel_function);
                    let stack = self.callee(StackNode { caller: caller.map(|it| it.stack), frame }, segment);
                    known.push(KnownFrame { address, stack, is_kernel, needs_jit_log });
                }
                depth += 1;
            }
        }
        let leaf = depth.checked_sub(1).map(|depth| known[depth]);
        self.recent[slot].frames = known;
        let KnownFrame { stack, needs_jit_log, .. } = leaf?;
        Some(ChainStack { thread, stack, end, needs_jit_log })
    }

    fn may_have_jit_log(&mut self, pid: u32, setup: &Setup, segment: &Segment) -> bool {
        let Some(logs) = &setup.jit_logs else { return false };
        let look = || perf_map_of(pid).is_some_and(|path| path.exists());
        logs.agent.is_some()
            || !segment.jit_events.dumps.is_empty()
            || *self.has_perf_map.entry(pid).or_insert_with(look)
    }

    #[inline]
    fn frame(
        &mut self,
        at: ModuleOffset,
        modules: &Modules,
        segment: &mut Segment,
        kernel_function: &mut dyn FnMut(u64) -> u64,
    ) -> FrameId {
        if let Some(&frame) = self.frames.get(&at) {
            return frame;
        }
        let offset = match at.module {
            _ if self.keeps_addresses => at.offset,
            ModuleKey::KERNEL => kernel_function(at.offset),
            _ => self.function_start(at, modules).unwrap_or(at.offset),
        };
        let frame = segment.frame(ModuleOffset { offset, ..at });
        self.frames.insert(at, frame);
        frame
    }

    /// The file offset of the function at `at`, if its start has the same names.
    fn function_start(&mut self, at: ModuleOffset, modules: &Modules) -> Option<u64> {
        let module = modules.get(at.module);
        let starts = self.function_starts.entry(at.module);
        let starts = starts.or_insert_with(|| FunctionStarts::new(module.binary.clone()?)).as_ref()?;
        let address = module.link_address(at.in_file())?;
        let start = starts.start_of(address)?;
        if module.binary.as_ref()?.go_function_at(address).is_some() {
            return None;
        }
        let offset = at.offset.checked_sub(address.0 - start.0)?;
        (module.link_address(ModuleOffset { offset, ..at }.in_file()) == Some(start)).then_some(offset)
    }

    #[inline]
    fn callee(&mut self, node: StackNode, segment: &mut Segment) -> StackId {
        let slot = node.caller.map_or(0, |caller| caller.index() + 1);
        let Callees { last, are_several } = self.callees[slot];
        let mut add = || {
            self.callees.push(Callees::default());
            segment.push_node(node)
        };
        let stack = match last {
            Some((frame, stack)) if frame == node.frame => return stack,
            Some((frame, stack)) => {
                if !are_several {
                    self.siblings.insert(StackNode { frame, ..node }, stack);
                }
                *self.siblings.entry(node).or_insert_with(add)
            }
            None => add(),
        };
        self.callees[slot] = Callees { last: Some((node.frame, stack)), are_several: last.is_some() };
        stack
    }
}

/// An address within the instruction of a chain's frame. A return address may belong to the next function.
#[inline]
fn inside(addresses: &[u64], position: usize) -> u64 {
    addresses[position].wrapping_sub(u64::from(position > 0))
}

/// An address space, and the range that was found last. The next frame is mostly in the same one.
struct Ranges<'a> {
    space: &'a AddressSpace,
    last: Option<CodeRange>,
}

impl Ranges<'_> {
    #[inline]
    fn find(&mut self, address: u64) -> Option<ModuleOffset> {
        if self.last.is_none_or(|range| !(range.start..range.end).contains(&address)) {
            self.last = self.space.range_of(ProcessAddress(address));
        }
        Some(self.last?.offset_of(ProcessAddress(address)))
    }
}
