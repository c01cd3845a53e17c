use super::sandbox_with;
use crate::sandbox::kernel::may_sample_the_kernel;
use crate::sandbox::stacks::MIN_WHOLE;
use crate::sandbox::{Running, Sandbox, is_root, skipped_unless, succeed, wait_until};
use std::os::unix::fs::PermissionsExt;

const SECRET: &str = "a-secret-in-the-environment";

fn has_secret(sandbox: &Sandbox, file: &str) -> bool {
    std::fs::read(sandbox.path(file)).unwrap().windows(SECRET.len()).any(|bytes| bytes == SECRET.as_bytes())
}

fn mode(sandbox: &Sandbox, file: &str) -> u32 {
    sandbox.path(file).metadata().unwrap().permissions().mode() & 0o777
}

/// `-s`, `--call-stack`
#[test]
fn callers_come_from_the_tables_from_frame_pointers_or_not_at_all() {
    let Some(sandbox) = sandbox_with(&["recursion"]) else { return };
    sandbox.cc("recursion.c", "framed", "-O0 -fno-omit-frame-pointer");
    let path = format!("main;{}leaf", "descend;".repeat(10));
    sandbox.record("./recursion 10 16 300").assert_exact(&path);
    let stacks = sandbox.record("--call-stack fp ./framed 10 16 300");
    let whole = stacks.weight(|stack| stack.contains(&path) && !stack.contains("[cut]"));
    assert!(whole > 20 && whole as f64 >= MIN_WHOLE * stacks.under("leaf") as f64, "{stacks}");
    assert!(sandbox.read("info").contains("callers may be missing"));
    assert!(sandbox.record("-s fp ./recursion 10 16 300").weight(|stack| stack.contains(&path)) == 0);
    for engine in ["perf", "ptrace"] {
        let stacks = sandbox.record(&format!("--engine {engine} -s none ./recursion 10 16 300"));
        assert!(
            stacks.under("leaf") > 20 && stacks.under("descend") < 5 && stacks.under("[cut]") == 0,
            "{stacks}"
        );
    }
}

/// `--callstack`, `--disable-callstack-expand`
#[test]
fn a_stack_is_cut_where_its_copy_ends() {
    let Some(sandbox) = sandbox_with(&["recursion"]) else { return };
    let record = |flags: &str| sandbox.record(&format!("-f 1000 {flags} ./recursion 40 200 700"));
    let path = format!("main;{}leaf", "descend;".repeat(40));
    record("--callstack dwarf,2048").assert_deep_exact(&path);
    record("--disable-callstack-expand").assert_exact(&path);
    let stacks = record("--callstack dwarf,2048 --disable-callstack-expand");
    stacks.assert_never_wrong(&path);
    assert_eq!(stacks.weight(|stack| stack.contains(&path)), 0, "{stacks}");
    assert_eq!(sandbox.info()["joined_stacks"], 0);
}

/// `--kernel-callchain`, `--callchain-useronly`
#[test]
fn kernel_frames_are_kept_or_left_out() {
    let Some(sandbox) = sandbox_with(&["threads"]) else { return };
    for (flag, is_told) in [("", false), ("--kernel-callchain", !may_sample_the_kernel())] {
        let said = sandbox.run(&format!("calor record -o user.calor {flag} true")).1;
        assert_eq!(said.contains("--kernel-callchain needs root"), is_told, "{said}");
    }
    if skipped_unless(is_root(), "root") {
        return;
    }
    for (flag, has_kernel) in [("", true), ("--kernel-callchain", true), ("--callchain-useronly", false)] {
        succeed(&mut sandbox.as_anyone(&format!("calor record -s dwarf {flag} ./threads system")));
        let stacks = sandbox.stacks();
        assert!(stacks.share_under("read") > 0.5, "{stacks}");
        assert_eq!(stacks.weight(|stack| stack.contains("vfs_read")) > 0, has_kernel, "{stacks}");
    }
}

/// `--disable-unwind`
#[test]
fn stack_bytes_are_kept_for_the_owner_alone_and_unwound_on_reading() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    sandbox.run(&format!("env KEY={SECRET} calor record ./split 200"));
    assert!(!has_secret(&sandbox, "profile.calor"));
    // A copy ends at an untouched page, and some processes have one below their environment.
    let runs = "./split 100;".repeat(12);
    sandbox.run(&format!("env KEY={SECRET} calor record --disable-unwind -f 500 sh -c '{runs}'"));
    assert!(has_secret(&sandbox, "profile.calor") && mode(&sandbox, "profile.calor") == 0o600);
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    assert!(sandbox.info()["cpu_time_ns"].as_f64() > Some(0.15e9) && sandbox.info()["finished"] == true);
}

/// `--delay-unwind`
#[test]
fn stack_bytes_are_on_disk_only_until_the_end() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    let script = "./split 300; while [ ! -e go ]; do sleep 0.05; done";
    let mut calor = Running(
        sandbox
            .sh(&format!("env KEY={SECRET} calor record --delay-unwind --offcpu sh -c '{script}' 2>said"))
            .spawn()
            .unwrap(),
    );
    wait_until("stack bytes are on disk", || {
        sandbox.path("profile.calor.tmp").exists() && has_secret(&sandbox, "profile.calor.tmp")
    });
    assert_eq!(mode(&sandbox, "profile.calor.tmp"), 0o600);
    wait_until("it has run", || {
        sandbox.output("calor report profile.calor.tmp | grep -q ten").status.success()
    });
    sandbox.setup("touch go");
    assert!(calor.0.wait().unwrap().success());
    assert!(!sandbox.path("profile.calor.tmp").exists() && !has_secret(&sandbox, "profile.calor"));
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    assert!(sandbox.folded("--event off-cpu").weight(|stack| stack.contains("wait")) > 200_000_000);
}

/// `--symbol-dir`
#[test]
fn a_stripped_program_is_named_from_a_folder() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    sandbox.setup("mkdir symbols && cp split symbols/ && strip split");
    assert_eq!(sandbox.record("./split 100").under("sixty"), 0);
    assert!(sandbox.record("--symbol-dir symbols ./split 100").under("sixty") > 0);
}

/// `--enable-debuginfo-symbolic`
#[test]
fn enable_debuginfo_symbolic_changes_nothing_since_mini_debug_info_is_always_read() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    sandbox.setup(
        "objcopy --only-keep-debug split mini && xz mini && strip split
        objcopy --add-section .gnu_debugdata=mini.xz split packed",
    );
    for flag in ["", "--enable-debuginfo-symbolic"] {
        assert!(sandbox.record(&format!("{flag} ./packed 100")).under("sixty") > 0, "{flag}");
    }
}
