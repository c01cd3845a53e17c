//! Stacks that are walked on several threads give the profile that one thread gives.

use crate::capture::captures;
use crate::rig::{Conditions, TASK, resolver_for};
use calor_binary::RunningKernel;
use calor_process::Task;
use calor_profile::{Event, StackEnd, Unit};
use calor_resolve::{Namer, Record, Setup, UnresolvedSample, UserStack};

#[test]
fn the_profile_is_the_same_on_any_number_of_threads_also_across_forks_and_execs() {
    for capture in captures() {
        let children = (100..164).map(|pid| Task { pid, tid: pid });
        let samples = |task: Task| {
            capture.steps.iter().skip(task.pid as usize % 16).step_by(16).map(move |step| {
                let mut snapshot = step.snapshot.clone();
                if task.pid == 101 {
                    snapshot.stack.to_mut().truncate(8);
                }
                let user = UserStack::Snapshot(snapshot);
                Record::Sample(UnresolvedSample { task, weight: 1, user, ..UnresolvedSample::default() })
            })
        };
        let forks: Vec<_> = children.clone().map(|task| Record::Fork { task, parent: TASK }).collect();
        let mut records: Vec<_> = children.clone().flat_map(samples).collect();
        // Its later samples are in no code, though they would be walked well with the mappings from before.
        let replaced = Task { pid: 100, tid: 100 };
        records.push(Record::Name { task: replaced, name: "other".into(), exec: true });
        records.extend(samples(replaced));

        let outcome = |threads| {
            let setup = Setup::new(capture.arch, vec![Event::new("instructions", Unit::Count)]);
            let mut resolver = resolver_for(&capture, Conditions::BEST, setup);
            resolver.accept_all(&forks, threads);
            let short_copies = resolver.accept_all(&records, threads);
            let profile = Namer::new(RunningKernel::default).complete(resolver.finish());
            (profile.samples, profile.stacks, profile.frames, short_copies)
        };
        let alone = outcome(1);
        assert!(alone.0.len() > 512 && !alone.3.is_empty(), "{}", capture.name);
        assert_eq!([alone.0[0].end, alone.0[alone.0.len() - 1].end], [StackEnd::Root, StackEnd::BadAddress]);
        for threads in [2, 8] {
            assert!(outcome(threads) == alone, "{} on {threads} threads", capture.name);
        }
    }
}
