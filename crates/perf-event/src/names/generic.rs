//! The events that have the same numbers on every machine.

use super::Code;
use crate::abi::event_type::{HARDWARE, HW_CACHE, SOFTWARE};

/// In the order of their numbers: hiperf's name, perf's, and perf's other one.
pub(super) const HARDWARE_NAMES: &[&[&str]] = &[
    &["hw-cpu-cycles", "cycles", "cpu-cycles"],
    &["hw-instructions", "instructions"],
    &["hw-cache-references", "cache-references"],
    &["hw-cache-misses", "cache-misses"],
    &["hw-branch-instructions", "branches", "branch-instructions"],
    &["hw-branch-misses", "branch-misses"],
    &["hw-bus-cycles", "bus-cycles"],
    &["hw-stalled-cycles-frontend", "stalled-cycles-frontend", "idle-cycles-frontend"],
    &["hw-stalled-cycles-backend", "stalled-cycles-backend", "idle-cycles-backend"],
    &["hw-ref-cpu-cycles", "ref-cycles"],
];

pub(super) const SOFTWARE_NAMES: &[&[&str]] = &[
    &["sw-cpu-clock", "cpu-clock"],
    &["sw-task-clock", "task-clock"],
    &["sw-page-faults", "page-faults", "faults"],
    &["sw-context-switches", "context-switches", "cs"],
    &["sw-cpu-migrations", "cpu-migrations", "migrations"],
    &["sw-page-faults-min", "minor-faults"],
    &["sw-page-faults-maj", "major-faults"],
    &["sw-alignment-faults", "alignment-faults"],
    &["sw-emulation-faults", "emulation-faults"],
    &["sw-dummy", "dummy"],
    &["sw-bpf-output", "bpf-output"],
    &["sw-cgroup-switches", "cgroup-switches"],
];

/// hiperf's name for a cache's reads, perf's for the cache, and the operations that it has.
const CACHES: [(&str, &str, &[u64]); 7] = [
    ("hw-cache-l1d", "L1-dcache", &[0, 1, 2]),
    ("hw-cache-l1i", "L1-icache", &[0, 2]),
    ("hw-cache-ll", "LLC", &[0, 1, 2]),
    ("hw-cache-dtlb", "dTLB", &[0, 1, 2]),
    ("hw-cache-itlb", "iTLB", &[0]),
    ("hw-cache-bpu", "branch", &[0]),
    ("hw-cache-node", "node", &[0, 1, 2]),
];
const OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// perf's names, and then hiperf's.
pub(super) fn cache_events() -> impl Iterator<Item = (String, Code)> {
    let perfs = CACHES.into_iter().zip(0..).flat_map(|((_, cache, operations), number)| {
        operations.iter().flat_map(move |&operation| {
            OPERATIONS[operation as usize].into_iter().zip(0..).map(move |(what, result)| {
                (format!("{cache}-{what}"), Code::new(HW_CACHE, number | operation << 8 | result << 16))
            })
        })
    });
    perfs.chain(
        CACHES.into_iter().zip(0..).map(|((name, ..), number)| (name.into(), Code::new(HW_CACHE, number))),
    )
}

/// Every name, with its event.
pub(super) fn all() -> impl Iterator<Item = (String, Code)> {
    let tables = [(HARDWARE, HARDWARE_NAMES), (SOFTWARE, SOFTWARE_NAMES)].into_iter();
    let rows = tables.flat_map(|(kind, table)| {
        table.iter().zip(0..).map(move |(names, config)| (names, Code::new(kind, config)))
    });
    rows.flat_map(|(names, code)| names.iter().map(move |&name| (name.into(), code))).chain(cache_events())
}

pub(super) fn name_of(code: Code) -> Option<String> {
    let is_hiperfs = |name: &str| name.starts_with("hw-") || name.starts_with("sw-");
    all().find(|(name, known)| *known == code && !is_hiperfs(name)).map(|(name, _)| name)
}
