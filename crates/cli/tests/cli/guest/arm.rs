//! The hard stacks on aarch64, with and without signed return addresses.

use super::{Guest, cross_compile, guest, without_process};
use crate::sandbox::{Sandbox, Stacks};

/// A thread's deep stacks are cut until the recorder has seen the first, which can take an emulated one two seconds.
/// None may be wrong meanwhile, and afterwards the usual share must be whole.
#[track_caller]
fn assert_deep_exact(guest: &Guest, name: &str, path: &str) {
    println!("{name}");
    without_process(guest.stacks(name)).assert_never_wrong(path);
    without_process(Stacks::parse(guest.said(&format!("{name}-later")))).assert_deep_exact(path);
}

#[test]
fn awkward_frames_are_whole() {
    let Some(guest) = guest() else { return };
    for program in ["hard", "hard-signed"] {
        for (case, path) in [
            ("realigned", "main;realigned;leaf"),
            ("noreturn", "main;last_call;never_returns;leaf"),
            ("signal", "main;signalled;interrupted;*;handler;leaf"),
            ("vdso", "main;in_vdso"),
            ("plt", "main;through_plt"),
            ("fork", "main;forked;leaf"),
        ] {
            println!("{program}-{case}");
            without_process(guest.stacks(&format!("{program}-{case}"))).assert_exact(path);
        }
    }
}

#[test]
fn untouched_arrays_and_an_alternate_signal_stack_are_whole() {
    let Some(guest) = guest() else { return };
    for program in ["hard", "hard-signed"] {
        for (case, path) in [
            ("array-above", "main;array_above;leaf"),
            ("array-within", "main;array_within;array_leaf"),
            ("alternate-stack", "main;signalled;interrupted;*;handler;leaf"),
        ] {
            assert_deep_exact(guest, &format!("{program}-{case}"), path);
        }
    }
}

#[test]
fn signed_return_addresses_are_stripped_by_both_engines() {
    let Some(guest) = guest() else { return };
    let recursion = |frames: usize| format!("main;{}leaf", "descend;".repeat(frames));
    assert_deep_exact(guest, "deep-signed", &recursion(1000));
    without_process(guest.stacks("ptrace-signed")).assert_exact(&recursion(50));
}

#[test]
fn this_machine_reads_and_annotates_an_aarch64_recording() {
    let (Some(guest), sandbox) = (guest(), Sandbox::new()) else { return };
    std::fs::write(sandbox.path("sent"), guest.said("profile")).unwrap();
    sandbox.run("base64 -d sent >profile.calor");
    sandbox.run("mkdir build");
    cross_compile(&sandbox, "split", "build/split", "");
    assert!(sandbox.run("calor symbols -l build").0.contains("/sandbox/split: from build/split"));
    let listing = sandbox.run("calor annotate --asm --full sixty").0;
    assert!(listing.contains(" x0") && listing.contains("b.") && listing.contains('%'), "{listing}");
}

#[test]
fn a_leak_is_at_its_stack_by_hooks_and_by_page_faults() {
    let Some(guest) = guest() else { return };
    assert_eq!(guest.said("heap"), "");
    for (step, expected) in [("heap-leaked", 6_000_000..6_000_001), ("heap-resident", 4_800_000..7_200_000)] {
        let stacks = Stacks::parse(guest.said(step));
        let bytes = stacks.weight(|stack| stack.starts_with("_start;") && stack.contains(";main;grow"));
        assert!(expected.contains(&bytes), "{stacks}");
    }
}
