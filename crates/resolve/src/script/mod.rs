//! Names generated code from its runtime's log, and gives the frames of runtimes their tags.
//!
//! An address may belong to one function and a millisecond later to another, and the same native function
//! has different tags under different callers. So this goes through a segment's samples in the order of time,
//! and builds their stacks anew.

mod freshness;
mod functions;
mod logs;
mod tags;

pub use logs::JitLogs;
pub(crate) use logs::News;

use crate::code::{BYTECODE_MODULE, GENERATED_MODULE};
use calor_binary::jit::CodeMap;
use calor_profile::{Category, Frame, FrameId, Id, Profile, StackId, StackNode, Table};
use functions::Functions;
use logs::Logs;
use rustc_hash::FxHashMap;
use tags::{Role, Roles};

/// What lasts from one segment to the next.
#[derive(Default)]
pub(crate) struct Scripts {
    logs: Logs,
    functions: Functions,
    roles: Roles,
    /// Whether any frame has got a name.
    pub has_named: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Generated,
    Bytecode,
    Other(Role),
}

/// A stack as it has been built anew, and its innermost tag. The stack is `None` above the root.
type Built = (Option<StackId>, Option<Category>);

impl Scripts {
    pub fn name(&mut self, profile: &mut Profile, news: News) {
        let ended = self.logs.take_in(news, &profile.run);
        let roles = self.roles.of_functions(profile);
        let kind = |frame: &Frame| match &*profile.modules[frame.module].path {
            GENERATED_MODULE => Kind::Generated,
            BYTECODE_MODULE => Kind::Bytecode,
            _ => Kind::Other(frame.locations.first().map_or(Role::Foreign, |at| roles[at.function.index()])),
        };
        let kinds: Vec<_> = profile.frames.values().map(kind).collect();
        if kinds.iter().any(|kind| {
            !matches!(kind, Kind::Other(Role::Foreign | Role::Plain | Role::Poll | Role::Evaluator))
        }) {
            self.rebuild(profile, &kinds);
        }
        self.logs.forget(&ended);
    }

    fn rebuild(&mut self, profile: &mut Profile, kinds: &[Kind]) {
        // For each stack: whether it has generated code, and whether it has bytecode.
        let mut needs: Vec<[bool; 2]> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let [generated, bytecode] = node.caller.map_or([false; 2], |caller| needs[caller.index()]);
            let kind = kinds[node.frame.index()];
            needs.push([generated || kind == Kind::Generated, bytecode || kind == Kind::Bytecode]);
        }
        let mut threads = FxHashMap::<_, bool>::default();
        for sample in
            profile.samples.iter().chain(&profile.branches).filter(|it| needs[it.stack.index()] != [false; 2])
        {
            let thread = &profile.threads[sample.thread];
            *threads.entry((thread.pid, thread.tid)).or_default() |= needs[sample.stack.index()][1];
        }
        self.logs.read_on(&threads, &mut profile.account, |label| self.functions.announce(label));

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
            let (thread, is_own) =
                (&profile.threads[sample.thread], needs[sample.stack.index()] != [false; 2]);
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
        self.functions.take_notes().iter().for_each(|note| profile.account.note(note));
    }
}

struct Builder<'a> {
    frames: &'a Table<FrameId, Frame>,
    stacks: &'a Table<StackId, StackNode>,
    kinds: &'a [Kind],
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
            if role != Role::Handler || outer_tag != Some(Category::Interpreted) {
                let tag = frame.tag.or_else(|| role.tag_under(outer_tag));
                let frame = profile.frames.intern(Frame { tag, ..frame });
                built = (Some(profile.stacks.intern(StackNode { caller, frame })), tag.or(outer_tag));
            }
            known.insert(stack, built);
        }
        built.0.expect("only a frame under a tag is left out")
    }

    fn frame(&mut self, profile: &mut Profile, id: FrameId, maps: &[&CodeMap]) -> (Frame, Role) {
        let frame = &self.frames[id];
        let named = match self.kinds[id.index()] {
            Kind::Other(role) => return (frame.clone(), role),
            Kind::Generated => maps.iter().find_map(|map| {
                let (code, offset) = map.find(frame.offset)?;
                Some(self.functions.frame(profile, code, map.inlined(code, offset)))
            }),
            Kind::Bytecode => {
                let code = maps.iter().find_map(|map| map.find_bytecode(frame.offset));
                code.map(|code| self.functions.frame(profile, code, None))
            }
        };
        self.has_named |= named.is_some();
        match named {
            Some(frame) => {
                let name = &profile.functions[frame.locations[0].function].name;
                let role = if frame.tag.is_some() { Role::Foreign } else { Role::in_v8(name) };
                (frame, role)
            }
            None if self.kinds[id.index()] == Kind::Bytecode => {
                (Frame { tag: Some(Category::Interpreted), ..frame.clone() }, Role::Foreign)
            }
            None => (frame.clone(), Role::Unknown),
        }
    }
}
