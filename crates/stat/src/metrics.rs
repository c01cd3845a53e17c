//! The figures that perf derives from counts, under its names for them.

use crate::Counter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MetricKind {
    Plain,
    Ratio,
    Percent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Metric {
    pub value: f64,
    pub form: MetricKind,
    pub unit: &'static str,
}

/// An event, what it is a share of, and the words for that.
const SHARES: [(&str, &str, &str); 9] = [
    ("branch-misses", "branches", "of all branches"),
    ("cache-misses", "cache-references", "of all cache refs"),
    ("stalled-cycles-frontend", "cycles", "frontend cycles idle"),
    ("stalled-cycles-backend", "cycles", "backend cycles idle"),
    ("L1-dcache-load-misses", "L1-dcache-loads", "of all L1-dcache accesses"),
    ("L1-icache-load-misses", "L1-icache-loads", "of all L1-icache accesses"),
    ("LLC-load-misses", "LLC-loads", "of all LL-cache accesses"),
    ("dTLB-load-misses", "dTLB-loads", "of all dTLB cache accesses"),
    ("iTLB-load-misses", "iTLB-loads", "of all iTLB cache accesses"),
];

/// `beside` are the counts of the same thread and CPU. Rates are per second of CPU time.
pub(crate) fn derive(
    counter: &Counter,
    value: f64,
    beside: &[(Counter, f64)],
    elapsed_ns: f64,
) -> Vec<Metric> {
    let find = |wanted: &dyn Fn(&Counter) -> bool| {
        beside.iter().find(|(other, value)| *value > 0.0 && wanted(other)).map(|&(_, value)| value)
    };
    // Cycles in the kernel and instructions outside it have no ratio.
    let partner = |name: &str| {
        find(&|other| {
            other.counts_user == counter.counts_user
                && other.counts_kernel == counter.counts_kernel
                && other.generic_name.as_deref() == Some(name)
        })
    };
    let cpu_ns = find(&|other| other.is_clock());
    let metric = |value, form, unit| Metric { value, form, unit };

    let name = counter.generic_name.as_deref().unwrap_or_default();
    if counter.is_clock() {
        return Vec::from_iter(
            (elapsed_ns > 0.0).then(|| metric(value / elapsed_ns, MetricKind::Plain, "CPUs utilized")),
        );
    } else if let Some((_, whole, unit)) = SHARES.into_iter().find(|&(part, ..)| part == name) {
        return Vec::from_iter(
            partner(whole).map(|whole| metric(100.0 * value / whole, MetricKind::Percent, unit)),
        );
    }
    match name {
        "cycles" => Vec::from_iter(cpu_ns.map(|time| metric(value / time, MetricKind::Plain, "GHz"))),
        "instructions" => {
            let stalls = ["stalled-cycles-frontend", "stalled-cycles-backend"]
                .into_iter()
                .filter_map(partner)
                .reduce(f64::max);
            let stalls = stalls
                .filter(|_| value > 0.0)
                .map(|stalls| metric(stalls / value, MetricKind::Ratio, "stalled cycles per insn"));
            partner("cycles")
                .map(|cycles| metric(value / cycles, MetricKind::Ratio, "insn per cycle"))
                .into_iter()
                .chain(stalls)
                .collect()
        }
        _ => {
            let rate = |time: f64| {
                let rate = 1e9 * value / time;
                let prefixed = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")]
                    .into_iter()
                    .find(|&(size, _)| rate >= size);
                let (size, unit) = prefixed.unwrap_or((1.0, "/sec"));
                metric(rate / size, MetricKind::Plain, unit)
            };
            Vec::from_iter(cpu_ns.filter(|_| counter.scale.is_none()).map(rate))
        }
    }
}
