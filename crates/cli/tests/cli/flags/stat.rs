use super::{assert_looks_seldom, cpus, family, opens_a_group, sandbox_with, unique_app, waiting_for_app};
use crate::counting::{rows, value};
use crate::guest::guest;
use crate::sandbox::{Sandbox, skipped_unless};

/// The names of the threads that have rows.
fn threads(sandbox: &Sandbox, target: &str) -> Vec<String> {
    let rows = rows(sandbox, &format!("--pre-thread -e task-clock {target}"));
    let mut names: Vec<_> = rows.iter().map(|row| row[0].rsplit_once('-').unwrap().0.to_owned()).collect();
    names.sort();
    names
}

/// `--help`, `--dumpoptions`, `--verbose`
#[test]
fn help_options_and_raw_counts_are_printed() {
    let Some(sandbox) = sandbox_with(&[]) else { return };
    assert!(sandbox.run("calor stat -h").0.contains("--per-thread"));
    let said = sandbox.run("calor stat --dumpoptions --verbose -x, -e faults true").1;
    let count = said.lines().last().unwrap().split(',').next().unwrap();
    assert!(
        said.starts_with("DumpOptions:\n")
            && said.contains(" event:\tfaults\n")
            && said.contains(&format!("\nfaults: {count} ")),
        "{said}"
    );
}

/// `-e`, `-g`
#[test]
fn the_events_are_those_given_in_their_order() {
    let Some(sandbox) = sandbox_with(&["faults"]) else { return };
    let rows =
        rows(&sandbox, "-e sw-task-clock -e sw-page-faults-maj:u -g faults:u,minor-faults:u ./faults 4000");
    assert_eq!(
        rows.iter().map(|row| &*row[2]).collect::<Vec<_>>(),
        ["sw-task-clock", "sw-page-faults-maj:u", "faults:u", "minor-faults:u"]
    );
    assert!(
        (4000.0..4400.0).contains(&value(&rows[2][0]))
            && value(&rows[3][0]) + value(&rows[1][0]) == value(&rows[2][0]),
        "{rows:?}"
    );
    assert!(opens_a_group(&sandbox, "stat -g") && !opens_a_group(&sandbox, "stat -e"));
}

/// `-p`, `-t`, `-d`, `--pre-thread`
#[test]
fn a_process_or_a_thread_is_counted_for_the_time_given() {
    let Some(sandbox) = sandbox_with(&["family"]) else { return };
    let (process, [alpha, _]) = family(&sandbox, "family");
    assert_eq!(threads(&sandbox, &format!("-p {} -d 0.1", process.pid())), ["alpha", "beta", "family"]);
    assert_eq!(
        threads(&sandbox, &format!("-p {} --children sleep 0.1", process.pid())),
        ["alpha", "beta", "family", "kid"]
    );
    assert_eq!(threads(&sandbox, &format!("-t {alpha} -d 0.1")), ["alpha"]);
    let rows = rows(&sandbox, &format!("-t {alpha} -d 0.5 -e duration_time,task-clock"));
    assert!(
        (0.5e9..5e9).contains(&value(&rows[0][0])) && (0.01..1.05).contains(&value(&rows[1][5])),
        "{rows:?}"
    );
}

/// `--no-inherit`
#[test]
fn each_new_thread_has_its_own_count_and_a_child_can_be_left_out() {
    let Some(sandbox) = sandbox_with(&["family"]) else { return };
    let all = rows(&sandbox, "--per-thread -e task-clock ./family 200");
    for name in ["alpha-", "beta-", "kid-"] {
        assert!(
            all.iter().any(|row| row[0].starts_with(name) && (190.0..400.0).contains(&value(&row[1]))),
            "{all:?}"
        );
    }
    assert!(all.iter().any(|row| row[0].starts_with("family-") && value(&row[1]) < 100.0), "{all:?}");
    assert_eq!(threads(&sandbox, "--no-inherit ./family 50"), ["alpha", "beta", "family"]);
}

/// `--app`, `--chkms`, `--restart`
#[test]
fn an_app_is_counted_once_it_has_been_started_again() {
    let Some(sandbox) = sandbox_with(&["family"]) else { return };
    let app = unique_app(&sandbox);
    let (old, _) = family(&sandbox, &app);
    assert!(
        sandbox
            .run(&format!("calor stat --app {app} -d 0.1"))
            .1
            .contains(&format!("process id '{}", old.pid()))
    );
    let mut calor = waiting_for_app(&sandbox, &format!("stat --app {app} --restart --chkms 200 -d 0.1"));
    assert_looks_seldom(&calor);
    let (new, _) = family(&sandbox, &app);
    assert!(calor.0.wait().unwrap().success());
    assert!(sandbox.run("cat said").0.contains(&format!("process id '{}", new.pid())));
}

/// `-c`, `--per-core`
#[test]
fn counts_are_by_cpu_and_are_not_scaled_up_for_time_on_another() {
    let (Some(sandbox), (first, other)) = (sandbox_with(&["split"]), cpus()) else { return };
    if skipped_unless(other.is_some(), "two CPUs") {
        return;
    }
    let script = format!("sh -c 'taskset -c {first} ./split 100; taskset -c {} ./split 400'", other.unwrap());
    let both = rows(&sandbox, &format!("--per-core -c {first},{} -e task-clock {script}", other.unwrap()));
    assert_eq!(both[0][0], format!("CPU{first}"));
    let only = rows(&sandbox, &format!("-c {first} -e task-clock {script}"));
    assert!(
        [&both[0][1], &only[0][0]].iter().all(|time| (95.0..300.0).contains(&value(time)))
            && value(&both[1][1]) > 380.0,
        "{both:?} {only:?}"
    );
    assert_eq!(rows(&sandbox, "-c -1 -e task-clock true").len(), 1);
}

/// `-i`
#[test]
fn intervals_follow_each_other_and_add_up() {
    let Some(sandbox) = sandbox_with(&["faults"]) else { return };
    for flag in ["-i", "-I"] {
        let rows =
            rows(&sandbox, &format!("{flag} 50 -e faults sh -c './faults 4000; sleep 0.5; ./faults 4000'"));
        let total: f64 = rows.iter().filter_map(|row| row[1].parse::<f64>().ok()).sum();
        assert!(
            rows.len() >= 3
                && rows.is_sorted_by_key(|row| value(&row[0]))
                && (8000.0..9000.0).contains(&total),
            "{rows:?}"
        );
        assert!(rows.iter().any(|row| row[1] == "<not counted>"), "{rows:?}");
    }
}

/// `-a`
#[test]
fn the_whole_system_is_counted() {
    let Some(guest) = guest() else { return };
    let (all, each) = (guest.fields("stat-all"), guest.fields("stat-cpus"));
    assert!((1.7..2.3).contains(&value(all[0][5])) && value(all[1][0]) > 1e8, "{all:?}");
    assert!(
        each.len() == 2
            && each[1][0] == "CPU1"
            && each.iter().all(|row| (0.85..1.15).contains(&value(row[6]))),
        "{each:?}"
    );
    assert!(
        guest.fields("stat-threads").iter().any(|row| row[0].starts_with("phases-") && value(row[1]) > 50.0)
    );
}
