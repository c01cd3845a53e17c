//! Names generated code from its runtime's log, and gives the frames of runtimes their tags.
//!
//! An address may belong to one function and a millisecond later to another, and the same native function
//! has different tags under different callers. So this goes through a segment's samples in the order of time,
//! and builds their stacks anew.

use super::discovery::{JitEvents, Logs};
use super::functions::Functions;
use super::roles::{FunctionRole, FunctionRoles};
use super::{CodeMap, ScriptFrame, ScriptFunction};
use calor_binary::{Named, intern_locations};
use calor_profile::{
    Category, Frame, FrameId, Id, Module, ModuleKind, Profile, StackId, StackNode, Table, ThreadId,
};
use calor_unwind::ProcessAddress;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The module of generated code that no log has named. Its frames have addresses for offsets. Stored profiles
/// have it under this path, by which they can be named later.
pub const GENERATED_MODULE: &str = "[anonymous code]";
/// The same for [bytecode](crate::Expanded::Bytecode).
pub const BYTECODE_MODULE: &str = "[interpreted JS]";

/// The frame of generated code at `address`, as a [`JitNamer`] expects it.
pub fn generated_frame(profile: &mut Profile, address: ProcessAddress) -> Frame {
    let module = profile.modules.intern(Module::bare(ModuleKind::Anonymous, GENERATED_MODULE));
    let locations = intern_locations(profile, module, &[Named::bare(GENERATED_MODULE, false)]);
    Frame { module, offset: address.0, locations, tag: None }
}

/// Names the generated code of one recording, a segment at a time.
#[derive(Default)]
pub struct JitNamer {
    logs: Logs,
    functions: Functions,
    roles: FunctionRoles,
    /// The segment's frames from [`script_frame`](Self::script_frame), with the outermost function of each.
    script_frames: ScriptFrames,
    /// Whether any frame has got a name.
    pub has_named: bool,
}

type ScriptFrames = FxHashMap<Frame, Arc<ScriptFunction>>;

#[derive(Clone, Copy, PartialEq)]
enum FrameKind {
    Generated,
    Bytecode,
    /// It has a name already, which a log may overrule.
    Script,
    Other(FunctionRole),
}

/// Which kinds of frame a stack has that a log may name.
#[derive(Clone, Copy, Default)]
struct Needs {
    generated: bool,
    v8: bool,
}

impl Needs {
    fn any(self) -> bool {
        self.generated || self.v8
    }
}

/// A stack as it has been built anew, and its innermost tag. The stack is `None` above the root.
type Built = (Option<StackId>, Option<Category>);

impl JitNamer {
    /// Names a frame of the segment in progress. It keeps its address for an offset until [`name`](Self::name) has
    /// checked it against the logs.
    pub fn script_frame(&mut self, profile: &mut Profile, frame: &ScriptFrame) -> Frame {
        let named = Frame { offset: frame.address.0, ..self.functions.script_frame(profile, frame) };
        self.script_frames.insert(named.clone(), frame.calls[0].function.clone());
        named
    }

    /// Names what it can of a segment's generated code and bytecode, and tags the runtimes' native frames.
    pub fn name(&mut self, profile: &mut Profile, events: JitEvents) {
        let ended = self.logs.accept(events, &profile.run);
        let roles = self.roles.of_functions(profile);
        let script_frames = std::mem::take(&mut self.script_frames);
        let kind = |frame: &Frame| match &*profile.modules[frame.module].path {
            GENERATED_MODULE => FrameKind::Generated,
            BYTECODE_MODULE => FrameKind::Bytecode,
            _ if frame.tag.is_some() && script_frames.contains_key(frame) => FrameKind::Script,
            _ => FrameKind::Other(
                frame.locations.first().map_or(FunctionRole::Foreign, |at| roles[at.function.index()]),
            ),
        };
        let kinds: Vec<_> = profile.frames.values().map(kind).collect();
        let has_source_frames =
            profile.frames.values().any(|frame| frame.tag.is_some_and(Category::is_script));
        if has_source_frames
            || kinds.iter().any(|kind| {
                !matches!(
                    kind,
                    FrameKind::Other(
                        FunctionRole::Foreign
                            | FunctionRole::Plain
                            | FunctionRole::Poll
                            | FunctionRole::Evaluator
                    )
                )
            })
        {
            self.rebuild(profile, &kinds, &script_frames);
        }
        self.logs.forget(&ended);
    }

    fn rebuild(&mut self, profile: &mut Profile, kinds: &[FrameKind], script_frames: &ScriptFrames) {
        let mut needs: Vec<Needs> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let outer = node.caller.map_or(Needs::default(), |caller| needs[caller.index()]);
            let kind = kinds[node.frame.index()];
            needs.push(Needs {
                generated: outer.generated || kind == FrameKind::Generated,
                v8: outer.v8 || matches!(kind, FrameKind::Bytecode | FrameKind::Script),
            });
        }
        let mut uses = stack_uses(profile);
        let mut threads = FxHashMap::<_, bool>::default();
        for used in uses.iter().filter(|it| needs[it.stack.index()].any()) {
            let thread = &profile.threads[used.thread];
            *threads.entry((thread.pid, thread.tid)).or_default() |= needs[used.stack.index()].v8;
        }
        self.logs.read_new(&threads, &mut profile.account, |label| self.functions.announce(label));

        let (frames, stacks) = (std::mem::take(&mut profile.frames), std::mem::take(&mut profile.stacks));
        profile.stacks.reserve(stacks.len());
        let mut builder = Builder {
            frames: &frames,
            stacks: &stacks,
            kinds,
            script_frames,
            needs: &needs,
            functions: &mut self.functions,
            has_named: false,
            shared_stacks: vec![None; stacks.len()],
            shared_frames: FxHashMap::default(),
            missing: Vec::new(),
        };
        let (mut with_logs, without): (Vec<_>, Vec<_>) =
            uses.iter_mut().partition(|it| needs[it.stack.index()].any());
        for used in without {
            used.stack = builder.stack(profile, used.stack, &[], &mut FxHashMap::default());
        }
        // What has been built for each thread, and since which version of its code.
        let mut known: Vec<(u64, FxHashMap<StackId, Built>)> =
            vec![Default::default(); profile.threads.len()];
        with_logs.sort_by_key(|used| used.time);
        for used in with_logs {
            let thread = &profile.threads[used.thread];
            let maps = self.logs.maps_at(thread.pid, thread.tid, used.time);
            let (version, built) = &mut known[used.thread.index()];
            let now = maps.iter().map(|map| map.version()).sum();
            if std::mem::replace(version, now) != now {
                built.clear();
            }
            used.stack = builder.stack(profile, used.stack, &maps, built);
        }
        for (stack, used) in profile.stack_ids_mut().zip(uses) {
            *stack = used.stack;
        }
        self.has_named |= builder.has_named;
        for warning in self.functions.take_warnings() {
            profile.account.note(warning);
        }
    }
}

/// A stack that a thread had at a moment.
struct StackUse {
    thread: ThreadId,
    time: u64,
    stack: StackId,
}

/// In the order of [`Profile::stack_ids_mut`].
fn stack_uses(profile: &Profile) -> Vec<StackUse> {
    let rows = profile.samples.iter().chain(&profile.branches).chain(&profile.provisional);
    let mut uses: Vec<_> =
        rows.map(|row| StackUse { thread: row.thread, time: row.time, stack: row.stack }).collect();
    for cause in &profile.wait_causes {
        uses.extend(cause.waker.map(|it| StackUse { thread: it.thread, time: cause.time, stack: it.stack }));
    }
    uses
}

/// A frame as it has been built anew, and its tag. `None` if it is left out.
type BuiltFrame = Option<(FrameId, Option<Category>)>;

struct Builder<'a> {
    frames: &'a Table<FrameId, Frame>,
    stacks: &'a Table<StackId, StackNode>,
    kinds: &'a [FrameKind],
    script_frames: &'a ScriptFrames,
    needs: &'a [Needs],
    functions: &'a mut Functions,
    has_named: bool,
    /// What has been built without a log, and so holds for every thread and time.
    shared_stacks: Vec<Option<Built>>,
    /// The same for frames, by the innermost tag of their callers.
    shared_frames: FxHashMap<(FrameId, Option<Category>), BuiltFrame>,
    missing: Vec<StackId>,
}

impl Builder<'_> {
    /// `known` holds what has been built with these `maps`.
    fn stack(
        &mut self,
        profile: &mut Profile,
        leaf: StackId,
        maps: &[&CodeMap],
        known: &mut FxHashMap<StackId, Built>,
    ) -> StackId {
        let needs = self.needs;
        let is_shared = |stack: StackId| maps.is_empty() || !needs[stack.index()].any();
        let (mut outer, mut built) = (Some(leaf), (None, None));
        while let Some(stack) = outer {
            let found =
                if is_shared(stack) { self.shared_stacks[stack.index()] } else { known.get(&stack).copied() };
            if let Some(found) = found {
                built = found;
                break;
            }
            self.missing.push(stack);
            outer = self.stacks[stack].caller;
        }
        while let Some(stack) = self.missing.pop() {
            let (caller, outer_tag) = built;
            if let Some((frame, tag)) = self.tagged_frame(profile, self.stacks[stack].frame, maps, outer_tag)
            {
                built = (Some(profile.stacks.intern(StackNode { caller, frame })), tag.or(outer_tag));
            }
            if is_shared(stack) {
                self.shared_stacks[stack.index()] = Some(built);
            } else {
                known.insert(stack, built);
            }
        }
        built.0.expect("only a frame under a tag is left out")
    }

    fn tagged_frame(
        &mut self,
        profile: &mut Profile,
        id: FrameId,
        maps: &[&CodeMap],
        outer_tag: Option<Category>,
    ) -> BuiltFrame {
        let is_shared = maps.is_empty() || matches!(self.kinds[id.index()], FrameKind::Other(_));
        if is_shared && let Some(&built) = self.shared_frames.get(&(id, outer_tag)) {
            return built;
        }
        let (frame, role) = self.frame(profile, id, maps);
        // An interpreted function's time is its own, whichever bytecode it was at.
        let built = if role == FunctionRole::Handler && outer_tag == Some(Category::Interpreted) {
            None
        } else {
            let tag = frame.tag.or_else(|| role.tag_under(outer_tag));
            Some((profile.frames.intern(Frame { tag, ..frame }), tag))
        };
        if is_shared {
            self.shared_frames.insert((id, outer_tag), built);
        }
        built
    }

    fn frame(&mut self, profile: &mut Profile, id: FrameId, maps: &[&CodeMap]) -> (Frame, FunctionRole) {
        let frame = &self.frames[id];
        let named = match self.kinds[id.index()] {
            FrameKind::Other(role) => return (frame.clone(), role),
            FrameKind::Generated => self.logged_code(profile, frame.offset, maps),
            FrameKind::Bytecode => self.logged_bytecode(profile, frame.offset, maps),
            FrameKind::Script => {
                return (self.checked_script_frame(profile, frame, maps), FunctionRole::Foreign);
            }
        };
        self.has_named |= named.is_some();
        match named {
            Some(frame) => {
                let name = &profile.functions[frame.locations[0].function].name;
                let role =
                    if frame.tag.is_some() { FunctionRole::Foreign } else { FunctionRole::in_v8(name) };
                (frame, role)
            }
            None if self.kinds[id.index()] == FrameKind::Bytecode => {
                (Frame { tag: Some(Category::Interpreted), ..frame.clone() }, FunctionRole::Foreign)
            }
            None => (frame.clone(), FunctionRole::Unknown),
        }
    }

    fn logged_code(&mut self, profile: &mut Profile, address: u64, maps: &[&CodeMap]) -> Option<Frame> {
        maps.iter().find_map(|map| {
            let (code, offset) = map.find(address)?;
            Some(self.functions.frame(profile, code, map.inlined(code, offset), map.position(code, offset)))
        })
    }

    fn logged_bytecode(&mut self, profile: &mut Profile, address: u64, maps: &[&CodeMap]) -> Option<Frame> {
        let code = maps.iter().find_map(|map| map.find_bytecode(address))?;
        Some(self.functions.frame(profile, code, None, None))
    }

    /// The heap tells more than a log, but it was read a little after the sample. A log with times has the last word on
    /// which function it was.
    fn checked_script_frame(&mut self, profile: &mut Profile, frame: &Frame, maps: &[&CodeMap]) -> Frame {
        let logged = maps.iter().filter(|map| map.has_times()).find_map(|map| match frame.tag {
            Some(Category::Interpreted) => map.find_bytecode(frame.offset),
            _ => map.find(frame.offset).map(|(code, _)| code),
        });
        match logged {
            Some(code) if !self.script_frames[frame].has_label(&code.label) => {
                self.functions.frame(profile, code, None, None)
            }
            _ => Frame { offset: 0, ..frame.clone() },
        }
    }
}
