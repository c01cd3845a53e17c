//! Walks a sample from every instruction of `programs/replay/subject.c`, for x86-64 and aarch64, with no kernel.

mod capture;
mod outer_frames;
mod parallel;
mod rig;
mod runtimes;

use calor_unwind::{Arch, Registers};
use capture::captures;
use rig::{Conditions, replay};

const NOWHERE: [&str; 0] = [];

#[test]
fn with_tables_every_stack_is_whole() {
    for capture in captures() {
        assert_eq!(replay(&capture, Conditions::BEST, |_| {}), NOWHERE, "{}", capture.name);
    }
}

#[test]
fn without_tables_the_instructions_give_the_stacks() {
    for capture in captures() {
        let cut = replay(&capture, Conditions { has_tables: false, ..Conditions::BEST }, |_| {});
        // In part of its prologue, only a scratch register leads to the caller.
        let expected: &[&str] = if capture.arch == Arch::X86_64 { &["realigned"] } else { &[] };
        assert_eq!(cut, expected, "{}", capture.name);
    }
}

#[test]
fn without_tables_or_symbols_few_stacks_are_cut() {
    for capture in captures() {
        let conditions = Conditions { has_tables: false, has_symbols: false, ..Conditions::BEST };
        let expected: &[&str] = match capture.name {
            "x86_64-optimised" => &["jump_table", "realigned"],
            "x86_64-frame-pointers" => &["realigned"],
            _ => &[],
        };
        assert_eq!(replay(&capture, conditions, |_| {}), expected, "{}", capture.name);
    }
}

#[test]
fn text_on_anonymous_pages_is_walked_as_its_file() {
    for capture in captures() {
        let cut = replay(&capture, Conditions { is_moved: true, ..Conditions::BEST }, |_| {});
        assert_eq!(cut, NOWHERE, "{}", capture.name);
    }
}

#[test]
fn once_the_process_has_gone_only_generated_code_is_cut() {
    for capture in captures() {
        for is_moved in [false, true] {
            let cut = replay(&capture, Conditions { is_moved, is_alive: false, ..Conditions::BEST }, |_| {});
            assert_eq!(cut, ["generated"], "{}", capture.name);
        }
    }
}

#[test]
fn a_short_copy_gives_a_cut_stack_and_no_false_frame() {
    for capture in captures() {
        for (has_tables, bytes) in
            [true, false].into_iter().flat_map(|it| [0, 8, 24, 64, 512].map(|bytes| (it, bytes)))
        {
            let cut = replay(&capture, Conditions { has_tables, ..Conditions::BEST }, |snapshot| {
                snapshot.stack.to_mut().truncate(bytes);
                snapshot.others.clear();
            });
            assert!(!cut.is_empty(), "{} with {bytes} bytes", capture.name);
        }
    }
}

/// That is all that an ordinary user can learn of a thread that waits.
#[test]
fn the_stack_pointer_alone_serves_for_frames_of_a_fixed_size() {
    for capture in captures() {
        let cut = replay(&capture, Conditions::BEST, |snapshot| {
            let (sp, mut known) = (capture.arch.sp(), Registers::default());
            known.pc = snapshot.registers.pc;
            known.set(sp, snapshot.registers.get(sp).unwrap());
            *snapshot.registers = known;
        });
        // On Arm any function may be caught with its return address in a register.
        if capture.name == "x86_64-optimised" {
            assert_eq!(cut, ["aligns_by_hand", "generated", "realigned", "varying_frame"]);
        }
    }
}
