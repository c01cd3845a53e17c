use super::write;
use crate::sandbox::{Sandbox, text};

#[test]
fn threads_coroutines_and_handlers_with_little_stack_are_recorded_and_survive() {
    let sandbox = Sandbox::new();
    sandbox.cc("small_stacks.c", "small_stacks", "-Wl,-z,now");
    assert_eq!(sandbox.run("calor record --heap ./small_stacks").0, sandbox.run("./small_stacks").0);
    let stacks = sandbox.folded("--event alloc-bytes");
    for place in ["in_thread", "in_coroutine", "in_forked_coroutine", "in_handler"] {
        assert_eq!(stacks.under(place), 10 * 200_000, "{place}\n{stacks}");
    }
}

#[test]
fn a_program_that_forbids_itself_the_agents_system_calls_survives() {
    let sandbox = Sandbox::new();
    sandbox.cc("memory/confined.c", "confined", "");
    for way in ["prctl", "syscall"] {
        assert_eq!(sandbox.run(&format!("calor record --heap ./confined {way} echo alive")).0, "alive\n");
        let by_shell = format!("calor record --heap ./confined {way} system '/bin/echo alive'");
        assert_eq!(sandbox.run(&by_shell).0, "alive\n");
        let said = sandbox.run(&format!("calor record --heap ./confined {way}")).1;
        assert!(said.contains("confined has set a seccomp filter"), "{said}");
        let leaked = sandbox.folded("--event leaked-bytes");
        assert_eq!((leaked.under("before"), leaked.total()), (3_000_000, 3_000_000), "{leaked}");
    }
}

#[test]
fn a_program_that_just_fits_its_limit_on_memory_runs_and_is_named_as_not_hooked() {
    let sandbox = Sandbox::new();
    for option in ["-v", "-d"] {
        let script = format!("ulimit {option} 64000; dd if=/dev/zero bs=50M count=1 status=none | wc -c");
        let (bytes, said) = sandbox.run(&format!("calor record --heap -- bash -c '{script}'"));
        assert_eq!(bytes.trim(), (50 << 20).to_string());
        assert!(said.contains("The allocations of dd") && said.contains("ulimit -v"), "{said}");
    }
}

#[test]
fn a_sanitizer_build_starts_and_still_finds_its_bugs() {
    let sandbox = Sandbox::new();
    sandbox.cc("overflow.c", "overflow", "-g -fsanitize=address");
    for before in ["", "env ASAN_OPTIONS=detect_leaks=0"] {
        assert_eq!(sandbox.run(&format!("calor record --heap {before} ./overflow 199999")).0, "1\n");
        assert_eq!(sandbox.folded("--event alloc-bytes").under("fill"), 200_000);
    }
    let output = sandbox.output("calor record --heap ./overflow 200000");
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("heap-buffer-overflow"));
}

#[test]
fn a_leak_checker_reports_the_programs_leaks_and_none_of_calors() {
    let sandbox = Sandbox::new();
    for flags in ["-fsanitize=address", "-fsanitize=address -static-libasan", "-fsanitize=leak"] {
        sandbox.cc("overflow.c", "overflow", flags);
        sandbox.run("calor record --heap ./overflow 0 0");
        let output = sandbox.output("calor record --heap ./overflow 0 20");
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains("detected memory leaks"), "{flags}: {said}");
    }
}

#[test]
fn a_program_of_another_c_library_runs_and_what_it_starts_is_recorded() {
    let sandbox = Sandbox::new();
    sandbox.cc("overflow.c", "overflow", "");
    write(
        &sandbox,
        "start.c",
        "#include <unistd.h>\nint main(int count, char **words) { execv(words[1], words + 1); return count; }",
    );
    sandbox.setup("musl-gcc start.c -o start");
    assert_eq!(sandbox.run("calor record -q --heap ./start ./overflow 0"), ("1\n".into(), String::new()));
    assert_eq!(sandbox.folded("--event alloc-bytes").under("fill"), 200_000);
}

#[test]
fn the_environment_stays_harmless_after_the_recording() {
    let sandbox = Sandbox::new();
    // LD_PRELOAD cannot name the second of these caches.
    for cache in ["$PWD/cache", "\"$PWD/my cache\""] {
        sandbox.run(&format!(
            "env TMPDIR=$PWD XDG_CACHE_HOME={cache} calor record --heap sh -c 'export -p >saved'"
        ));
        assert_eq!(sandbox.run("sh -c '. ./saved; /bin/echo fine'"), ("fine\n".into(), String::new()));
    }
}

#[test]
fn programs_that_the_agent_did_not_get_into_are_named() {
    let sandbox = Sandbox::new();
    sandbox.cc("overflow.c", "dynamic", "");
    sandbox.cc("overflow.c", "fixed", "-static");
    write(&sandbox, "Makefile", "all:\n\t./dynamic 0\n\t./fixed 0\n");
    for (command, expected) in [
        ("./fixed 0", Some("fixed")),
        ("sh -c './fixed 0; env -i ./dynamic 0; ./dynamic 0'", Some("fixed")),
        ("make", Some("fixed")),
        ("sh -c './dynamic 0; env ./absent; exec env -i ./dynamic 0'", None),
    ] {
        for engine in ["auto", "ptrace"] {
            let said = sandbox.run(&format!("calor record --heap --engine {engine} {command}")).1;
            let named = said.split_once("The allocations of ").and_then(|it| it.1.split_once(" are missing"));
            assert_eq!(named.map(|it| it.0), expected, "{engine}: {command}\n{said}");
        }
    }
}
