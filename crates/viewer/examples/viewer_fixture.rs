//! Prints a `.calor` file for the browser tests, with things that no short recording is sure to have.
//!
//! | Argument | Holds |
//! |---|---|
//! | `markers` | A second of an app's spans and a counter, and no samples |
//! | `app` | Those, and a sample each millisecond: 400 whole, 300 inlined, 200 joined and 100 cut |
//! | `heap` | Bytes and blocks: `grow` has 3 blocks of 1,000,000, and `nibble` 97 of 16 |
//! | `build` | `make` runs 20 compilers in turn, for 50 ms each. Each `cc` is busy for 10 ms, and its `cc1` for 40 |
//! | `unsampled` | `work` runs for 100 ms, and no sample saw another 300 ms of its thread |
//! | `unsampled-in-wait` | The same, and the thread waits all through those 300 ms |
//! | `preempted` | One call of `work`, which has a CPU for 5 ms of every 20 until 500 ms, and another at 900 ms |
//! | `stray-cuts` | One call of `work` for a second, in which the stacks from 400 to 404 ms and from 700 to 800 ms are cut |
//! | `lock` | `take` waits from 100 to 700 ms, in two samples, until `holder` wakes it in `release` |
//! | `growth` | `leak` allocates 1 MB every 100 ms, and `churn` 2 MB, which it frees 50 ms later |

use calor_profile::*;

const MS: u64 = 1_000_000;
const START: u64 = 5_000 * MS;
const CPU: (&str, Unit) = ("cpu-clock", Unit::Nanoseconds);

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
        let sample = sample(profile, CPU, text, at * MS, MS);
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

/// Adds a sample for each of some milliseconds.
fn run(profile: &mut Profile, thread: ThreadId, text: &str, times: std::ops::Range<u64>) {
    for at in times {
        let sample = sample(profile, CPU, text, at * MS, MS);
        profile.samples.push(Sample { thread, ..sample });
    }
}

fn add_build(profile: &mut Profile) {
    let mut add = |pid, parent, command: &str, from: u64, busy: u64, to: u64| {
        let command: Vec<String> = command.split(' ').map(String::from).collect();
        let name = command[0].clone();
        let thread =
            profile.threads.intern(Thread { pid, tid: pid, name: name.clone(), process: name.clone() });
        run(profile, thread, &format!("main;{name}_work"), from..from + busy);
        let (start, end) = (Some(START + from * MS), Some(START + to * MS));
        profile.processes.add(Process { pid, start, end, parent, command, title: None });
    };
    add(10, None, "make all", 0, 1, 1000);
    for unit in 0..20 {
        let (pid, from) = (100 + 2 * unit, 50 * u64::from(unit));
        add(pid, Some(10), &format!("cc -c unit{unit}.c"), from, 10, from + 50);
        add(pid + 1, Some(pid), &format!("cc1 unit{unit}.c"), from + 10, 40, from + 50);
    }
}

fn add_unsampled(profile: &mut Profile) {
    let thread = thread(profile, 7, "app");
    run(profile, thread, "main;work", 0..100);
    let (from, to) = (START + 100 * MS, START + 400 * MS);
    let event = profile.samples[0].event;
    profile.gaps.push(Gap {
        event,
        thread,
        reason: Unsampled::System,
        weight: to - from,
        from,
        to,
        cpu: NO_CPU,
    });
}

fn add_wait(profile: &mut Profile) {
    let wait = sample(profile, (OFF_CPU, Unit::Nanoseconds), "main;take", 100 * MS, 300 * MS);
    profile.samples.push(wait);
}

fn add_preempted(profile: &mut Profile) {
    let main = thread(profile, 7, "app");
    for turn in (0..25).chain([45]) {
        run(profile, main, "main;work", 20 * turn..20 * turn + 5);
    }
}

fn add_stray_cuts(profile: &mut Profile) {
    for at in 0..1000 {
        let is_cut = matches!(at, 400..404 | 700..800);
        let sample =
            sample(profile, CPU, if is_cut { "[cut];orphan" } else { "main;work;step" }, at * MS, MS);
        let end = if is_cut { StackEnd::NoUnwindInfo } else { StackEnd::Root };
        profile.samples.push(Sample { end, ..sample });
    }
}

fn add_lock(profile: &mut Profile) {
    let [main, holder] = [(7, "app"), (8, "holder")].map(|(tid, name)| thread(profile, tid, name));
    run(profile, holder, "start;hold", 0..700);
    run(profile, main, "main;prepare", 0..100);
    run(profile, main, "main;finish", 700..1000);
    for at in [100, 400] {
        let wait = sample(profile, (OFF_CPU, Unit::Nanoseconds), "main;take", at * MS, 300 * MS);
        profile.samples.push(wait);
    }
    let waker = Some(Waker { thread: holder, stack: stack(profile, "start;release") });
    profile.wait_causes.push(WaitCause {
        thread: main,
        time: START + 400 * MS,
        kind: None,
        address: None,
        waker,
    });
}

fn add_growth(profile: &mut Profile) {
    let (main, mut held) = (thread(profile, 7, "app"), 0);
    for round in 0..10 {
        for (event, text, at, change) in [
            ("alloc-bytes", "main;leak", 10, 1_000_000_i64),
            ("alloc-bytes", "main;churn", 20, 2_000_000),
            ("freed-bytes", "main;churn", 70, -2_000_000),
        ] {
            let sample =
                sample(profile, (event, Unit::Bytes), text, (100 * round + at) * MS, change.unsigned_abs());
            held += change;
            let kind = MarkerKind::Counter { value: held };
            profile.markers.push(Marker {
                thread: main,
                name: MEMORY_COUNTERS[0].into(),
                time: sample.time,
                kind,
            });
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
        Some("build") => &[add_build],
        Some("unsampled") => &[add_unsampled],
        Some("unsampled-in-wait") => &[add_unsampled, add_wait],
        Some("preempted") => &[add_preempted],
        Some("stray-cuts") => &[add_stray_cuts],
        Some("lock") => &[add_lock],
        Some("growth") => &[add_growth],
        _ => return Err("give the name of a fixture".into()),
    };
    for add in parts {
        add(&mut profile);
    }
    calor_store::Writer::new(std::io::stdout())?.append(&profile)?;
    Ok(())
}
