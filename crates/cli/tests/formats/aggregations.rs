//! The stacks that DTrace and bpftrace print.

use crate::fixtures::{Fixtures, total};

/// DTrace's layout of a stack.
fn frames(names: &[&str]) -> String {
    names.iter().map(|name| format!("{:14}{name}\n", "")).collect()
}

#[test]
fn dtrace_has_the_kernel_inside_the_program_and_a_thread_for_the_rest_of_the_key() {
    let fixtures = Fixtures::new();
    let stacks = [
        "main;draw at /srv/app.js line 12;<< adaptor >>;0x3a9c51e0 5",
        "main;libc.so.1+0xfee31a07;sys_syscall;read 2",
        "main;load(int, char);hash 3",
    ];
    assert_eq!(fixtures.folded("app.dtrace"), stacks);
    assert_eq!(fixtures.rows("app.dtrace --sort comm,dso")[1], "my app 4242,app,samples,3,3");
    let (user, kernel) = (frames(&["app`main+0x24"]), frames(&["genunix`read", "unix`sys_syscall+0x17a"]));
    fixtures.put("swapped", format!("\n{user}\n{kernel}{:17}\n", 2));
    assert_eq!(fixtures.folded("swapped"), ["main;sys_syscall;read 2"]);
}

#[test]
fn dtrace_tells_counts_from_the_numbers_in_its_keys() {
    let fixtures = Fixtures::new();
    let stack = frames(&["app`leaf+0x10", "app`main+0x20"]);
    for (text, rows) in [
        (format!("\n\n{stack}{:17}\n\n{:17}\n", 3, 1), vec![",leaf,samples,3,3", ",[no stack],samples,1,1"]),
        (
            format!("{:9}\n{stack}{:17}\n{:9}\n{:17}\n", 70, 3, 80, 1),
            vec!["70,leaf,samples,3,3", "80,[no stack],samples,1,1"],
        ),
        (format!("{:17}\n{stack}{:17}\n", 4096, 3), vec!["4096,leaf,samples,3,3"]),
        (format!("\n{stack}  {:50}{:17}\n", "bash", 3), vec!["bash,leaf,samples,3,3"]),
        (
            format!("  0  12  read:entry \n{stack}\n  1  12  read:entry \n{stack}\n"),
            vec![",leaf,samples,2,2"],
        ),
        (
            format!("\n{stack}\n  value  --- Distribution --- count\n    4 |@@  2\n    8 |@@@ 3\n\n"),
            vec![",leaf,samples,5,5"],
        ),
    ] {
        fixtures.put("text", &text);
        assert_eq!(fixtures.rows("text --sort comm,func"), rows, "{text}");
    }
}

#[test]
fn each_of_bpftraces_maps_with_stacks_is_an_event() {
    let fixtures = Fixtures::new();
    assert_eq!(fixtures.totals("app.bpftrace"), [total("samples", 6, 6), total("bytes", 4096, 4096)]);
    let stacks = [
        "0x7f16f734224a;operator+(a const&, int);hash;mix 3",
        "[no stack] 1",
        "main;read;entry_SYSCALL_64_after_hwframe;vfs_read 2",
    ];
    assert_eq!(fixtures.folded("app.bpftrace"), stacks);
    assert_eq!(fixtures.rows("app.bpftrace --sort comm,srcline")[0], "my app,/src/hash.c:2,samples,3,3");
    assert_eq!(
        fixtures.rows("app.bpftrace --event bytes --sort dso,func"),
        ["/opt/my app,grow,bytes,4096,4096"]
    );
}

#[test]
fn bpftraces_other_modes_and_orders_are_read() {
    let fixtures = Fixtures::new();
    for (text, stacks) in [
        ("@[]: 2\n@[\n401106\n40113e\n]: 1\n", vec!["0x40113e;0x401106 1", "[no stack] 2"]),
        (
            "@[w, 7, \n    main+1\n, \n    idle+2\n    asm_exc_page_fault+3\n]: 1\n",
            vec!["main;asm_exc_page_fault;idle 1"],
        ),
        ("@[\n    leaf+1\n    <unwind failure>\n]: 1\n", vec!["[cut];leaf 1"]),
        (
            "@[\n    leaf+1\n]: \n[0]     2 |@@  |\n[4, 8)  3 |@@@ |\n\n@[\n    main+1\n]: \n[1] 1 |@|\n",
            vec!["leaf 5", "main 1"],
        ),
    ] {
        fixtures.put("text", text);
        assert_eq!(fixtures.folded("text"), stacks, "{text}");
    }
    fixtures.put("text", "@[\n    leaf+1\n]: count 2, average 3, total 6\n");
    fixtures.assert_fails("calor report text", "line 3: the stack's value is no count or sum");
}

#[test]
fn a_stack_without_its_count_and_dropped_samples_are_noted() {
    let fixtures = Fixtures::new();
    for (line, samples) in
        [("head -n 22 app.dtrace", 5), ("head -c -25 app.dtrace", 5), ("head -n 13 app.bpftrace", 2)]
    {
        assert_eq!(fixtures.totals(&format!("<({line})")), [total("samples", samples, samples)]);
        assert!(
            fixtures.run(&format!("{line} | calor info -")).contains("ends in the middle of a stack"),
            "{line}"
        );
    }
    fixtures.put("drops", fixtures.get("app.dtrace") + "dtrace: 12 aggregation drops on CPU 0\n");
    assert_eq!(fixtures.json("calor info --json drops")["lost_samples"], 12);
}

#[test]
fn what_a_dtrace_script_prints_around_its_stacks_is_passed_over() {
    let fixtures = Fixtures::new();
    let stack = frames(&["app`leaf+0x10", "app`main+0x20"]);
    fixtures.put("text", format!("Sampling... Hit Ctrl-C to end.\n\n{stack}{:17}\n\nRead 12 files\n", 3));
    assert_eq!(fixtures.folded("text"), ["main;leaf 3"]);
    fixtures.put("text", format!("\n{stack}in the middle\n{stack}{:17}\n", 3));
    fixtures.assert_fails("calor report text", "line 4: neither a frame nor a count");
}

#[test]
fn rust_names_that_were_demangled_as_cpp_lose_their_escapes_and_their_hash() {
    let fixtures = Fixtures::new();
    let stack = frames(&[
        "app`_$LT$app..Job$u20$as$u20$core..ops..Drop$GT$::drop::h0123456789abcdef+0x10",
        "app`<app::Job as app::Run>::run::hfedcba9876543210+0x20",
        "app`app::hash",
    ]);
    fixtures.put("text", format!("\n{stack}{:17}\n", 3));
    assert_eq!(
        fixtures.folded("text"),
        ["app::hash;<app::Job as app::Run>::run;<app::Job as core::ops::Drop>::drop 3"]
    );
}
