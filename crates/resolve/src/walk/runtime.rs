//! Hands frames to the language runtimes of the process.

use super::{Cursor, MAX_FRAMES, ResolvedPc, UnwoundFrame, Walker, end_at, frame_chain};
use crate::Snapshot;
use crate::module::{ModuleKey, ModuleOffset, RuntimeKey};
use calor_process::Task;
use calor_profile::{Note, StackEnd};
use calor_runtime::{
    CodeKind, Crossing, Expanded, Instance, LiveMemory, MemoryRegion, NativeFrame, StackSwitch, WalkContext,
};
use calor_unwind::{Memory, Pc, ProcessAddress, Stop};

/// The walk as one runtime sees it.
struct Context<'a, 'w> {
    walker: &'a mut Walker<'w>,
    memory: &'a mut dyn Memory,
    runtime: RuntimeKey,
}

impl WalkContext for Context<'_, '_> {
    fn task(&self) -> Task {
        self.walker.task
    }

    fn time(&self) -> u64 {
        self.walker.runtimes.sample_time
    }

    fn snapshot(&mut self) -> &mut dyn Memory {
        self.memory
    }

    fn has_stops(&self) -> bool {
        self.walker.runtimes.has_stops
    }

    fn note(&mut self, note: Note) {
        self.walker.runtimes.notes.push(note);
    }

    fn name_thread(&mut self, name: String) {
        self.walker.runtimes.thread_name = Some(name);
    }

    fn live(&self) -> &dyn LiveMemory {
        self
    }

    fn code_at(&mut self, pc: Pc<ProcessAddress>) -> Option<CodeKind> {
        Some(code_kind(&self.walker.resolve(pc)?, self.runtime))
    }
}

impl LiveMemory for Context<'_, '_> {
    fn read(&self, address: ProcessAddress, buffer: &mut [u8]) -> usize {
        self.walker.system.read_process(self.walker.task, address.0, buffer)
    }

    fn read_regions(&self, regions: &mut [MemoryRegion]) -> usize {
        let Walker { system, task, .. } = *self.walker;
        match system.read_regions(task, regions) {
            // The thread may have ended since its sample.
            0 if task.tid != task.pid => system.read_regions(Task { tid: task.pid, ..task }, regions),
            filled => filled,
        }
    }
}

fn code_kind(frame: &ResolvedPc, runtime: RuntimeKey) -> CodeKind {
    if frame.module == ModuleKey::ANONYMOUS {
        CodeKind::Generated
    } else if frame.module == runtime.module {
        CodeKind::Own(frame.info.claim.filter(|&(index, _)| index == runtime.index).map(|(_, claim)| claim))
    } else {
        CodeKind::Foreign
    }
}

impl Walker<'_> {
    /// Asks each runtime that may own the frame, until one has an answer.
    fn ask<T>(
        &mut self,
        frame: &ResolvedPc,
        callee: Option<&ResolvedPc>,
        cursor: &Cursor,
        memory: &mut dyn Memory,
        mut question: impl FnMut(&mut dyn Instance, &NativeFrame<'_>, &mut dyn WalkContext) -> Option<T>,
    ) -> Option<T> {
        // An instance looks things up through the walker, so it cannot be a part of the walker meanwhile.
        let mut instances = std::mem::take(&mut self.runtimes.instances);
        let mut answer = None;
        for &mut (runtime, ref mut instance) in &mut instances {
            let code = code_kind(frame, runtime);
            if answer.is_none() && matches!(code, CodeKind::Generated | CodeKind::Own(Some(_))) {
                let callee = callee.map(|callee| code_kind(callee, runtime));
                let native = NativeFrame { pc: cursor.pc(), registers: &cursor.registers, code, callee };
                answer = question(&mut **instance, &native, &mut Context { walker: self, memory, runtime });
            }
        }
        self.runtimes.instances = instances;
        answer
    }

    /// `None` if no runtime knows the frame.
    pub(super) fn step_by_runtime(
        &mut self,
        frame: &ResolvedPc,
        callee: Option<&ResolvedPc>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Option<Result<(), Stop>> {
        let caller =
            self.ask(frame, callee, cursor, memory, |instance, native, walk| instance.step(native, walk))?;
        Some(self.checked(frame, &mut cursor.registers, |registers| {
            *registers = caller?;
            Ok(())
        }))
    }

    /// Moves the cursor to the caller of a frame that has changed stacks, or appends all its callers and ends the walk.
    #[inline(never)]
    pub(super) fn cross(
        &mut self,
        frame: &ResolvedPc,
        callee_pc: Option<Pc<ProcessAddress>>,
        cursor: &mut Cursor,
        snapshot: Option<&Snapshot<'_>>,
        memory: &mut impl Memory,
        frames: &mut Vec<UnwoundFrame>,
    ) -> Result<(), StackEnd> {
        let chain = snapshot.map(|it| frame_chain::from_frame(self.modules.arch, it, &cursor.registers));
        let switch = StackSwitch { callee_pc, frame_chain: &chain.unwrap_or_default() };
        let crossing = self.ask(frame, None, cursor, memory, |instance, native, walk| {
            Some(instance.cross(native, &switch, walk))
        });
        match crossing.unwrap_or(Err(Stop::Broken)).map_err(end_at)? {
            Crossing::Caller(registers) => *cursor = Cursor { registers, is_return: true },
            Crossing::Interrupted(registers) => *cursor = Cursor { registers, is_return: false },
            Crossing::Root => return Err(StackEnd::Root),
            Crossing::ReturnAddresses(addresses) => {
                for address in addresses {
                    let call =
                        self.offset_of(Pc::ReturnAddress(address).inside()).ok_or(StackEnd::BadAddress)?;
                    if frames.len() == MAX_FRAMES {
                        return Err(StackEnd::TooDeep);
                    }
                    frames.push(UnwoundFrame::without_sp(call));
                }
                return Err(StackEnd::Root);
            }
        }
        Ok(())
    }

    /// Steps over a frame, and appends what a runtime says that it stands for. The step comes first because a
    /// runtime may need to know how far the frame reaches.
    #[inline(never)]
    pub(super) fn step_and_expand(
        &mut self,
        frame: &ResolvedPc,
        callee: Option<&ResolvedPc>,
        cursor: &mut Cursor,
        lacks_fp: bool,
        memory: &mut impl Memory,
        frames: &mut Vec<UnwoundFrame>,
    ) -> Result<(), StackEnd> {
        let before = cursor.clone();
        let stepped = self.step(frame, callee, cursor, lacks_fp, memory);
        let caller = stepped.is_ok().then_some(&cursor.registers);

        let mut shown = std::mem::take(&mut self.runtimes.expanded);
        let expanded = self.ask(frame, callee, &before, memory, |instance, native, walk| {
            let result = instance.expand(native, caller, walk, &mut shown);
            (result.is_err() || !shown.is_empty()).then_some(result)
        });
        if shown.is_empty() {
            shown.push(Expanded::Native);
        }
        let sp = before.registers.get(self.modules.arch.sp()).unwrap_or(0);
        for part in shown.drain(..) {
            let at = match part {
                Expanded::Native => frame.shown(),
                Expanded::Hidden => continue,
                Expanded::Bytecode(pointer) => {
                    ModuleOffset { module: ModuleKey::BYTECODE, offset: pointer.0 }
                }
                Expanded::Script(script) => ModuleOffset {
                    module: ModuleKey::SOURCE,
                    offset: self.modules.source_frames.intern(script),
                },
                Expanded::Source(source) => ModuleOffset {
                    module: ModuleKey::SOURCE,
                    offset: self.modules.source_frames.intern(source),
                },
            };
            frames.push(UnwoundFrame { at, sp });
        }
        self.runtimes.expanded = shown;

        if frames.len() > MAX_FRAMES {
            frames.truncate(MAX_FRAMES);
            return Err(StackEnd::TooDeep);
        }
        match expanded {
            Some(Err(stop)) => Err(end_at(stop)),
            Some(Ok(())) | None => stepped,
        }
    }
}
