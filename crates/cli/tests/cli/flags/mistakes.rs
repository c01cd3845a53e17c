use crate::sandbox::{Sandbox, text};

/// Each line must fail before it does anything, with a message that has all the words.
fn assert_refused(cases: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    for (line, words) in cases {
        let output = sandbox.output(&format!("calor {line}"));
        let said = text(&output.stderr);
        let message = said.split("\n\nUsage").next().unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{line}: {said}");
        assert!(words.split(' ').all(|word| message.contains(word)), "{line}: {said}");
        assert!(!sandbox.path("profile.calor").exists() && !sandbox.path("ran").exists(), "{line}");
    }
}

#[test]
fn flags_that_conflict_or_need_another_are_named() {
    assert_refused(&[
        ("record -a -p $$", "-a -p"),
        ("record -a -t $$", "-a -t"),
        ("record -a --app x", "-a --app"),
        ("record -a --restart", "--restart --app"),
        ("record -p $$ --restart", "--restart --app"),
        ("record --restart touch ran", "--restart --app"),
        ("record --chkms 5 touch ran", "--chkms --app"),
        ("record --children touch ran", "--children -p"),
        ("record -f 10 --period 10 touch ran", "-f --period"),
        ("record --exclude-hiperf -p $$", "--exclude-hiperf -a"),
        ("record -s fp --call-stack dwarf touch ran", "--call-stack"),
        ("record -s none --kernel-callchain touch ran", "--kernel-callchain -s"),
        ("record -s fp --delay-unwind touch ran", "--delay-unwind -s"),
        ("record --delay-unwind --disable-unwind touch ran", "--delay-unwind --disable-unwind"),
        ("record --backtrack touch ran", "--backtrack --control"),
        ("record --control prepare --backtrack-sec 5 touch ran", "--backtrack-sec --backtrack"),
        ("record --control prepare --backtrack --clockid realtime touch ran", "--backtrack --clockid"),
        ("record --toggle-signal USR2 --backtrack --every 1 touch ran", "--backtrack --every"),
        ("record --toggle-signal USR2 --backtrack --data-limit 1M touch ran", "--backtrack --data-limit"),
        ("record --toggle-signal USR2 --delay-unwind touch ran", "--toggle-signal --delay-unwind"),
        ("record --every 1 --force touch ran", "--force --every"),
        ("record --no-inherit --wait-all touch ran", "--wait-all --no-inherit"),
        ("record --node-agent-everywhere -p $$", "--node-agent-everywhere -p"),
        ("record --control output --force", "--force -o"),
        ("hotspot --children touch ran", "--children -p"),
        ("record --control start -f 10", "-f start"),
        ("record --control prepare", "nothing"),
        ("record --engine ptrace -e page-faults touch ran", "-e ptrace"),
        ("record -e cpu-clock,cpu-clock touch ran", "cpu-clock name="),
        ("stat -a -p $$", "-a -p"),
        ("stat --restart touch ran", "--restart --app"),
        ("stat --append touch ran", "--append -o"),
        ("stat -r 2 -p $$", "-r command"),
        ("stat -r 2 -I 100 touch ran", "-r -i"),
        ("stat -x, -j touch ran", "-x -j"),
        ("stat --control pause", "--control start"),
        ("stat -o /nowhere/x touch ran", "/nowhere/x"),
        ("stat", "nothing"),
    ]);
}

#[test]
fn a_value_out_of_range_is_named_with_its_flag() {
    assert_refused(&[
        ("record -f 0 touch ran", "-f 100000"),
        ("record -f 100001 touch ran", "-f 100000"),
        ("record --period 0 touch ran", "--period"),
        ("record -d 0 touch ran", "-d seconds"),
        ("record -d 5parsecs touch ran", "-d seconds 5m"),
        ("record -p 0", "-p"),
        ("record -t 4194399", "4194399"),
        ("record -c 60000 touch ran", "-c 60000"),
        ("record -c 100000 touch ran", "-c --period"),
        ("record --cpu-limit 101 touch ran", "--cpu-limit 100"),
        ("record -m 3 touch ran", "-m power"),
        ("record -m 2048 touch ran", "-m 1024"),
        ("record --app x --chkms 201", "--chkms 200"),
        ("record -s dwarf,12 touch ran", "-s multiple"),
        ("record -s dwarf,65536 touch ran", "-s 65528"),
        ("record -j u touch ran", "-j any_call"),
        ("record --clockid sundial touch ran", "--clockid monotonic_raw"),
        ("record --data-limit 100 touch ran", "--data-limit K,"),
        ("record --data-limit 0M touch ran", "--data-limit"),
        ("record --cmdline-size 1000 touch ran", "--cmdline-size 4096"),
        ("record --control prepare --backtrack --backtrack-sec 31 touch ran", "--backtrack-sec 30"),
        ("record --control dance", "--control prepare"),
        ("record -G no/such/group", "no/such/group"),
        ("record -e sw-cpu-clok touch ran", "-e `sw-cpu-clock`"),
        ("stat -d -1 touch ran", "-d seconds"),
        ("stat -r 0 touch ran", "-r"),
        ("stat -e page-fault touch ran", "-e `page-faults`"),
        ("list hardwear", "hw"),
        ("--logtag Nothing list", "--logtag Record"),
    ]);
}

#[test]
fn a_line_written_for_perf_is_told_calors_spelling() {
    assert_refused(&[
        ("stat -d touch ran", "--detailed"),
        ("stat -d -- touch ran", "--detailed"),
        ("stat -ddd touch ran", "--detailed"),
        ("stat -i touch ran", "--no-inherit"),
        ("stat -g touch ran", "--group {a,b}"),
        ("stat -g -e cs touch ran", "--group {a,b}"),
        ("stat -c touch ran", "-c CPUs"),
        ("record -g ./program", "group hiperf perf's --"),
        ("record -g touch ran", "group hiperf perf's --"),
    ]);
}
