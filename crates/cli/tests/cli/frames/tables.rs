//! Code whose unwind tables are missing, odd or wrong. `crates/resolve/tests/replay` tries every instruction of more.

use crate::sandbox::stacks::MIN_WHOLE;
use crate::sandbox::{Sandbox, is_root, skipped_unless, succeed};

#[test]
fn functions_without_tables_are_not_skipped_by_an_outer_frame_pointer() {
    let sandbox = Sandbox::new();
    sandbox.cc(
        "frames/mixed.c",
        "middle.o",
        "-c -DMIDDLE -fno-asynchronous-unwind-tables -fno-unwind-tables",
    );
    sandbox.cc("frames/mixed.c", "mixed", "-fno-omit-frame-pointer middle.o");
    sandbox.record("./mixed").assert_exact("main;outer;middle;inner;leaf");
}

#[test]
fn hand_written_assembly_is_whole() {
    if skipped_unless(cfg!(target_arch = "x86_64"), "x86-64") {
        return;
    }
    let sandbox = Sandbox::new();
    for flags in ["", "-fno-omit-frame-pointer"] {
        sandbox.cc("frames/assembly.c", "assembly", flags);
        for (routine, below) in
            [("without_table", ""), ("frame_in_rax", ";helper"), ("wrong_table", ""), ("size_on_stack", "")]
        {
            let stacks = sandbox.record(&format!("./assembly {routine}"));
            stacks.assert_exact(&format!("main;outer;inner;{routine}{below}"));
        }
    }
}

#[test]
fn an_exception_that_enters_its_handler_shows_no_false_caller() {
    let sandbox = Sandbox::new();
    const CHAIN: [&str; 5] = ["main", "load", "row", "field", "parse"];
    let is_false = |stack: &str| {
        let frames: Vec<_> = stack.split(';').collect();
        let depths: Vec<_> =
            frames.iter().filter_map(|frame| CHAIN.iter().position(|it| it == frame)).collect();
        let first = if frames[0] == "[cut]" { depths.first().copied().unwrap_or(0) } else { 0 };
        // Its own last instructions run when the frames below the handler are gone.
        let skips_throw = stack.contains("_Unwind_RaiseException;")
            && !depths.is_empty()
            && !stack.contains("parse;__cxa_throw;");
        skips_throw || !depths.iter().copied().eq(first..first + depths.len())
    };
    for flags in ["", "-fno-omit-frame-pointer", "-static"] {
        sandbox.setup(&format!("g++ -O2 {flags} \"$PROGRAMS/frames/throwing.cpp\" -o throwing"));
        let stacks = sandbox.record("./throwing");
        assert_eq!(stacks.weight(is_false), 0, "{flags}\n{stacks}");
        assert!(stacks.under("_Unwind_Resume") > 0 && stacks.share_under("[cut]") < 0.2, "{flags}\n{stacks}");
    }
}

#[test]
fn a_function_that_realigns_its_stack_skips_no_caller_as_it_returns() {
    let sandbox = Sandbox::new();
    sandbox.cc("frames/odd_returns.c", "odd_returns", "-fno-omit-frame-pointer");
    sandbox.record("./odd_returns realigning").assert_exact("main;outer;middle;inner;realigning");
}

#[test]
fn a_retpoline_has_its_true_callers_whatever_its_table_says() {
    if skipped_unless(cfg!(target_arch = "x86_64"), "x86-64") {
        return;
    }
    let sandbox = Sandbox::new();
    for compiler in [
        "gcc -mindirect-branch=thunk -mfunction-return=thunk",
        "gcc -mindirect-branch=thunk-inline -mfunction-return=thunk-inline",
        "gcc -mindirect-branch=thunk -fno-asynchronous-unwind-tables",
        "gcc -mindirect-branch=thunk-inline -mfunction-return=thunk -fno-asynchronous-unwind-tables",
        "gcc -mindirect-branch=thunk-inline -fstack-protector-all",
        "clang-14 -mretpoline -fno-inline -w",
    ] {
        sandbox.setup(&format!(
            "{compiler} -O2 -fcf-protection=none \"$PROGRAMS/frames/odd_returns.c\" -o odd_returns"
        ));
        let stacks = sandbox.record("./odd_returns jumping");
        let is_true = |stack: &str| {
            // A function jumps to this thunk, which so takes its place.
            let stack = stack.strip_suffix(";__x86_return_thunk").unwrap_or(stack);
            match stack.split_once(";main;outer;middle;inner;jumping") {
                Some((_, callee)) => {
                    ["", ";target", ";__x86_indirect_thunk_rax", ";__llvm_retpoline_r11"].contains(&callee)
                }
                None => !["jumping", "target", "thunk", "retpoline"].iter().any(|name| stack.contains(name)),
            }
        };
        let is_cut = |stack: &str| stack.contains("[cut]");
        assert_eq!(stacks.weight(|stack| !is_true(stack) && !is_cut(stack)), 0, "{compiler}\n{stacks}");
        assert!(stacks.weight(is_cut) * 100 < stacks.under("jumping"), "{compiler}\n{stacks}");
    }
}

#[test]
fn the_kernels_time_for_returning_from_a_handler_has_the_interrupted_callers() {
    if skipped_unless(is_root(), "root") {
        return;
    }
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return;
    }
    for compiler in ["gcc", "musl-gcc -static"] {
        sandbox.setup(&format!("{compiler} -O2 \"$PROGRAMS/frames/odd_returns.c\" -o odd_returns"));
        succeed(&mut sandbox.as_anyone("calor record ./odd_returns signalling"));
        sandbox.setup("chmod a+r profile.calor");
        let stacks = sandbox.folded("");
        let all = stacks.weight(|stack| stack.contains("sys_rt_sigreturn"));
        let whole =
            stacks.weight(|stack| stack.contains("sys_rt_sigreturn") && stack.contains(";main;outer;"));
        assert!(all > 0 && whole * 10 > all * 9, "{compiler}\n{stacks}");
    }
}

#[test]
fn a_fiber_is_whole_from_its_entry() {
    if skipped_unless(cfg!(target_arch = "x86_64"), "x86-64") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.cc("frames/fiber.c", "fiber", "");
    for return_address in ["null", "exit"] {
        let stacks = sandbox.record(&format!("./fiber {return_address}"));
        let whole = stacks.weight(|stack| stack.contains("fiber;run;work") && !stack.starts_with("[cut]"));
        assert!(whole > 0 && whole == stacks.under("work"), "{return_address}\n{stacks}");
    }
}

#[test]
fn a_stop_finds_a_frame_that_is_kept_in_the_red_zone() {
    if skipped_unless(cfg!(target_arch = "x86_64"), "x86-64") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.cc("frames/assembly.c", "assembly", "");
    let stacks = sandbox.record("--engine ptrace ./assembly frame_in_red_zone");
    stacks.assert_exact("main;outer;inner;frame_in_red_zone");
}

#[test]
fn musl_is_whole_though_it_has_no_tables() {
    let sandbox = Sandbox::new();
    for flags in ["", "-static"] {
        sandbox.setup(&format!("musl-gcc -O2 {flags} \"$PROGRAMS/frames/in_libc.c\" -o in_libc"));
        let stacks = sandbox.record("./in_libc 1000");
        let is_right = |stack: &str| stack.starts_with("_start;") && stack.contains(";main;work");
        let is_whole_in_qsort = |stack: &str| stack.contains("qsort") && !stack.starts_with("[cut]");
        assert_eq!(stacks.weight(|stack| is_whole_in_qsort(stack) && !is_right(stack)), 0, "{stacks}");
        assert!(stacks.weight(is_right) as f64 >= MIN_WHOLE * stacks.total() as f64, "{flags}\n{stacks}");
    }
}

#[test]
fn generated_code_in_a_memfd_does_not_lose_its_caller() {
    let sandbox = Sandbox::new();
    for flags in ["", "-fno-omit-frame-pointer"] {
        sandbox.cc("frames/memfd_jit.c", "jit", flags);
        let stacks = sandbox.record("./jit");
        let is_generated = |stack: &str| stack.ends_with(";[anonymous code]");
        let right = stacks.weight(|stack| stack.ends_with(";main;enter;[anonymous code]"));
        // Once the program has ended, its generated code cannot be read.
        let cut = stacks.weight(|stack| stack == "[cut];[anonymous code]");
        assert!(right > cut && right + cut == stacks.weight(is_generated), "{flags}\n{stacks}");
    }
}
