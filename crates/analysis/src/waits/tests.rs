use super::*;
use crate::example::profile;
use crate::{Digest, Filter};
use WaitKind::*;
use calor_profile::{Event, EventId, OFF_CPU, WaitCause, Waker};

const MS: u64 = 1_000_000;

/// A profile of lines `THREAD: STACK MILLISECONDS`, which follow one another in each thread. `LIBC` and `K` stand for
/// modules. A stack that begins with `run;` is CPU time, and any other a wait.
fn recording(lines: &[&str]) -> Profile {
    let stacks: Vec<_> = lines
        .iter()
        .map(|line| {
            line.split_once(": ")
                .unwrap()
                .1
                .replace("|LIBC", "|/usr/lib/libc.so.6")
                .replace("|K", "|[kernel]")
        })
        .collect();
    let mut profile = profile(&stacks.iter().map(String::as_str).collect::<Vec<_>>());
    let waiting = profile.events.intern(Event::new(OFF_CPU, Unit::Nanoseconds));
    let mut clocks = FxHashMap::<&str, (u32, u64)>::default();
    for ((line, stack), sample) in lines.iter().zip(&stacks).zip(&mut profile.samples) {
        let (name, next_tid) = (line.split_once(": ").unwrap().0, 10 + clocks.len() as u32);
        let (tid, clock) = clocks.entry(name).or_insert((next_tid, MS));
        let name = name.trim_end_matches(char::is_numeric).into();
        let thread =
            profile.threads.intern(calor_profile::Thread { pid: 1, tid: *tid, name, process: "app".into() });
        let event = if stack.starts_with("run;") { EventId::MAIN } else { waiting };
        *sample = Sample { thread, event, time: *clock, weight: sample.weight * MS, count: 1, ..*sample };
        *clock += sample.weight;
    }
    profile
}

fn add_cause(
    profile: &mut Profile,
    wait: usize,
    kind: Option<WaitKind>,
    address: Option<u64>,
    waker: Option<usize>,
) {
    let Sample { thread, time, .. } = profile.samples[wait];
    let waker =
        waker.map(|it| Waker { thread: profile.samples[it].thread, stack: profile.samples[it].stack });
    profile.wait_causes.push(WaitCause { thread, time, kind, address, waker });
}

/// Each group as `KIND MILLISECONDS: FUNCTION in CALL, ...`.
fn rows(groups: &[WaitGroup]) -> Vec<String> {
    let place = |(place, _): &(WaitPlace, u64)| {
        format!("{} in {}", place.function.as_deref().unwrap_or("-"), place.call.as_deref().unwrap_or("-"))
    };
    let row = |group: &WaitGroup| {
        let places: Vec<_> = group.places.iter().map(place).collect();
        format!("{} {}: {}", group.kind.label(), group.weight / MS, places.join(", "))
    };
    groups.iter().map(row).collect()
}

fn report(profile: &Profile) -> WaitReport {
    Digest::of(profile).waits.report()
}

#[test]
fn names_tell_the_kind() {
    let cases = [
        ("main;f;pthread_mutex_lock|LIBC;__lll_lock_wait|LIBC", Lock),
        ("main;f;std::sys::sync::mutex::futex::Mutex::lock_contended;syscall|LIBC;do_futex|K", Lock),
        ("main;f;pthread_cond_wait@@GLIBC_2.3.2|LIBC;do_futex|K", Thread),
        ("main;f;std::sync::mpsc::Receiver<Mutex<T>>::recv;syscall|LIBC;futex_wait|K", Thread),
        ("main;f;write|LIBC;ksys_write|K;ext4_file_write_iter|K;rwsem_down_write_slowpath|K", Disk),
        ("main;f;exc_page_fault|K;filemap_fault|K;io_schedule|K", Disk),
        ("main;f;read|LIBC;ksys_read|K;anon_pipe_read|K", Network),
        ("main;f;read|LIBC", Other),
        ("main;f;sem_wait|LIBC", Lock),
        ("start_thread|LIBC;sem_wait|LIBC", Thread),
        ("start_thread|LIBC;pthread_mutex_lock|LIBC", Lock),
        ("main;f;monitorenter|LIBC;PlatformEvent::park|LIBC;pthread_cond_wait|LIBC", Lock),
        (&format!("main;f;Lock.lock|LIBC;{}park|LIBC;pthread_cond_wait|LIBC", "step|LIBC;".repeat(12)), Lock),
        ("main;f;usleep|LIBC;__GI___clock_nanosleep|LIBC", Sleep),
        ("main;f;system|LIBC;__wait4|LIBC", Child),
        ("main;f;read|LIBC;[waiting for a CPU]", Cpu),
        ("[waiting for Calor to read its stack]", Stopped),
        ("[cut];[waiting]", Unknown),
    ];
    for (stack, kind) in cases {
        let profile = recording(&["a: run;main 1", &format!("a: {stack} 1")]);
        assert_eq!(wait_kinds(&profile), [None, Some(kind)], "{stack}");
        let own_code = Filter { own: true, ..Filter::default() }.apply(profile).unwrap();
        assert_eq!(wait_kinds(&own_code), [None, Some(kind)], "{stack}");
    }
}

#[test]
fn one_kind_of_wait_is_one_row_with_or_without_kernel_frames() {
    let mut profile = recording(&[
        "a: main;receive;read|LIBC 300",
        "a: run;main 100",
        "a: main;receive;read|LIBC;ksys_read|K;pipe_read|K 200",
        "a: main;receive;read|LIBC;ksys_read|K;io_schedule|K 50",
        "a: main;f;[waiting for a CPU] 10",
        "a: [cut];[waiting for a CPU] 10",
    ]);
    add_cause(&mut profile, 0, Some(Network), None, None);
    assert_eq!(
        rows(&report(&profile).waits),
        ["network or pipe 500: receive in read", "disk 50: receive in read", "waiting for a CPU 20: - in -"]
    );
}

#[test]
fn a_word_in_a_functions_name_does_not_overrule_the_call() {
    let profile = recording(&[
        "a: main;wait_for_lock_server;read|LIBC;pipe_read|K 300",
        "a: main;poll_sleep;usleep|LIBC 200",
        "a: main;serve;epoll_wait|LIBC 150",
        "a: main;save;Mutex::lock;pthread_mutex_lock|LIBC 100",
        "a: run;main 100",
    ]);
    let expected = [
        "network or pipe 300: main in wait_for_lock_server",
        "sleep 200: poll_sleep in usleep",
        "I/O or a timer 150: serve in epoll_wait",
        "lock 100: save in Mutex::lock",
    ];
    assert_eq!(rows(&report(&profile).waits), expected);
}

#[test]
fn a_programs_own_ways_to_wait_do_not_hide_what_it_waited_for() {
    let epoll = "WaitEventSetWait;epoll_wait|LIBC";
    let profile = recording(&[
        &format!("backend: main;heap_update;XactLockTableWait;LockAcquire;ProcSleep;WaitLatch;{epoll} 700"),
        &format!("backend: main;secure_read;{epoll} 200"),
        "backend: run;main 100",
        &format!("checkpointer: main;CheckpointerMain;WaitLatch;{epoll} 1000"),
    ]);
    let report = report(&profile);
    assert_eq!(
        rows(&report.waits),
        ["lock 700: heap_update in XactLockTableWait", "I/O or a timer 200: secure_read in WaitEventSetWait"]
    );
    assert_eq!(rows(&report.idle), ["I/O or a timer 1000: CheckpointerMain in WaitLatch"]);
}

#[test]
fn waits_on_one_lock_are_grouped_and_those_on_many_are_not_split() {
    let mut profile = recording(&[
        "teller1: run_teller;deposit;pthread_mutex_lock|LIBC 400",
        "teller2: run_teller;deposit;pthread_mutex_lock|LIBC 300",
        "auditor: run_auditor;audit;pthread_mutex_lock|LIBC 200",
        "clerk: run_clerk;file;pthread_mutex_lock|LIBC 60",
        "clerk: run;run_clerk 1",
        "clerk: run_clerk;file;pthread_mutex_lock|LIBC 40",
    ]);
    for (wait, address) in [(0, 64), (1, 64), (2, 64), (3, 64), (5, 128)] {
        add_cause(&mut profile, wait, Some(Lock), Some(address), None);
    }
    let groups = report(&profile).waits;
    assert_eq!(
        rows(&groups),
        [
            "lock 900: deposit in pthread_mutex_lock, audit in pthread_mutex_lock",
            "lock 100: file in pthread_mutex_lock"
        ]
    );
    let one = LockUse::One(super::Lock { pid: 1, address: Some(64) });
    assert_eq!([groups[0].lock, groups[1].lock], [one, LockUse::Several(2)]);
    assert_eq!(groups[0].threads, [("teller".into(), 2), ("auditor".into(), 1)]);
}

#[test]
fn a_waker_gets_all_of_a_wait_that_spans_segments_and_none_of_an_earlier_one() {
    let wait = "reader: main;get;pthread_mutex_lock|LIBC";
    let mut whole = recording(&[
        &format!("{wait} 50"),
        "reader: run;main 1",
        &format!("{wait} 900"),
        &format!("{wait} 100"),
        "writer: run;put||/w/db.c:7;pthread_mutex_unlock|LIBC;lll_wake|LIBC;futex_wake|K 1000",
    ]);
    add_cause(&mut whole, 3, None, None, Some(4));
    let mut digest = Digest::of(&Profile { samples: whole.samples[..3].into(), ..whole.clone() });
    digest.add(&Profile { samples: whole.samples[3..].into(), ..whole.clone() });
    let frames = ["pthread_mutex_unlock", "put (db.c:7)", "run"].map(Arc::from).into();
    let waker = WakerTotal { thread: "writer".into(), tid: Some(11), frames, weight: 1000 * MS };
    for report in [digest.waits.report(), report(&whole)] {
        assert_eq!(
            (report.waits[0].weight, &report.waits[0].wakers[..]),
            (1050 * MS, std::slice::from_ref(&waker))
        );
    }
}

#[test]
fn a_lock_that_waiters_pass_on_counts_for_the_thread_that_kept_them_all_waiting() {
    let (wait, unlock) = ("main;get;pthread_mutex_lock|LIBC", "pthread_mutex_unlock|LIBC");
    let mut profile = recording(&[
        &format!("holder: run;rebuild;{unlock} 100"),
        "first: run;main 10",
        &format!("first: {wait} 90"),
        &format!("first: run;get;{unlock} 5"),
        &format!("second: {wait} 105"),
        &format!("second: run;get;{unlock} 5"),
        &format!("third: {wait} 110"),
    ]);
    let ended_by = |profile: &Profile| {
        let wakers = report(profile).waits.remove(0).wakers;
        wakers.iter().map(|it| format!("{} {}", it.thread, it.weight / MS)).collect::<Vec<_>>()
    };
    for (wait, waker) in [(2, 0), (4, 3), (6, 5)] {
        add_cause(&mut profile, wait, Some(Lock), Some(64), Some(waker));
    }
    assert_eq!(ended_by(&profile), ["holder 270", "first 30", "second 5"]);
    profile.wait_causes[0].address = Some(128);
    assert_eq!(ended_by(&profile), ["first 210", "holder 90", "second 5"]);
}

#[test]
fn a_brief_lock_on_the_way_gives_no_address_to_one_that_has_none() {
    let brief = "a: main;update;RowLockWait;sem_wait|LIBC 1";
    let mut profile =
        recording(&[brief, brief, brief, brief, brief, "a: main;update;RowLockWait;poll|LIBC 900"]);
    for wait in 0..5 {
        add_cause(&mut profile, wait, Some(Lock), Some(64), None);
    }
    let groups = report(&profile).waits;
    assert_eq!(
        (rows(&groups), groups[0].lock),
        (vec!["lock 905: update in RowLockWait".into()], LockUse::Unknown)
    );
}

#[test]
fn a_burst_of_work_leaves_a_thread_idle_and_steady_work_does_not() {
    let mut lines = vec!["worker: run;work 1000", "flusher: main;await_orders;poll|LIBC 960"];
    lines.extend([["flusher: run;flush 1", "flusher: flush;fsync|LIBC 1"]; 20].concat());
    lines.extend([["server: run;serve 1", "server: serve;recv|LIBC 49"]; 20].concat());
    let report = report(&recording(&lines));
    assert_eq!(
        (rows(&report.waits), report.idle_threads),
        (vec!["network or pipe 980: serve in recv".into()], 1)
    );
}

#[test]
fn a_quiet_thread_is_idle_only_beside_one_that_works() {
    let join = "main: main;pthread_join|LIBC 1000";
    let client = "client: fetch;recv|LIBC 1000";
    let alone = report(&recording(&["main: run;main 100", join, client]));
    assert_eq!(
        rows(&alone.waits),
        ["another thread 1000: main in pthread_join", "network or pipe 1000: fetch in recv"]
    );

    let pool = "pool: start_thread|LIBC;epoll_wait|LIBC 1000";
    let starved = "starved: get;pthread_mutex_lock|LIBC 1000";
    let beside = report(&recording(&[join, client, pool, starved, "worker: run;work 1000"]));
    assert_eq!(
        (rows(&beside.waits), beside.idle_threads),
        (vec!["lock 1000: get in pthread_mutex_lock".into()], 3)
    );

    let event_loop = report(&recording(&[pool, "loop: run;main 10", "loop: uv_run|LIBC;poll|LIBC 990"]));
    assert_eq!(rows(&event_loop.waits), ["network or pipe 990: - in poll"]);
}

#[test]
fn a_filter_cuts_waits_and_keeps_their_causes_and_makes_no_thread_idle() {
    let mut profile =
        recording(&["a: run;main 500", "a: main;get;read|LIBC 500", "b: run;work 1000", "b: work;f 9"]);
    add_cause(&mut profile, 1, Some(Disk), None, Some(2));
    add_cause(&mut profile, 3, Some(Disk), None, None);
    let filter = Filter { time: Some("0.801,".parse().unwrap()), tids: vec![10], ..Filter::default() };
    for report in [filter.waits(&profile).unwrap(), report(&filter.apply(profile.clone()).unwrap())] {
        assert_eq!(rows(&report.waits), ["disk 200: get in read"]);
        assert_eq!(report.waits[0].wakers[0].weight, 200 * MS);
    }
    assert_eq!(filter.apply(profile).unwrap().wait_causes.len(), 1);
}
