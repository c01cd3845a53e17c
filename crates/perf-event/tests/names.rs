//! Event names, on machines that are described as the kernel's sysfs documents say.

use calor_perf_event::{Catalog, Class, Code, Rate, Selector, parse_cpus};
use std::fs;

fn machine(files: &[(&str, &str)]) -> tempfile::TempDir {
    let sys = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = sys
            .path()
            .join(if path.starts_with("kernel") { "" } else { "bus/event_source/devices" })
            .join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{content}\n")).unwrap();
    }
    sys
}

const PLAIN: &[(&str, &str)] = &[
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/edge", "config:18"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("power/type", "9"),
    ("power/cpumask", "0,16"),
    ("power/format/event", "config:0-7"),
    ("power/events/energy-pkg", "event=0x02"),
    ("power/events/energy-pkg.scale", "2.5e-10"),
    ("power/events/energy-pkg.unit", "Joules"),
    ("kernel/tracing/events/sched/sched_switch/id", "316"),
    ("kernel/tracing/events/sched/sched_wakeup/id", "318"),
];

fn one(catalog: &Catalog, name: &str) -> Selector {
    let mut all = catalog.parse(name).unwrap().concat();
    assert_eq!(all.len(), 1);
    all.remove(0)
}

fn codes(catalog: &Catalog, name: &str) -> Vec<(u32, u64)> {
    one(catalog, name).variants.iter().map(|it| (it.code.kind, it.code.config[0])).collect()
}

#[test]
fn names_of_both_tools_give_the_kernels_numbers() {
    let sys = machine(PLAIN);
    let catalog = Catalog::at(sys.path(), false);
    for (names, code) in [
        ("hw-cpu-cycles cycles cpu-cycles CYCLES cycles:ppp cpu/cycles/", (0, 0)),
        ("hw-ref-cpu-cycles ref-cycles", (0, 9)),
        ("sw-context-switches cs:k", (1, 3)),
        ("sw-page-faults-maj major-faults", (1, 6)),
        ("hw-cache-dtlb dTLB-loads", (3, 3)),
        ("LLC-store-misses", (3, 0x1_01_02)),
        ("r1a8 0x1a8 r0x1a8:u cpu/r1a8/ cpu/config=0x1a8/ cpu/event=0xa8,umask=1/", (4, 0x1a8)),
        ("cpu/event=0x1c2,edge/", (4, 1 << 32 | 1 << 18 | 0xc2)),
        ("sched:sched_switch sched:sched_switch:k sched:*switch", (2, 316)),
    ] {
        names.split(' ').for_each(|name| assert_eq!(codes(&catalog, name), [code], "{name}"));
    }
    assert_eq!(
        one(&catalog, "cpu/mem-loads,ldlat=30/").code(),
        Some(Code { kind: 4, config: [0x1cd, 30, 0] })
    );
    let energy = one(&catalog, "energy-pkg");
    assert_eq!(
        (energy.scale.clone(), energy.code_on(1), energy.code_on(16)),
        (Some((2.5e-10, "Joules".into())), None, Some(Code::new(9, 2)))
    );
    assert_eq!(catalog.names(Class::Tracepoint).unwrap(), ["sched:sched_switch", "sched:sched_wakeup"]);
    assert_eq!(codes(&catalog, "raw-l1-dcache"), []);
}

#[test]
fn a_list_keeps_its_groups_its_modifiers_and_its_terms() {
    let sys = machine(PLAIN);
    let groups = Catalog::at(sys.path(), false)
        .parse("{cycles:pp, cpu/event=1,umask=2/}:u,sched:*,faults/period=7,name=f/k")
        .unwrap();
    let names: Vec<Vec<_>> = groups.iter().map(|group| group.iter().map(|it| &*it.name).collect()).collect();
    assert_eq!(
        names,
        [
            vec!["cycles:pp:u", "cpu/event=1,umask=2/:u"],
            vec!["sched:sched_switch"],
            vec!["sched:sched_wakeup"],
            vec!["f"]
        ]
    );
    let (first, last) = (groups[0][0].modifiers, &groups[3][0]);
    assert_eq!((first.user, first.kernel, first.precise), (true, false, 2));
    assert_eq!((last.modifiers.user, last.modifiers.kernel, last.rate), (false, true, Some(Rate::Period(7))));
}

#[test]
fn a_mistake_is_named_with_what_was_meant() {
    let sys = machine(PLAIN);
    for (list, message) in [
        ("cylces", "did you mean `cycles`"),
        ("sw-pagefaults:u", "did you mean `sw-page-faults`"),
        ("sched:sched_swich", "did you mean `sched:sched_switch`"),
        ("cpu/umsk=1/", "did you mean `umask`"),
        ("powr/energy-pkg/", "did you mean `power`"),
        ("cpu/umask=256/", "has 8 bits"),
        ("cpu/umask=x/", "not a number"),
        ("cycles:z", "no modifier"),
        ("cycles:pppp", "no modifier"),
        ("cycles/period=0/", "above 0"),
        ("cycles,,cs", "empty name"),
        ("{cycles,{cs}}", "braces"),
        ("cpu/event=1", "without its partner"),
    ] {
        let error = Catalog::at(sys.path(), false).parse(list).unwrap_err().to_string();
        assert!(error.contains(message), "{list}: {error}");
    }
}

#[test]
fn a_hybrid_processor_counts_on_both_kinds_of_core() {
    let sys = machine(&[
        ("cpu_atom/type", "8"),
        ("cpu_atom/cpus", "4-7"),
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-3"),
    ]);
    let catalog = Catalog::at(sys.path(), false);
    assert_eq!(codes(&catalog, "instructions"), [(0, 8 << 32 | 1), (0, 4 << 32 | 1)]);
    assert_eq!(codes(&catalog, "r3c"), [(8, 0x3c), (4, 0x3c)]);
    assert_eq!(codes(&catalog, "cpu_atom/cycles/"), [(0, 8 << 32)]);
    assert_eq!(codes(&catalog, "task-clock"), [(1, 1)]);
    let cycles = one(&catalog, "cycles");
    assert_eq!([3, 4].map(|cpu| cycles.code_on(cpu).unwrap().config[0] >> 32), [4, 8]);
    assert_eq!(cycles.code(), Some(Code::CYCLES));
}

#[test]
fn an_arm_event_that_the_processor_does_not_advertise_is_absent() {
    let sys = machine(&[
        ("armv8/type", "7"),
        ("armv8/cpus", "0"),
        ("armv8/format/event", "config:0-15"),
        ("armv8/events/cpu_cycles", "event=0x0011"),
    ]);
    let catalog = Catalog::at(sys.path(), true);
    assert_eq!(codes(&catalog, "raw-cpu-cycles"), [(4, 0x11)]);
    assert_eq!(codes(&catalog, "raw-l1-dcache"), []);
    // No register says whether these exist.
    assert_eq!(codes(&catalog, "raw-sve-inst-spec"), [(4, 0x8006)]);
}

#[test]
fn cpu_lists_take_ranges_and_refuse_absurd_ones() {
    assert_eq!(parse_cpus("5,0-2, 1\n"), Some(vec![0, 1, 2, 5]));
    assert_eq!(["", "3-1", "0-4000000000", "a", "1,"].map(parse_cpus), [None, None, None, None, None]);
}

#[cfg(target_os = "linux")]
#[test]
fn modifiers_and_branch_filters_reach_the_kernels_attributes() {
    use calor_perf_event::{Attributes, Purpose, Sampling, branch_filter, sample_type};
    let selector = one(&Catalog::at(machine(PLAIN).path(), false), "cpu/mem-loads/upp");
    let branches = branch_filter("any_ret,ind_jmp,cond,k").unwrap();
    let sampling = Sampling {
        rate: Rate::Period(1000),
        kernel_chain: false,
        user_chain: true,
        registers: 0,
        stack_bytes: 0,
        fields: false,
        branches,
    };
    let raw = Attributes {
        purpose: Purpose::Samples(sampling),
        ..Attributes::new(selector.code().unwrap(), selector.modifiers)
    }
    .raw();
    assert_eq!(
        (raw.type_, raw.config, raw.precise_ip(), raw.exclude_kernel(), raw.exclude_user(), raw.freq()),
        (4, 0x1cd, 2, 1, 0, 0)
    );
    assert_eq!(raw.branch_sample_type, 0x20 | 0x1000 | 0x400 | 0x2);
    assert_eq!(
        raw.sample_type & (sample_type::BRANCH_STACK | sample_type::PERIOD),
        sample_type::BRANCH_STACK
    );
    assert!(branch_filter("u").is_err() && branch_filter("any,sideways").is_err());
}
