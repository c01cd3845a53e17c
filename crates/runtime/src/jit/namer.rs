//! Names generated code from its runtime's log, and gives the frames of runtimes their tags.
//!
//! An address may belong to one function and a millisecond later to another, and the same native function
//! has different tags under different callers. So this goes through a segment's samples in the order of time,
//! and builds their stacks anew.

use super::CodeMap;
use super::discovery::{JitEvents, Logs};
use super::functions::Functions;
use crate::v8::roles::{FunctionRole, FunctionRoles};
use calor_binary::{Named, intern_locations};
use calor_profile::{Category, Frame, FrameId, Id, Module, ModuleKind, Profile, StackId, StackNode, Table};
use calor_unwind::ProcessAddress;
use rustc_hash::FxHashMap;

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
    /// Whether any frame has got a name.
    pub has_named: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum FrameKind {
    Generated,
    Bytecode,
    Other(FunctionRole),
}

/// Which kinds of frame a stack has that a log may name.
#[derive(Clone, Copy, Default)]
struct Needs {
    generated: bool,
    bytecode: bool,
}

impl Needs {
    fn any(self) -> bool {
        self.generated || self.bytecode
    }
}

/// A stack as it has been built anew, and its innermost tag. The stack is `None` above the root.
type Built = (Option<StackId>, Option<Category>);

impl JitNamer {
    /// Names what it can of a segment's generated code and bytecode, and tags the runtimes' native frames.
    pub fn name(&mut self, profile: &mut Profile, events: JitEvents) {
        let ended = self.logs.accept(events, &profile.run);
        let roles = self.roles.of_functions(profile);
        let kind = |frame: &Frame| match &*profile.modules[frame.module].path {
            GENERATED_MODULE => FrameKind::Generated,
            BYTECODE_MODULE => FrameKind::Bytecode,
            _ => FrameKind::Other(
                frame.locations.first().map_or(FunctionRole::Foreign, |at| roles[at.function.index()]),
            ),
        };
        let kinds: Vec<_> = profile.frames.values().map(kind).collect();
        if kinds.iter().any(|kind| {
            !matches!(
                kind,
                FrameKind::Other(
                    FunctionRole::Foreign
                        | FunctionRole::Plain
                        | FunctionRole::Poll
                        | FunctionRole::Evaluator
                )
            )
        }) {
            self.rebuild(profile, &kinds);
        }
        self.logs.forget(&ended);
    }

    fn rebuild(&mut self, profile: &mut Profile, kinds: &[FrameKind]) {
        let mut needs: Vec<Needs> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let outer = node.caller.map_or(Needs::default(), |caller| needs[caller.index()]);
            let kind = kinds[node.frame.index()];
            needs.push(Needs {
                generated: outer.generated || kind == FrameKind::Generated,
                bytecode: outer.bytecode || kind == FrameKind::Bytecode,
            });
        }
        let mut threads = FxHashMap::<_, bool>::default();
        for sample in
            profile.samples.iter().chain(&profile.branches).filter(|it| needs[it.stack.index()].any())
        {
            let thread = &profile.threads[sample.thread];
            *threads.entry((thread.pid, thread.tid)).or_default() |= needs[sample.stack.index()].bytecode;
        }
        self.logs.read_new(&threads, &mut profile.account, |label| self.functions.announce(label));

        let (frames, stacks) = (std::mem::take(&mut profile.frames), std::mem::take(&mut profile.stacks));
        let mut builder = Builder {
            frames: &frames,
            stacks: &stacks,
            kinds,
            functions: &mut self.functions,
            has_named: false,
        };
        // What has been built for each thread and since which version of its code, and what holds for all.
        let mut known: Vec<(u64, FxHashMap<StackId, Built>)> =
            vec![Default::default(); profile.threads.len() + 1];
        let (mut samples, mut branches) =
            (std::mem::take(&mut profile.samples), std::mem::take(&mut profile.branches));
        let mut in_order: Vec<_> = samples.iter_mut().chain(&mut branches).collect();
        in_order.sort_by_key(|sample| sample.time);
        for sample in in_order {
            let (thread, is_own) = (&profile.threads[sample.thread], needs[sample.stack.index()].any());
            let maps =
                if is_own { self.logs.maps_at(thread.pid, thread.tid, sample.time) } else { Vec::new() };
            let (version, built) = &mut known[if is_own { sample.thread.index() + 1 } else { 0 }];
            let now = maps.iter().map(|map| map.version()).sum();
            if std::mem::replace(version, now) != now {
                built.clear();
            }
            sample.stack = builder.stack(profile, sample.stack, &maps, built);
        }
        (profile.samples, profile.branches) = (samples, branches);
        self.has_named |= builder.has_named;
        for warning in self.functions.take_warnings() {
            profile.account.note(warning);
        }
    }
}

struct Builder<'a> {
    frames: &'a Table<FrameId, Frame>,
    stacks: &'a Table<StackId, StackNode>,
    kinds: &'a [FrameKind],
    functions: &'a mut Functions,
    has_named: bool,
}

impl Builder<'_> {
    fn stack(
        &mut self,
        profile: &mut Profile,
        leaf: StackId,
        maps: &[&CodeMap],
        known: &mut FxHashMap<StackId, Built>,
    ) -> StackId {
        let (mut outer, mut missing) = (Some(leaf), Vec::new());
        while let Some(stack) = outer.filter(|stack| !known.contains_key(stack)) {
            missing.push(stack);
            outer = self.stacks[stack].caller;
        }
        let mut built = outer.map_or((None, None), |stack| known[&stack]);
        for stack in missing.into_iter().rev() {
            let (caller, outer_tag) = built;
            let (frame, role) = self.frame(profile, self.stacks[stack].frame, maps);
            // An interpreted function's time is its own, whichever bytecode it was at.
            if role != FunctionRole::Handler || outer_tag != Some(Category::Interpreted) {
                let tag = frame.tag.or_else(|| role.tag_under(outer_tag));
                let frame = profile.frames.intern(Frame { tag, ..frame });
                built = (Some(profile.stacks.intern(StackNode { caller, frame })), tag.or(outer_tag));
            }
            known.insert(stack, built);
        }
        built.0.expect("only a frame under a tag is left out")
    }

    fn frame(&mut self, profile: &mut Profile, id: FrameId, maps: &[&CodeMap]) -> (Frame, FunctionRole) {
        let frame = &self.frames[id];
        let named = match self.kinds[id.index()] {
            FrameKind::Other(role) => return (frame.clone(), role),
            FrameKind::Generated => maps.iter().find_map(|map| {
                let (code, offset) = map.find(frame.offset)?;
                Some(self.functions.frame(profile, code, map.inlined(code, offset)))
            }),
            FrameKind::Bytecode => {
                let code = maps.iter().find_map(|map| map.find_bytecode(frame.offset));
                code.map(|code| self.functions.frame(profile, code, None))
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
}
