use super::{lab_for_all_modes, write};
use crate::lab::text;

#[test]
fn threads_coroutines_and_handlers_with_little_stack_are_recorded_and_survive() {
    let lab = lab_for_all_modes();
    lab.cc("small_stacks.c", "small_stacks", "-Wl,-z,now");
    assert_eq!(lab.run("calor record --heap ./small_stacks").0, lab.run("./small_stacks").0);
    let stacks = lab.folded("--event alloc-bytes");
    for place in ["in_thread", "in_coroutine", "in_forked_coroutine", "in_handler"] {
        assert_eq!(stacks.under(place), 10 * 200_000, "{place}\n{stacks}");
    }
}

#[test]
fn a_sanitizer_build_starts_and_still_finds_its_bugs() {
    let lab = lab_for_all_modes();
    lab.cc("overflow.c", "overflow", "-g -fsanitize=address");
    for before in ["", "env ASAN_OPTIONS=detect_leaks=0"] {
        assert_eq!(lab.run(&format!("calor record --heap {before} ./overflow 199999")).0, "1\n");
        assert_eq!(lab.folded("--event alloc-bytes").under("fill"), 200_000);
    }
    let output = lab.output("calor record --heap ./overflow 200000");
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("heap-buffer-overflow"));
}

#[test]
fn a_leak_checker_reports_the_programs_leaks_and_none_of_calors() {
    let lab = lab_for_all_modes();
    for flags in ["-fsanitize=address", "-fsanitize=address -static-libasan", "-fsanitize=leak"] {
        lab.cc("overflow.c", "overflow", flags);
        lab.run("calor record --heap ./overflow 0 0");
        let output = lab.output("calor record --heap ./overflow 0 20");
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains("detected memory leaks"), "{flags}: {said}");
    }
}

#[test]
fn a_program_of_another_c_library_runs_and_what_it_starts_is_recorded() {
    let lab = lab_for_all_modes();
    lab.cc("overflow.c", "overflow", "");
    write(
        &lab,
        "start.c",
        "#include <unistd.h>\nint main(int count, char **words) { execv(words[1], words + 1); return count; }",
    );
    lab.setup("musl-gcc start.c -o start");
    assert_eq!(lab.run("calor record -q --heap ./start ./overflow 0"), ("1\n".into(), String::new()));
    assert_eq!(lab.folded("--event alloc-bytes").under("fill"), 200_000);
}

#[test]
fn the_environment_stays_harmless_after_the_recording() {
    let lab = lab_for_all_modes();
    lab.setup("mkdir 'my tools' && cp calor libohhidebug.so 'my tools'");
    lab.run("'my tools/calor' record --heap sh -c 'export -p >saved'");
    assert_eq!(lab.run("sh -c '. ./saved; /bin/echo fine'"), ("fine\n".into(), String::new()));
}

#[test]
fn programs_that_the_library_did_not_get_into_are_named() {
    let lab = lab_for_all_modes();
    lab.cc("overflow.c", "dynamic", "");
    lab.cc("overflow.c", "fixed", "-static");
    write(&lab, "Makefile", "all:\n\t./dynamic 0\n\t./fixed 0\n");
    for (command, expected) in [
        ("env -i ./dynamic 0", Some("dynamic")),
        ("sh -c './fixed 0; env -i ./dynamic 0; ./dynamic 0'", Some("dynamic, fixed")),
        ("make", Some("fixed")),
        ("sh -c './dynamic 0; env ./absent; exec env ./dynamic 0'", None),
    ] {
        let said = lab.run(&format!("calor record --heap {command}")).1;
        let named = said.split_once("The allocations of ").and_then(|it| it.1.split_once(" are missing"));
        assert_eq!(named.map(|it| it.0), expected, "{command}\n{said}");
    }
}
