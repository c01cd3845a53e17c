use super::*;
use crate::{Digest, Key, Selection, example, rows};
use calor_profile::{EventId, Id, Profile, Run, Sample, Thread};

const SECOND: u64 = 1_000_000_000;

fn process(line: &str) -> Process {
    Process { command: line.split(' ').map(String::from).collect(), ..Process::default() }
}

/// `make`, which has two jobs at a time, and the id 3 twice. Each step has the CPU for all of its life.
fn build() -> Profile {
    let mut profile = example::profile(&["main 1"]);
    profile.run = Run { duration_ns: 12 * SECOND, ..Run::default() };
    let sample = profile.samples.remove(0);
    profile.processes.add(Process { pid: 1, start: Some(0), end: Some(12 * SECOND), ..process("make -j2") });
    let steps = [
        (2, 1, 2, "cc a.c"),
        (3, 1, 4, "cc b.c"),
        (4, 2, 9, "cc slow.c"),
        (5, 4, 6, "cc c.c"),
        (3, 9, 11, "ld"),
    ];
    for (pid, from, to, line) in steps {
        let (start, end) = (Some(from * SECOND), Some(to * SECOND));
        profile.processes.add(Process { pid, start, end, parent: Some(1), ..process(line) });
        let thread =
            profile.threads.intern(Thread { pid, tid: pid, name: "cc".into(), process: "cc".into() });
        profile.samples.push(Sample { thread, time: from * SECOND + 1, weight: to - from, ..sample });
    }
    profile
}

#[test]
fn command_lines_tell_apart_even_two_processes_of_one_id() {
    let profile = build();
    let rows = rows(&Selection::all(&profile), &[Key::Cmdline]).remove(0);
    let found: Vec<_> = rows
        .iter()
        .map(|row| format!("{} {}", row.value(&profile, Key::Cmdline).unwrap(), row.self_weight))
        .collect();
    assert_eq!(found, ["cc slow.c 7", "cc b.c 3", "cc c.c 2", "ld 2", "cc a.c 1"]);
}

#[test]
fn the_chain_holds_the_steps_that_set_the_length() {
    let profile = build();
    let selection = Selection::all(&profile);
    let tree = ProcessTree::of(&selection, EventId::at(0));
    assert_eq!((&tree.roots[..], tree.nodes[0].total), (&[0][..], 15));
    let chain: Vec<_> =
        tree.awaited_children(0).iter().map(|&it| command_line(tree.nodes[it].process)).collect();
    assert_eq!(chain, ["cc a.c", "cc slow.c", "ld"]);
    assert_eq!(
        tree.programs(&(0..u64::MAX))[0],
        ProgramTotal { name: "cc", runs: 4, weight: 13, longest_ns: 7 * SECOND }
    );
}

#[test]
fn the_digest_names_the_heaviest_step() {
    let digest = Digest::of(&build()).processes;
    assert!(digest.has_many_steps());
    assert_eq!(command_line(digest.heaviest()[0].0), "cc slow.c");
    assert_eq!(digest.programs(), [("cc", 13), ("ld", 2)]);
}

#[test]
fn a_long_command_line_keeps_its_source_file() {
    let line = "/usr/lib/gcc/12/cc1 -quiet -I include -imultiarch x86_64-linux-gnu src/slow.c -dumpbase slow.c \
                -dumpbase-ext .c -O2 -o /tmp/cc1.s";
    assert_eq!(short_command_line(&process(line)), "cc1 … src/slow.c …");
    assert_eq!(short_command_line(&process("/usr/bin/cc -c a.c")), "cc -c a.c");
    assert_eq!(program_name(&process("[kworker/0:1]")), "kworker/0:1");
}
