//! The help, and Calor's files beside the command's output.

use crate::sandbox::{Sandbox, assert_one_line_failure};

#[test]
fn the_short_help_fits_two_screens_and_the_long_one_sets_other_tools_flags_apart() {
    let sandbox = Sandbox::new();
    for (command, kept) in [("record", "--dedup_stack"), ("stat", "--no-big-num"), ("hotspot", "--log-level")]
    {
        let short = sandbox.run(&format!("calor {command} -h")).0;
        assert!(short.lines().count() <= 48 && !short.contains(kept), "{short}");
        let long = sandbox.run(&format!("calor {command} --help")).0;
        let (everyday, rest) = long.split_once("For scripts written for other tools:").expect(&long);
        assert!(rest.contains(kept) && !everyday.contains(kept), "{long}");
    }
}

#[test]
fn a_file_does_not_take_both_calors_output_and_the_commands() {
    let sandbox = Sandbox::new();
    for flags in ["stat -o out", "stat --append -o out", "record -o out", "record --html out"] {
        assert_one_line_failure(&sandbox.output(&format!("calor {flags} touch ran >out")), "would be mixed");
        assert!(!sandbox.path("ran").exists(), "{flags}");
    }
    sandbox.run("calor stat -x, -e duration_time -o /dev/stdout echo the command writes a long line >out");
    let both = sandbox.setup("cat out");
    assert!(both.contains("\nthe command writes a long line\n") && both.contains("duration_time"), "{both}");
}
