//! The help, and which files a recording writes.

use crate::sandbox::{Sandbox, assert_one_line_failure, text, wait_until};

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
fn a_window_that_is_sent_to_its_own_file_gets_the_page_also_where_a_signal_numbers_the_others() {
    let sandbox = Sandbox::new();
    let control = format!("calor record --name modes-page-{} --control", std::process::id());
    sandbox.run(&format!("{control} prepare --backtrack --toggle-signal USR2 --html page.html sleep 60"));
    let output = sandbox.output(&format!("{control} output -o stall.calor"));
    sandbox.run(&format!("{control} stop"));
    assert!(output.status.success(), "{output:?}");
    assert_eq!(sandbox.setup("ls *.calor; grep -l '<title>Calor' *.html"), "stall.calor\npage.html\n");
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

#[test]
fn a_command_in_the_background_keeps_the_files_that_it_is_redirected_to() {
    let sandbox = Sandbox::new();
    sandbox.run("echo given >in");
    for verb in ["record", "stat"] {
        let control = format!("calor {verb} --name modes-streams-{} --control", std::process::id());
        let command = "sh -c 'until [ -e go ]; do sleep 0.02; done; cat; echo odd >&2; rm go; sleep 60'";
        sandbox.run(&format!("{control} prepare {command} <in >out 2>err"));
        sandbox.run(&format!("{control} start && touch go"));
        wait_until("the command has written", || !sandbox.path("go").exists());
        sandbox.run(&format!("{control} stop"));
        assert_eq!(sandbox.setup("tail -qn1 out err"), "given\nodd\n", "{verb}");
    }
}

#[test]
fn a_recorder_that_fails_in_the_background_tells_the_next_order_why() {
    let sandbox = Sandbox::new();
    let control = format!("calor record --name modes-failure-{} --control", std::process::id());
    let command = "sh -c 'until [ -e go ]; do sleep 0.02; done'";
    sandbox.run(&format!("mkdir gone && {control} prepare --backtrack -o gone/p.calor {command}"));
    sandbox.run("rmdir gone && touch go");
    let mut said = String::new();
    wait_until("an order finds the recorder's end", || {
        let output = sandbox.output(&format!("{control} resume"));
        said = text(&output.stderr);
        !output.status.success()
            && (said.contains("cannot write") || said.contains("has no sampling service"))
    });
    assert!(said.contains("cannot write gone/p.calor"), "{said}");
    assert_one_line_failure(&sandbox.output(&format!("{control} stop")), "has no sampling service");
}
