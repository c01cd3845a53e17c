//! What needs a machine of its own: hardware events, the whole system, kernel settings, Arm and an older
//! kernel. One boot of Debian's installer kernel in qemu runs `init.sh`, and the tests read what it printed.

mod arm;
mod languages;
mod many_cpus;

use crate::sandbox::programs::cached;
use crate::sandbox::stacks::MIN_WHOLE;
use crate::sandbox::{Sandbox, Stacks, skipped_unless, text};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::SystemTime;

const INSTALLER: &str = "/usr/lib/debian-installer/images/12/arm64/text/debian-installer/arm64";

/// The output of each step of `init.sh`, by its name.
pub struct Guest(HashMap<String, String>);

static GUEST: LazyLock<Option<Guest>> = LazyLock::new(|| Guest::booted("guest", boot));

impl Guest {
    /// The processes of one run share a boot, and so does one that failed. The next run boots again.
    fn booted(name: &str, boot: impl FnOnce(&str) -> String) -> Option<Self> {
        let calor = std::env::var("CALOR_AARCH64").ok()?;
        let run = std::env::var("CALOR_TEST_RUN")
            .or_else(|_| std::env::var("NEXTEST_RUN_ID"))
            .unwrap_or_else(|_| format!("{:?}", SystemTime::now()));
        let file = cached((name, run), |path| std::fs::write(path, boot(&calor)).unwrap());
        let console = std::fs::read_to_string(&file).unwrap();
        assert!(console.contains("@@ end"), "the guest did not come to its end:\n{console}");
        println!("The guest's console is in {}", file.display());
        let step =
            |part: &str| part.split_once('\n').map(|(name, output)| (name.to_owned(), output.to_owned()));
        Some(Self(console.split("@@ ").filter_map(step).collect()))
    }
}

fn cross_compile(sandbox: &Sandbox, name: &str, output: &str, flags: &str) {
    let flags = format!("-DWORK_US=5000000 {flags}");
    sandbox.compile("aarch64-linux-gnu-gcc", &format!("{name}.c"), output, &flags);
}

/// Runs `init.sh` with this build of Calor, and returns all that the guest and qemu printed.
fn boot(calor: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir root && mkdir -m 777 root/sandbox");
    for name in ["as_nobody", "hard", "phases", "recursion", "split", "waits"] {
        cross_compile(&sandbox, name, &format!("root/sandbox/{name}"), "");
    }
    cross_compile(&sandbox, "memory/grower", "root/sandbox/grower", "-mbranch-protection=pac-ret+leaf");
    for name in ["hard", "recursion"] {
        cross_compile(
            &sandbox,
            name,
            &format!("root/sandbox/{name}-signed"),
            "-mbranch-protection=pac-ret+leaf",
        );
    }
    run_qemu(&sandbox, calor, "init.sh", 2)
}

/// Boots with the files of `root`, and runs one of the scripts that are beside this file.
fn run_qemu(sandbox: &Sandbox, calor: &str, init: &str, cpus: u32) -> String {
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/guest");
    sandbox.setup(&format!(
        r#"cp "{scripts}"/*.sh /usr/aarch64-linux-gnu/lib/libgcc_s.so.1 root/sandbox/
        aarch64-linux-gnu-strip -o root/sandbox/calor "{calor}"
        (zcat {INSTALLER}/initrd.gz && cd root && find . -mindepth 1 | cpio --quiet -o -H newc) >initrd"#
    ));
    // The older interrupt controller serves only eight.
    let machine = if cpus > 8 { "virt,gic-version=3" } else { "virt" };
    let qemu = format!(
        "timeout 900 qemu-system-aarch64 -M {machine} -cpu max,pauth-impdef=on -smp {cpus} -m 2000 -nographic -nic none \
         -no-reboot -kernel {INSTALLER}/linux -initrd initrd \
         -append 'rdinit=/sandbox/{init} LD_LIBRARY_PATH=/sandbox loglevel=0 panic=-1'"
    );
    let output = sandbox.as_anyone(&qemu).output().unwrap();
    text(&[output.stdout, output.stderr].concat()).replace('\r', "")
}

/// `None`, after saying so, if there is no build for the guest.
pub fn guest() -> Option<&'static Guest> {
    skipped_unless(GUEST.is_some(), "CALOR_AARCH64, which scripts/test sets to a build for aarch64");
    GUEST.as_ref()
}

impl Guest {
    pub fn said(&self, step: &str) -> &str {
        &self.0[step]
    }

    pub fn info(&self, name: &str) -> Value {
        assert_eq!(self.said(name), "");
        serde_json::from_str(self.said(&format!("{name}-info"))).unwrap()
    }

    /// Each starts with its process.
    pub fn stacks(&self, name: &str) -> Stacks {
        assert_eq!(self.said(name), "");
        Stacks::parse(self.said(&format!("{name}-stacks")))
    }

    pub fn samples_of(&self, name: &str, process: &str) -> u64 {
        self.stacks(name).weight(|stack| stack.starts_with(&format!("{process} (pid")))
    }

    pub fn fields(&self, step: &str) -> Vec<Vec<&str>> {
        self.said(step).lines().map(|line| line.split(',').collect()).collect()
    }
}

fn without_process(stacks: Stacks) -> Stacks {
    let rest = |(stack, weight): (String, u64)| (stack.split_once(';').unwrap().1.to_owned(), weight);
    Stacks(stacks.0.into_iter().map(rest).collect())
}

fn number(field: &str) -> f64 {
    field.parse().unwrap_or_else(|_| panic!("{field}"))
}

#[test]
fn a_hardware_event_counts_the_same_under_all_its_names() {
    let Some(guest) = guest() else { return };
    let listed = guest.said("list");
    assert!(
        ["\thw-cpu-cycles\n", "\traw-cpu-cycles\n", "\tarmv8_pmuv3/cpu_cycles/\n"]
            .iter()
            .all(|name| listed.contains(name)),
        "{listed}"
    );
    assert!(!listed.contains("\traw-l1-dcache\n"));
    // qemu's processor has a cycle every nanosecond.
    let rows = guest.fields("stat");
    assert!(
        rows[1..5].iter().all(|row| (number(row[0]) / 1e6 / number(rows[0][0]) - 1.0).abs() < 0.3),
        "{rows:?}"
    );
    assert_eq!((rows[1][6], rows[5][0]), ("GHz", "<not supported>"));
}

#[test]
fn a_thread_that_is_on_another_cpu_is_not_taken_for_a_shared_counter() {
    let Some(guest) = guest() else { return };
    let rows = guest.fields("stat-user");
    let total = |name: &str| {
        rows.iter().filter(|row| row[3] == name).filter_map(|row| row[1].parse::<f64>().ok()).sum::<f64>()
    };
    assert!((0.5..1.3).contains(&(total("cycles:u") / 1e6 / total("task-clock"))), "{rows:?}");
}

#[test]
fn events_that_share_counters_are_scaled() {
    let Some(guest) = guest() else { return };
    let rows = guest.fields("stat-shared");
    for row in &rows[1..] {
        assert!(
            number(row[4]) < 90.0 && (number(row[0]) / 1e6 / number(rows[0][0]) - 1.0).abs() < 0.3,
            "{rows:?}"
        );
    }
}

#[test]
fn arm_stacks_of_cycles_are_whole() {
    let Some(guest) = guest() else { return };
    for (name, path) in [
        ("cycles", format!(";main;{}leaf", "descend;".repeat(50))),
        ("cycles-user", ";main;round_of_work;sixty".into()),
    ] {
        let (info, stacks) = (guest.info(name), guest.stacks(name));
        assert_eq!(
            [&info["arch"], &info["events"][0]["name"], &info["events"][0]["unit"]],
            ["aarch64", "cycles", "cycles"]
        );
        assert_eq!(info["kernel_frames"], name == "cycles");
        let (whole, all) = (
            stacks.weight(|it| it.contains(";_start;") && it.contains(&path)),
            stacks.under(path.rsplit(';').next().unwrap()),
        );
        assert!(all >= 20 && whole as f64 >= MIN_WHOLE * all as f64, "{stacks}");
    }
}

#[test]
fn the_clock_is_the_default_also_where_there_are_counters() {
    let Some(guest) = guest() else { return };
    assert_eq!(guest.info("default")["events"][0]["name"], "cpu-clock");
}

#[test]
fn cycles_that_share_their_counter_with_another_program_say_so() {
    let Some(guest) = guest() else { return };
    let event = &guest.info("cycles-shared")["events"][0];
    let shared = event["unsampled"]["[unsampled: counter shared]"].as_f64().unwrap_or(0.0);
    assert!(shared > 0.1 * event["weight"].as_f64().unwrap(), "{event}");
}

#[test]
fn a_stack_is_not_unwound_from_the_registers_of_a_precise_sample() {
    let Some(guest) = guest() else { return };
    assert!(guest.said("cycles-precise").contains("sampled without precision"));
}

#[test]
fn each_event_of_a_group_has_samples() {
    let Some(guest) = guest() else { return };
    let info = guest.info("group");
    assert!([0, 1].iter().all(|&event| info["events"][event]["samples"].as_u64() > Some(20)), "{info}");
}

#[test]
fn waits_have_their_length_and_their_stacks_on_arm() {
    let Some(guest) = guest() else { return };
    for name in ["waits", "waitsas_nobody"] {
        let stacks = guest.stacks(name);
        let napping = stacks.weight(|stack| {
            stack.starts_with("_start;") && stack.contains(";main;nap;") && !stack.ends_with("CPU]")
        });
        assert!((0.85e9..2e9).contains(&(napping as f64)), "{stacks}");
    }
}

#[test]
fn a_cgroup_is_recorded_and_counted_without_the_rest() {
    let Some(guest) = guest() else { return };
    for name in ["cgroup", "cgroup-user"] {
        let stacks = guest.stacks(name);
        assert!(
            stacks.under("first") > 20 && guest.samples_of(name, "phases") * 100 >= stacks.total() * 97,
            "{stacks}"
        );
    }
    assert!(guest.said("cgroup-bare").contains("job has no perf_event controller"));
    let rows = guest.fields("stat-cgroup");
    assert_eq!((rows[0][3], rows[1][3]), ("job", ""));
    assert!((0.1..0.6).contains(&(number(rows[0][0]) / number(rows[1][0]))), "{rows:?}");
}
