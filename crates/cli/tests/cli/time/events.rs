//! Events other than the clock, and CPUs under other numbers.

use super::record_as_root;
use crate::sandbox::{Sandbox, is_root, skipped_unless};

#[test]
fn a_tracepoint_weighs_as_much_as_it_has_hits() {
    let sandbox = Sandbox::with("waits");
    if sandbox.lacks_tracepoints() {
        return;
    }
    // The kernel counts this one for the thread that is woken too.
    record_as_root(&sandbox, "calor record -s none -e sched:sched_waking ./waits brief");
    let info = sandbox.info();
    let (event, lost) = (&info["events"][0], info["lost_samples"].as_u64().unwrap());
    assert!(event["samples"].as_u64() > Some(100), "{info}");
    assert_eq!(event["weight"].as_u64().unwrap(), event["samples"].as_u64().unwrap() + lost, "{info}");
}

#[test]
fn a_program_has_samples_where_lxcfs_hides_its_cpu() {
    let sandbox = Sandbox::with("split");
    let is_possible =
        is_root() && sandbox.as_anyone("unshare -m taskset -c 1 true").status().unwrap().success();
    if skipped_unless(is_possible, "root, a mount namespace and a second CPU") {
        return;
    }
    // This is what lxcfs shows to a container that has CPU 1 alone.
    sandbox.setup(
        "echo 0 >online
         echo 'mount --bind online /sys/devices/system/cpu/online; exec \"$@\"' >lxcfs",
    );
    record_as_root(&sandbox, "unshare -m sh -e lxcfs calor record taskset -c 1 ./split 200");
    assert!(sandbox.stacks().under("sixty") > 50, "{}", sandbox.info());
}
