//! The Rust API in a Rust program, where the hooks and the thread's state are part of the executable.
#![cfg(target_os = "linux")]

use calor_profile::Profile;
use calor_sdk::context::AsyncContext;
use calor_sdk::profiler::{self, Options, Resource, Setting};
use calor_sdk::{crash, trace};
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

/// Runs the calling test again in a process of its own, and there does `work` instead of returning.
fn apart(work: fn()) -> (Output, tempfile::TempDir) {
    if std::env::var_os("CALOR_TEST_APART").is_some() {
        work();
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).current_dir(&folder);
    command.envs([("CALOR_TEST_APART", "1"), ("CALOR_OUTPUT_DIR", "out")]);
    (command.output().unwrap(), folder)
}

fn only_file(folder: &Path) -> Vec<u8> {
    let mut files =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    std::fs::read(files.next().unwrap()).unwrap()
}

#[inline(never)]
fn queue_job() -> AsyncContext {
    black_box(AsyncContext::acquire().unwrap())
}

#[inline(never)]
fn leak_in_job() {
    std::mem::forget(black_box(vec![1u8; 3_000_000]));
}

#[test]
fn a_leak_on_another_thread_is_shown_under_the_code_that_queued_it() {
    let (output, folder) = apart(|| {
        calor_sdk::set_folder("chosen");
        let options = Options::default().with(Setting::FilterSize, 1_000_000).unwrap();
        profiler::start(Resource::Heap, options, |path| assert!(path.unwrap().is_absolute())).unwrap();
        trace::start(trace::Threads::All, trace::APP_TAG, 10_000).unwrap();
        let context = queue_job();
        std::thread::spawn(move || context.enter(|| trace::slice("job", leak_in_job))).join().unwrap();
        trace::stop().and(profiler::stop()).unwrap();
    });
    assert!(output.status.success(), "{output:?}");
    let trace = String::from_utf8(only_file(&folder.path().join("chosen/trace"))).unwrap();
    assert!(trace.contains("|H:job|") && trace.contains(" E|"), "{trace}");

    let profile: Profile = calor_store::read(&only_file(&folder.path().join("chosen"))[..]).unwrap();
    let leak = profile.samples.iter().find(|it| profile.events[it.event].name == "leaked-bytes").unwrap();
    let stack = profile.names(leak.stack).join(";");
    let job = stack.split_once("queue_job;[async];").map(|(_, job)| job);
    assert!(leak.weight == 3_000_000 && job.is_some_and(|job| job.contains("leak_in_job")), "{stack}");
}

#[test]
fn the_quotas_of_the_c_api_do_not_apply() {
    let (output, folder) = apart(|| {
        for _ in 0..12 {
            profiler::start(Resource::Threads, Options::default(), drop)
                .and_then(|()| profiler::stop())
                .unwrap();
        }
    });
    assert!(output.status.success(), "{output:?}");
    assert_eq!(folder.path().join("out").read_dir().unwrap().count(), 12);
}

#[test]
fn an_abort_is_reported_with_demangled_names_and_the_innermost_object() {
    #[inline(never)]
    fn give_up() {
        if black_box(true) {
            std::process::abort();
        }
        black_box(());
    }
    let (output, folder) = apart(|| {
        crash::with_text(c"outer", || {
            crash::with_bytes(&[7; 64], || ());
            give_up();
        })
    });
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output:?}");
    let report = String::from_utf8(only_file(&folder.path().join("out/crash"))).unwrap();
    assert!(report.contains("LastFatalMessage: outer\n") && report.contains("::give_up+"), "{report}");
}
