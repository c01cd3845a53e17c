//! A walk that comes to the frames of its thread's last stack gives what a first walk gives.

use crate::capture::captures;
use crate::rig::{Conditions, TASK, resolver_for};
use calor_binary::RunningKernel;
use calor_process::Task;
use calor_profile::{Event, StackEnd, Unit};
use calor_resolve::{Namer, Record, Setup, UnresolvedSample, UserStack};

#[test]
fn a_change_to_any_word_or_to_the_frame_pointer_is_noticed() {
    let mut random = fastrand::Rng::with_seed(25);
    for capture in captures() {
        let mut snapshots = Vec::new();
        for step in capture.steps.iter().filter(|step| step.snapshot.stack.len() >= 8) {
            let mut changed = step.snapshot.clone();
            let (words, _) = changed.stack.to_mut().as_chunks_mut::<8>();
            let (from, to) = (random.usize(..words.len()), random.usize(..words.len()));
            match random.u8(..4) {
                0 => changed.registers.set(capture.arch.fp(), u64::from_le_bytes(words[from])),
                1 => words[to] = (u64::from_le_bytes(words[to]).wrapping_add(16)).to_le_bytes(),
                _ => words[to] = words[from],
            }
            snapshots.extend([step.snapshot.clone(), changed]);
        }
        let stacks = |threads: u32| {
            let setup = Setup::new(capture.arch, vec![Event::new("instructions", Unit::Count)]);
            let mut resolver = resolver_for(&capture, Conditions::BEST, setup);
            for (snapshot, index) in snapshots.iter().zip(0..) {
                let (task, user) =
                    (Task { tid: 1 + index % threads, ..TASK }, UserStack::Snapshot(snapshot.clone()));
                resolver.accept(&Record::Sample(UnresolvedSample {
                    task,
                    weight: 1,
                    user,
                    ..Default::default()
                }));
            }
            let profile = Namer::new(RunningKernel::default).complete(resolver.finish());
            let ends: Vec<_> = profile.samples.iter().map(|sample| (sample.stack, sample.end)).collect();
            (ends, profile.stacks, profile.frames)
        };
        let first_walks = stacks(u32::MAX);
        assert!(first_walks.0.iter().any(|&(_, end)| end != StackEnd::Root), "{}", capture.name);
        assert!(stacks(1) == first_walks, "{}", capture.name);
    }
}
