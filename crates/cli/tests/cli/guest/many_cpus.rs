//! A machine with 16 CPUs, on which a thread inherits fewer events.

use super::{Guest, cross_compile, number, run_qemu};
use crate::sandbox::{Sandbox, skipped_unless};

fn guest() -> Option<Guest> {
    let guest = Guest::booted("many CPUs", |calor| {
        let sandbox = Sandbox::new();
        sandbox.setup("mkdir -p root/sandbox");
        for name in ["crowd", "realtime"] {
            cross_compile(&sandbox, name, &format!("root/sandbox/{name}"), "");
        }
        run_qemu(&sandbox, calor, "many_cpus.sh", 16)
    });
    skipped_unless(guest.is_some(), "CALOR_AARCH64, which scripts/test sets to a build for aarch64");
    guest
}

#[test]
fn a_launch_opens_four_events_for_each_cpu_and_one_more() {
    let Some(guest) = guest() else { return };
    assert_eq!(guest.said("events").trim(), (4 * 16 + 1).to_string());
}

/// The guest's kernel writes no totals for a thread that ends. Each of the 16 uses 100 ms.
#[test]
fn the_threads_are_sampled_at_1012_hz_and_each_has_its_own_time() {
    let Some(guest) = guest() else { return };
    assert_eq!(guest.info("crowd")["frequency"], 1012);
    let rows = guest.fields("crowd-threads");
    assert!(rows[1..].iter().filter(|row| number(row[2]) > 0.0).count() > 8, "{rows:?}");
    let known = rows[1..].iter().filter(|row| row[0] != "0");
    assert!(known.filter(|row| number(row[3]) >= 0.95e8).count() >= 16, "{rows:?}");
}
