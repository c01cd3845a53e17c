//! Stacks that unwinders get wrong.

mod timed;

use crate::sandbox::stacks::MIN_WHOLE;
use crate::sandbox::{Sandbox, is_root, skipped_unless, succeed};

#[test]
fn a_known_split_is_found() {
    let stacks = Sandbox::with("split").record("./split 1500");
    for (name, share) in [("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1)] {
        stacks.assert_exact(&format!("main;round_of_work;{name}"));
        assert!((stacks.share_under(name) - share).abs() < 0.08, "{name}\n{stacks}");
    }
}

#[test]
fn a_realigned_frame_a_last_call_and_a_signal_handler_are_whole() {
    let sandbox = Sandbox::with("hard");
    for (case, path) in [
        ("realigned", "main;realigned;leaf"),
        ("noreturn", "main;last_call;never_returns;leaf"),
        ("signal", "main;signalled;interrupted;*;handler;leaf"),
    ] {
        sandbox.record(&format!("./hard {case}")).assert_exact(path);
    }
}

#[test]
fn the_vdso_is_unwound_and_named() {
    let sandbox = Sandbox::with("hard");
    let stacks = sandbox.record("./hard vdso");
    stacks.assert_exact("main;in_vdso");
    assert!(sandbox.info()["complete_stacks"].as_f64().unwrap() >= MIN_WHOLE);
    let report = sandbox.run("calor report").0;
    assert!(
        report.lines().any(|line| line.contains("[vdso]") && line.ends_with("clock_gettime")),
        "{report}"
    );
}

#[test]
fn plt_stubs_are_unwound_and_named_whatever_the_linker() {
    let sandbox = Sandbox::new();
    for flags in
        ["-fuse-ld=bfd", "-fuse-ld=bfd -fcf-protection -Wl,-z,ibtplt,-z,now", "-fuse-ld=lld", "-fuse-ld=mold"]
    {
        if flags.contains("ibt") && !cfg!(target_arch = "x86_64") {
            continue;
        }
        sandbox.cc("hard.c", "hard", flags);
        sandbox.record("./hard plt").assert_exact("main;through_plt;labs@plt");
    }
}

#[test]
fn children_are_followed_through_fork_vfork_and_exec() {
    let sandbox = Sandbox::with("hard");
    for (case, caller) in [("fork", "forked"), ("vfork", "vforked"), ("exec", "plain")] {
        sandbox.record(&format!("./hard {case}")).assert_exact(&format!("main;{caller};leaf"));
    }
}

#[test]
fn threads_are_followed_to_their_own_roots() {
    let sandbox = Sandbox::with("threads");
    sandbox.record("./threads workers").assert_exact("worker;steady");
    let by_thread = sandbox.folded("--threads --weight samples");
    let roots: std::collections::HashSet<_> =
        by_thread.0.iter().filter_map(|(stack, _)| stack.split(';').next()).collect();
    assert_eq!(roots.iter().filter(|root| root.starts_with("worker (tid ")).count(), 2);
}

#[test]
fn a_program_is_found_behind_env_a_script_or_the_loader() {
    let sandbox = Sandbox::with("hard");
    sandbox.setup("printf '#!/bin/sh\\n./hard plain\\ntrue\\n' > script; chmod +x script");
    let loader = sandbox.setup("readelf -l hard | sed -n 's/.*interpreter: \\(.*\\)]/\\1/p'");
    for launcher in ["env A=1 ./hard", "./script", &format!("{} ./hard", loader.trim())] {
        sandbox.record(launcher).assert_exact("main;plain;leaf");
    }
}

#[test]
fn every_way_of_linking_is_unwound() {
    let sandbox = Sandbox::new();
    for linker in ["bfd", "lld", "mold"] {
        for kind in ["-pie -fPIE", "-no-pie -fno-PIE", "-static"] {
            sandbox.cc("hard.c", "hard", &format!("-fuse-ld={linker} {kind}"));
            sandbox.record("./hard").assert_exact("main;plain;leaf");
        }
    }
}

#[test]
fn a_static_program_needs_no_eh_frame_hdr() {
    let sandbox = Sandbox::new();
    sandbox.cc("hard.c", "hard", "-static -Wl,--no-eh-frame-hdr");
    assert!(!sandbox.setup("readelf -S hard").contains(".eh_frame_hdr"));
    sandbox.record("./hard signal").assert_exact("main;signalled;interrupted;*;handler;leaf");
}

#[test]
fn debug_frame_serves_in_the_program_or_in_its_debug_file() {
    let sandbox = Sandbox::new();
    sandbox.cc("hard.c", "hard", "-g -fno-asynchronous-unwind-tables -fno-unwind-tables");
    assert!(sandbox.setup("readelf -S hard").contains(".debug_frame"));
    sandbox.record("./hard").assert_exact("main;plain;leaf");
    sandbox.setup(
        "objcopy --only-keep-debug hard hard.dbg; objcopy --strip-all --add-gnu-debuglink=hard.dbg hard",
    );
    sandbox.record("./hard").assert_exact("main;plain;leaf");
}

#[test]
fn code_with_no_tables_is_whole_with_or_without_frame_pointers() {
    let sandbox = Sandbox::new();
    let no_tables = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
    sandbox.cc("split.c", "split", &format!("{no_tables} -fno-omit-frame-pointer"));
    sandbox.record("./split").assert_exact("main;round_of_work;sixty");
    sandbox.cc("split.c", "split", no_tables);
    sandbox.record("./split").assert_exact("main;round_of_work;sixty");
}

#[test]
fn go_is_whole_with_its_debug_frames_and_by_frame_pointers_alone() {
    let sandbox = Sandbox::new();
    for flags in ["", "-ldflags=-w"] {
        sandbox.go("goroutine.go", "goroutine", flags);
        let stacks = sandbox.record("./goroutine");
        let is_exact = |stack: &str| {
            stack.starts_with("runtime.goexit") && stack.ends_with(";main.outer;main.middle;main.leaf")
        };
        let in_leaf = stacks.weight(|stack| stack.ends_with("main.leaf"));
        assert!(
            in_leaf > 50 && stacks.weight(is_exact) as f64 >= MIN_WHOLE * in_leaf as f64,
            "{flags}\n{stacks}"
        );
    }
}

#[test]
fn a_coroutine_has_its_own_frames_and_no_invented_callers() {
    let stacks = Sandbox::with("hard").record("./hard coroutine");
    stacks.assert_exact("coroutine;leaf");
    assert_eq!(stacks.weight(|stack| stack.contains("leaf") && stack.contains("main")), 0, "{stacks}");
}

#[test]
fn root_sees_the_kernel_below_the_user_stack() {
    let sandbox = Sandbox::with("threads");
    if skipped_unless(is_root(), "root") || sandbox.lacks_perf_events() {
        return;
    }
    succeed(&mut sandbox.as_anyone("calor record ./threads system"));
    let stacks = sandbox.stacks();
    let in_read = stacks.weight(|stack| {
        stack.starts_with("_start;") && stack.contains(";main;") && stack.contains(";vfs_read;")
    });
    assert!(in_read * 2 > stacks.total(), "{stacks}");
}
