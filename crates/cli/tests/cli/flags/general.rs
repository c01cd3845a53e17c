use super::sandbox_with;
use crate::sandbox::{Sandbox, succeed};

fn supported(listing: &str) -> Vec<&str> {
    listing.lines().filter_map(|line| line.strip_prefix('\t')).collect()
}

/// `--help`
#[test]
fn help_is_there_for_each_command() {
    let sandbox = Sandbox::new();
    for (line, word) in
        [("--help", "record"), ("help list", "cache"), ("list -h", "tp"), ("record --help", "--offcpu")]
    {
        assert!(sandbox.run(&format!("calor {line}")).0.contains(word), "{line}");
    }
}

/// `hw`, `sw`, `cache`, `raw`
#[test]
fn list_calls_supported_exactly_what_can_be_counted() {
    let Some(sandbox) = sandbox_with(&[]) else { return };
    for (kind, title, name) in [
        ("hw", "hardware", "hw-cpu-cycles"),
        ("sw", "software", "sw-page-faults"),
        ("cache", "hardware cache", "hw-cache-l1d"),
        ("raw", "raw", "raw-cpu-cycles"),
    ] {
        let listing = sandbox.run(&format!("calor list {kind}")).0;
        assert!(
            listing.starts_with(&format!("\nSupported events for {title}:\n"))
                && listing.matches("Supported").count() == 1
        );
        let counted = !sandbox.run(&format!("calor stat -x, -e {name} true")).1.starts_with("<not");
        assert!(listing.contains(name) && supported(&listing).contains(&name) == counted, "{listing}");
    }
    assert_eq!(sandbox.run("calor list").0.matches("Supported events for").count(), 5);
}

/// `tp`
#[test]
fn root_can_list_count_and_sample_tracepoints() {
    let sandbox = Sandbox::with("waits");
    if sandbox.lacks_tracepoints() {
        return;
    }
    let listing = succeed(&mut sandbox.as_anyone("calor list tp")).0;
    assert!(supported(&listing).contains(&"sched:sched_switch"));
    let counts = succeed(&mut sandbox.as_anyone("calor stat -x, -e sched:sched_switch ./waits naps")).1;
    assert!(counts.split(',').next().unwrap().parse::<u64>().unwrap() >= 200, "{counts}");
    succeed(&mut sandbox.as_anyone("calor record -e sched:sched_switch ./waits naps"));
    sandbox.stacks().assert_exact("main;nap");
    assert!(sandbox.folded("").total() >= 200);
}

/// `--debug`, `--verbose`, `--much`, `--nodebug`, `--logtag`, `--logpath`, `--mixlog`, `--hilog`
#[test]
fn the_log_has_its_level_its_parts_and_its_place() {
    let Some(sandbox) = sandbox_with(&[]) else { return };
    let parts =
        |text: &str| ["Record] options", "Record] a segment", "Events] open"].map(|part| text.contains(part));
    for (flags, expected) in [
        ("", [false, false, false]),
        ("--debug", [true, false, false]),
        ("--hilog", [true, false, false]),
        ("--verbose", [true, true, false]),
        ("--much", [true, true, true]),
        ("--much --nodebug", [false, false, false]),
        ("--logtag Events:M,Stat", [false, false, true]),
    ] {
        assert_eq!(parts(&sandbox.run(&format!("calor {flags} record true")).1), expected, "{flags}");
    }
    let (out, said) = sandbox.run("calor --mixlog record true");
    assert!(parts(&out)[0] && !parts(&said)[0]);
    assert!(
        !parts(&sandbox.run("calor record --logpath log true").1)[0] && parts(&sandbox.run("cat log").0)[0]
    );
    assert!(sandbox.run("calor --help").0.contains("nothing to do on Linux"));
}
