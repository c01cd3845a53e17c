//! Small profiles for tests.

use crate::selection::Selection;
use calor_profile::{
    Event, Frame, FrameId, Function, Location, Module, ModuleKind, NO_CPU, Profile, Sample, StackEnd,
    StackNode, Synthetic, Thread, Unit,
};

/// A profile of folded stacks, `FRAME;FRAME WEIGHT`, with a sample for each unit of weight. A frame is
/// `NAME|MODULE|FILE:LINE`, and may lack the later parts. The default module is the program `/home/me/app`.
pub fn profile(stacks: &[&str]) -> Profile {
    let mut profile = Profile::default();
    let event = profile.events.intern(Event::new("cpu-clock", Unit::Nanoseconds));
    let thread = profile.threads.intern(Thread { pid: 1, tid: 1, name: "app".into(), process: "app".into() });
    for line in stacks {
        let (frames, weight) = line.rsplit_once(' ').unwrap();
        let mut caller = None;
        for text in frames.split(';') {
            let frame = frame(&mut profile, text);
            caller = Some(profile.stacks.intern(StackNode { caller, frame }));
        }
        let count: u32 = weight.parse().unwrap();
        let (stack, weight, end) = (caller.unwrap(), count.into(), StackEnd::Root);
        let sample = Sample {
            time: 0,
            weight,
            event,
            thread,
            stack,
            cpu: NO_CPU,
            count,
            joined: 0,
            fields: None,
            end,
        };
        profile.samples.push(sample);
    }
    profile
}

fn frame(profile: &mut Profile, text: &str) -> FrameId {
    if text.starts_with('[') {
        return profile.synthetic_frame(Synthetic::from_label(text));
    }
    let mut parts = text.split('|');
    let name = parts.next().unwrap();
    let path = parts.next().filter(|path| !path.is_empty()).unwrap_or("/home/me/app");
    let kind = match path {
        "[kernel]" => ModuleKind::Kernel,
        "[JIT code]" => ModuleKind::Anonymous,
        _ if path.contains(".so") || path.ends_with(".node") => ModuleKind::Library,
        _ => ModuleKind::Program,
    };
    let module = profile.modules.intern(Module::bare(kind, path));
    let place = parts.next().map(|place| place.rsplit_once(':').unwrap());
    let location = Location {
        function: profile.functions.intern(Function::new(module, name, true)),
        file: place.map(|(file, _)| profile.files.intern(file.into())),
        line: place.map_or(0, |(_, line)| line.parse().unwrap()),
    };
    profile.frames.intern(Frame { module, offset: 0, locations: Box::new([location]), tag: None })
}

/// The samples of a selection as folded stacks.
pub fn folded(selection: &Selection) -> Vec<String> {
    let line =
        |sample: &Sample| format!("{} {}", selection.tables().names(sample.stack).join(";"), sample.weight);
    selection.samples().iter().map(line).collect()
}
