//! Prints a `.calor` file for the browser tests, with things that no short recording is sure to have.
//!
//! | Argument | Holds |
//! |---|---|
//! | `markers` | A second of an app's spans and a counter, and no samples |
//! | `app` | Those, and a sample each millisecond: 400 whole, 300 inlined, 200 joined and 100 cut |
//! | `heap` | Bytes and blocks: `grow` has 3 blocks of 1,000,000, and `nibble` 97 of 16 |

use calor_profile::*;

const MS: u64 = 1_000_000;
const START: u64 = 5_000 * MS;

fn thread(profile: &mut Profile, tid: u32, name: &str) -> ThreadId {
    profile.threads.intern(Thread { pid: 7, tid, name: name.into(), process: "app".into() })
}

/// `a;b+c` is `a`, which calls `b` with `c` inlined.
fn stack(profile: &mut Profile, text: &str) -> StackId {
    let module = profile.modules.intern(Module::bare(ModuleKind::Program, "/opt/app"));
    let mut caller = None;
    for names in text.split(';') {
        let location = |name: &str| {
            let function = profile.functions.intern(Function::new(module, name, true));
            Location { function, file: Some(profile.files.intern("app.c".into())), line: name.len() as u32 }
        };
        let frame = match names {
            CUT => profile.synthetic_frame(Synthetic::Cut),
            _ => {
                let locations = names.split('+').map(location).collect();
                profile.frames.intern(Frame { module, offset: 0, locations, tag: None })
            }
        };
        caller = Some(profile.stacks.intern(StackNode { caller, frame }));
    }
    caller.expect("a split has a first part")
}

fn sample(profile: &mut Profile, (name, unit): (&str, Unit), text: &str, time: u64, weight: u64) -> Sample {
    let event = profile.events.intern(Event::new(name, unit));
    let (thread, stack) = (thread(profile, 7, "app"), stack(profile, text));
    Sample {
        time: START + time,
        weight,
        event,
        thread,
        stack,
        cpu: 0,
        count: 1,
        joined: 0,
        fields: None,
        end: StackEnd::Root,
    }
}

fn add_markers(profile: &mut Profile) {
    let [main, loader] = [(7, "app"), (8, "loader")].map(|(tid, name)| thread(profile, tid, name));
    let mut add = |thread, name: &str, at: u64, kind| {
        profile.markers.push(Marker { thread, name: name.into(), time: START + at * MS, kind });
    };
    for frame in 0..10 {
        add(main, "frame", 100 * frame, MarkerKind::Slice { duration: 80 * MS });
        add(main, "layout", 100 * frame + 10, MarkerKind::Slice { duration: (20 + frame) * MS });
        add(main, "items", 100 * frame, MarkerKind::Counter { value: (frame * frame) as i64 });
    }
    add(loader, "<b>fetch</b>", 200, MarkerKind::Async { duration: 500 * MS, task: i64::MAX });
    add(loader, "<b>fetch</b>", 300, MarkerKind::Async { duration: 100 * MS, task: 2 });
}

fn add_samples(profile: &mut Profile) {
    for at in 0..1000 {
        let (text, joined, end) = match at {
            0..400 => ("main;walk;walk;visit;walk;whole", 0, StackEnd::Root),
            400..700 => ("main;host+inlined", 0, StackEnd::Root),
            700..900 => ("main;outer;deep", 2, StackEnd::Root),
            _ => ("[cut];orphan", 0, StackEnd::NoUnwindInfo),
        };
        let sample = sample(profile, ("cpu-clock", Unit::Nanoseconds), text, at * MS, MS);
        profile.samples.push(Sample { joined, end, ..sample });
    }
}

fn add_heap(profile: &mut Profile) {
    for at in 0..100 {
        let (text, size) = if at < 3 { ("main;grow", 1_000_000) } else { ("main;nibble", 16) };
        for (event, weight) in [(("allocated", Unit::Bytes), size), (("blocks", Unit::Count), 1)] {
            let sample = sample(profile, event, text, at * 10 * MS, weight);
            profile.samples.push(sample);
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let command = vec!["app".into()];
    let run = Run { command, start_ns: START, duration_ns: 1000 * MS, finished: true, ..Run::default() };
    let mut profile = Profile { run, ..Profile::default() };
    let parts: &[fn(&mut Profile)] = match std::env::args().nth(1).as_deref() {
        Some("markers") => &[add_markers],
        Some("app") => &[add_markers, add_samples],
        Some("heap") => &[add_heap],
        _ => return Err("give markers, app or heap".into()),
    };
    for add in parts {
        add(&mut profile);
    }
    calor_store::Writer::new(std::io::stdout())?.append(&profile)?;
    Ok(())
}
