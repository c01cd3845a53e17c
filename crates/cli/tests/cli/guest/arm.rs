//! The hard stacks on aarch64, with and without signed return addresses.

use super::guest;
use crate::sandbox::{Sandbox, Stacks};

fn stacks(name: &str) -> Option<Stacks> {
    let without_process =
        |(stack, weight): (String, u64)| (stack.split_once(';').unwrap().1.to_owned(), weight);
    let mut stacks = Stacks(guest()?.stacks(name).0.into_iter().map(without_process).collect());
    // An emulated recorder is slow to start, and cuts the deep stacks that it comes to too late.
    if ["array", "alternate", "deep"].iter().any(|deep| name.contains(deep)) {
        stacks.0.retain(|(stack, _)| !stack.starts_with("[cut]"));
    }
    Some(stacks)
}

#[test]
fn awkward_frames_are_whole() {
    for program in ["hard", "hard-signed"] {
        for (case, path) in [
            ("array-above", "main;array_above;leaf"),
            ("array-within", "main;array_within;array_leaf"),
            ("realigned", "main;realigned;leaf"),
            ("noreturn", "main;last_call;never_returns;leaf"),
            ("signal", "main;signalled;interrupted;*;handler;leaf"),
            ("alternate-stack", "main;signalled;interrupted;*;handler;leaf"),
            ("vdso", "main;in_vdso"),
            ("plt", "main;through_plt"),
            ("fork", "main;forked;leaf"),
        ] {
            let Some(stacks) = stacks(&format!("{program}-{case}")) else { return };
            println!("{program} {case}");
            stacks.assert_exact(path);
        }
    }
}

#[test]
fn signed_return_addresses_are_stripped_by_both_engines() {
    for (name, frames) in [("deep-signed", 1000), ("ptrace-signed", 50)] {
        let Some(stacks) = stacks(name) else { return };
        stacks.assert_exact(&format!("main;{}leaf", "descend;".repeat(frames)));
    }
}

#[test]
fn this_machine_reads_and_annotates_an_aarch64_recording() {
    let (Some(guest), sandbox) = (guest(), Sandbox::new()) else { return };
    std::fs::write(sandbox.path("sent"), guest.said("profile")).unwrap();
    sandbox.run("base64 -d sent >profile.calor");
    sandbox.run("mkdir build");
    std::fs::write(sandbox.path("build/split"), &guest.1).unwrap();
    assert!(sandbox.run("calor symbols -l build").0.contains("/sandbox/split: from build/split"));
    let listing = sandbox.run("calor annotate --asm --full sixty").0;
    assert!(listing.contains(" x0") && listing.contains("b.") && listing.contains('%'), "{listing}");
}
