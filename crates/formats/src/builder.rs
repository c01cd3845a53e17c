//! What the readers share: names looked up without allocating, the limits, and the finished profile.

use crate::error::check_limit;
use crate::limits::{MAX_EVENTS, MAX_NAMES, MAX_ROWS};
use crate::warning::FormatWarning;
use crate::{Detail, Error};
use calor_profile::{
    Category, Event, EventId, Frame, FrameId, Function, FunctionId, FunctionSource, Id, Location,
    MAX_INLINE_DEPTH, MAX_STACK_DEPTH, Module, ModuleId, ModuleKind, NO_CPU, OFF_CPU, Profile, Sample,
    StackEnd, StackId, StackNode, Synthetic, Thread, ThreadId, Totals, Unit, WALL,
};
use calor_runtime::jit::placed_name;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The name of a module or a function of which the file says nothing.
pub(crate) const UNKNOWN: &str = "[unknown]";
const ANONYMOUS: &str = "(anonymous)";

/// What the periods of an event count, going by the name that perf, hiperf or simpleperf gives it.
pub fn event_unit(name: &str) -> Unit {
    // As in `cpu_core/cycles:ppp/` and `hw-cpu-cycles:u`.
    let inner = name.split('/').nth(1).filter(|inner| !inner.contains('=')).unwrap_or(name);
    let bare = inner.split([':', '/']).next().unwrap_or(inner);
    match bare.trim_start_matches("hw-").trim_start_matches("sw-") {
        "cpu-clock" | "task-clock" | "offcpu-time" | OFF_CPU | WALL => Unit::Nanoseconds,
        "cycles" | "cpu-cycles" | "ref-cycles" | "ref-cpu-cycles" | "bus-cycles" => Unit::Cycles,
        _ => Unit::Count,
    }
}

/// One sample of another tool, which does not say when or where it was taken.
pub(crate) fn sample(event: EventId, thread: ThreadId, stack: StackId, weight: u64) -> Sample {
    Sample {
        time: 0,
        weight,
        event,
        thread,
        stack,
        cpu: NO_CPU,
        count: 1,
        joined: 0,
        fields: None,
        end: StackEnd::Unchecked,
    }
}

/// Guesses the kind of a module from its path.
pub(crate) fn module_kind(path: &str) -> ModuleKind {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_kernel = path.starts_with("[kernel") || name.starts_with("vmlinux") || name.contains(".ko");
    match name {
        _ if is_kernel => ModuleKind::Kernel,
        _ if name.starts_with("perf-") && name.ends_with(".map") || path.starts_with("//anon") => {
            ModuleKind::Anonymous
        }
        _ if name.contains(".so") || name.starts_with('[') => ModuleKind::Library,
        _ => ModuleKind::Program,
    }
}

/// A profile that is being read.
pub(crate) struct Builder {
    pub profile: Profile,
    totals: Option<Totals>,
    weight: u64,
    /// The first and the last time of a sample.
    span: Option<(u64, u64)>,
    modules: FxHashMap<Box<str>, ModuleId>,
    /// For each module, its functions by the names that the file gives them.
    functions: Vec<FxHashMap<Arc<str>, FunctionId>>,
    /// The function of each name in each script that has said where it is defined, or `None` if there are several.
    definitions: FxHashMap<(ModuleId, Arc<str>), Option<FunctionId>>,
    /// For each function, its frame that has no address and no line.
    plain_frames: Vec<Option<FrameId>>,
}

impl Builder {
    pub fn new(format: &str, detail: Detail) -> Self {
        let mut profile = Profile::default();
        (profile.run.engine, profile.run.finished) = (format.into(), true);
        let totals = (detail < Detail::Samples).then(Totals::default);
        let (modules, functions, definitions, plain_frames) = Default::default();
        Self { profile, totals, weight: 0, span: None, modules, functions, definitions, plain_frames }
    }

    pub fn event(&mut self, name: &str, unit: Unit) -> Result<EventId, Error> {
        let event = self.profile.events.intern(Event::new(name, unit));
        check_limit(self.profile.events.len(), MAX_EVENTS, "events")?;
        Ok(event)
    }

    /// A thread whose process has no name yet gets that of its main thread in the end.
    pub fn thread(&mut self, pid: u32, tid: u32, name: &str, process: &str) -> ThreadId {
        self.profile.threads.intern(Thread { pid, tid, name: name.into(), process: process.into() })
    }

    pub fn module(&mut self, path: &str) -> ModuleId {
        let path = if path.is_empty() { UNKNOWN } else { path };
        self.modules.get(path).copied().unwrap_or_else(|| {
            let module = self.profile.modules.intern(Module::bare(module_kind(path), path));
            self.modules.insert(path.into(), module);
            module
        })
    }

    pub fn note(&mut self, warning: FormatWarning) {
        self.profile.account.note(warning);
    }

    /// Notes that samples are missing from the input.
    pub fn note_damage(&mut self, warning: FormatWarning) {
        self.profile.account.note_damage(warning);
    }

    /// The function of a name, which is demangled if it needs to be.
    pub fn function(&mut self, module: ModuleId, name: &str) -> FunctionId {
        self.function_by_name(module, name, "", 0)
    }

    /// The function of a name that is defined at a line of a file, and is another than those of its name that are
    /// defined elsewhere. Without both, it is the function of the name alone.
    pub fn function_at(&mut self, module: ModuleId, name: &str, file: &str, line: u32) -> FunctionId {
        if file.is_empty() || line == 0 {
            return self.function(module, name);
        }
        self.intern_function(module, name.into(), file, line)
    }

    /// The first function to be given this name in the module is the one that has it.
    fn function_by_name(&mut self, module: ModuleId, name: &str, file: &str, line: u32) -> FunctionId {
        self.functions.resize_with(self.profile.modules.len(), FxHashMap::default);
        if let Some(&known) = self.functions[module.index()].get(name) {
            return known;
        }
        let given: Arc<str> = name.into();
        let function = self.intern_function(module, given.clone(), file, line);
        self.functions[module.index()].insert(given, function);
        function
    }

    fn intern_function(&mut self, module: ModuleId, given: Arc<str>, file: &str, line: u32) -> FunctionId {
        if given.contains(char::REPLACEMENT_CHARACTER) {
            self.note(FormatWarning::NamesNotUtf8);
        }
        let mut function = Function::new(module, demangled(&given).map_or(given, Into::into), true);
        if !file.is_empty() && line > 0 {
            let file = self.profile.files.intern(file.into());
            function.source = Some(FunctionSource { file: self.profile.files[file].clone(), line });
        }
        self.profile.functions.intern(function)
    }

    /// A script's function that is defined at a known place. If it has no name of its own, or turns out to share
    /// its name with another of the script, the place becomes part of the name.
    pub fn defined_function(&mut self, script: ModuleId, name: &str, line: u32, column: u32) -> FunctionId {
        let name = if name.is_empty() { ANONYMOUS } else { name };
        let path = &self.profile.modules[script].path;
        let file = if path.starts_with('[') { String::new() } else { path.clone() };
        let function = self.function_by_name(script, &placed_name(name, &file, line, column), &file, line);
        if name != ANONYMOUS && name != "anonymous" {
            let only = self.definitions.entry((script, name.into())).or_insert(Some(function));
            if *only != Some(function) {
                *only = None;
            }
        }
        function
    }

    /// Code of which the file gives nothing but its address.
    pub fn bare_address(&mut self, module: ModuleId, address: u64) -> FunctionId {
        if self.profile.modules[module].name() != UNKNOWN {
            return self.unnamed(module, address);
        }
        self.profile.functions.intern(Function::new(module, format!("{address:#x}"), false))
    }

    /// Code with no symbol, which is known by its module and its address there.
    pub fn unnamed(&mut self, module: ModuleId, address: u64) -> FunctionId {
        let name: std::sync::Arc<str> = match self.profile.modules[module].name() {
            UNKNOWN => UNKNOWN.into(),
            name => format!("{name}+{address:#x}").into(),
        };
        self.profile.functions.intern(Function::new(module, name, false))
    }

    pub fn location(&mut self, function: FunctionId, file: &str, line: u32) -> Location {
        if file.is_empty() {
            return Location { function, file: None, line: 0 };
        }
        Location { function, file: Some(self.profile.files.intern(file.into())), line }
    }

    /// The frame of a machine function and those that are inlined in it, outermost first.
    pub fn frame(&mut self, module: ModuleId, offset: u64, locations: &[Location]) -> Result<FrameId, Error> {
        check_limit(locations.len(), MAX_INLINE_DEPTH, "inlined functions in a frame")?;
        check_limit(self.profile.frames.len().max(self.profile.functions.len()), MAX_NAMES, "frames")?;
        let mut intern =
            || self.profile.frames.intern(Frame { module, offset, locations: locations.into(), tag: None });
        Ok(match locations {
            [Location { function, file: None, .. }] if offset == 0 => {
                self.plain_frames.resize(self.profile.functions.len(), None);
                *self.plain_frames[function.index()].get_or_insert_with(intern)
            }
            _ => intern(),
        })
    }

    /// The frame of a function alone.
    pub fn frame_of(&mut self, function: FunctionId, offset: u64) -> Result<FrameId, Error> {
        self.frame(
            self.profile.functions[function].module,
            offset,
            &[Location { function, file: None, line: 0 }],
        )
    }

    /// The frame of some functions, outermost first, with what the runtime was doing there.
    pub fn tagged_frame(&mut self, locations: &[Location], tag: Option<Category>) -> Result<FrameId, Error> {
        check_limit(locations.len(), MAX_INLINE_DEPTH, "inlined functions in a frame")?;
        check_limit(self.profile.frames.len().max(self.profile.functions.len()), MAX_NAMES, "frames")?;
        let module = self.profile.functions[locations[0].function].module;
        Ok(self.profile.frames.intern(Frame { module, offset: 0, locations: locations.into(), tag }))
    }

    /// The root frame of a stack whose outer frames are missing.
    pub fn cut(&mut self) -> FrameId {
        self.profile.synthetic_frame(Synthetic::Cut)
    }

    /// The stack of `frames`, which start at the root.
    pub fn stack(&mut self, frames: impl ExactSizeIterator<Item = FrameId>) -> Result<StackId, Error> {
        check_limit(frames.len(), MAX_STACK_DEPTH, "frames in a stack")?;
        let stack =
            frames.fold(None, |caller, frame| Some(self.profile.stacks.intern(StackNode { caller, frame })));
        Ok(stack.unwrap_or_else(|| {
            let frame = self.profile.synthetic_frame(Synthetic::NoStack);
            self.profile.stacks.intern(StackNode { caller: None, frame })
        }))
    }

    pub fn add(&mut self, sample: Sample) -> Result<(), Error> {
        self.weight = self.weight.checked_add(sample.weight).ok_or(calor_store::Error::Overflow)?;
        let (first, last) = self.span.unwrap_or((u64::MAX, 0));
        self.span = Some((first.min(sample.time), last.max(sample.time)));
        let rows = if let Some(totals) = &mut self.totals {
            totals.add(sample);
            totals.rows().len()
        } else {
            self.profile.samples.push(sample);
            self.profile.samples.len()
        };
        check_limit(rows, MAX_ROWS, "samples")?;
        check_limit(self.profile.stacks.len(), MAX_ROWS, "frames in all stacks")?;
        check_limit(self.profile.threads.len(), MAX_NAMES, "threads")
    }

    /// Takes the place off the name of each defined function that has its name to itself.
    fn shorten_names(&mut self) {
        let mut short = FxHashMap::default();
        for ((script, name), only) in self.definitions.drain() {
            if let Some(function) = only
                && !self.functions[script.index()].contains_key(&name)
            {
                short.insert(function, name);
            }
        }
        if short.is_empty() {
            return;
        }
        let old = std::mem::take(&mut self.profile.functions);
        for (id, function) in old.iter() {
            let name = short.remove(&id).unwrap_or_else(|| function.name.clone());
            self.profile.functions.intern(Function { name, ..function.clone() });
        }
        // Frames know functions by their positions, so none may have merged with another.
        if self.profile.functions.len() < old.len() {
            self.profile.functions = old;
        }
    }

    pub fn finish(mut self) -> Profile {
        self.shorten_names();
        let Self { mut profile, totals, span, .. } = self;
        if let Some(totals) = totals {
            profile.samples = totals.into_rows();
        }
        if let Some((first, last)) = span.filter(|&(_, last)| last > 0 && profile.run.duration_ns == 0) {
            (profile.run.start_ns, profile.run.duration_ns) = (first, last - first);
        }
        profile.run.kernel_frames = profile.modules.values().any(|module| module.kind == ModuleKind::Kernel);
        name_processes(&mut profile);
        profile
    }
}

fn name_processes(profile: &mut Profile) {
    let old = std::mem::take(&mut profile.threads);
    let main_threads: FxHashMap<_, _> =
        old.values().filter(|it| it.pid == it.tid).map(|it| (it.pid, &it.name)).collect();
    let mut new_ids = Vec::with_capacity(old.len());
    for thread in old.values() {
        let mut named = thread.clone();
        if named.process.is_empty() {
            let main_thread = main_threads.get(&thread.pid).filter(|_| thread.pid != thread.tid);
            named.process = main_thread.copied().unwrap_or(&thread.name).clone();
        }
        new_ids.push(profile.threads.intern(named));
    }
    for sample in &mut profile.samples {
        sample.thread = new_ids[sample.thread.index()];
    }
    for marker in &mut profile.markers {
        marker.thread = new_ids[marker.thread.index()];
    }
}

/// `None` if a name needs no demangling.
fn demangled(name: &str) -> Option<String> {
    if name.starts_with("_Z") || name.starts_with("_R") {
        return Some(calor_binary::demangle(name.as_bytes()));
    }
    // DTrace and bpftrace take Rust's older names for C++'s, which leaves their escapes and the build's hash.
    let (_, hash) = name.rsplit_once("::h")?;
    if hash.len() != 16 || !hash.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return None;
    }
    let parts: String = name.split("::").map(|part| format!("{}{part}", part.len())).collect();
    Some(calor_binary::demangle(format!("_ZN{parts}E").as_bytes())).filter(|name| !name.starts_with("_ZN"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clocks_and_cycles_are_known_under_each_tools_spelling() {
        let units =
            ["cpu-clock:pppH", "sw-task-clock", "cpu_core/cycles:ppp/", "hw-cpu-cycles:u", "sched:cycles"];
        use Unit::*;
        assert_eq!(units.map(event_unit), [Nanoseconds, Nanoseconds, Cycles, Cycles, Count]);
    }
}
