use super::command_line::{Reading, words};
use super::table::ProcessLog;
use crate::engine::ProcessEvent::{self, CaughtUp, Lost};
use calor_perf_event::Task;
use calor_profile::{Profile, Run};
use calor_target::proc::{ExecAddresses, Stat};

const MS: u64 = 1_000_000;
const PID: u32 = 7;
const TASK: Task = Task { pid: PID, tid: PID };

fn image(number: u64) -> ExecAddresses {
    ExecAddresses { code: number, stack: number, arguments: number }
}

fn executed(name: &str, ms: u64) -> ProcessEvent {
    ProcessEvent::Executed { pid: PID, name: name.into(), time: ms * MS }
}

/// Answers the next look with `line`, as read at `ms` from the program at `image(place)`.
fn read(log: &mut ProcessLog, line: &str, place: u64, ms: u64) {
    let look = log.take_due(u64::MAX).unwrap();
    let words = line.split(' ').map(String::from).collect();
    log.add_reading(look, Reading { words, image: Some(image(place)), parent: Some(1), time: ms * MS }, 0);
}

fn rows(log: &mut ProcessLog) -> Vec<String> {
    let mut segment = Profile { run: Run { duration_ns: 1000 * MS, ..Run::default() }, ..Profile::default() };
    log.add_rows(&mut segment);
    let title = |title: &Option<String>| title.as_ref().map(|it| format!(" as {it}")).unwrap_or_default();
    segment.processes.iter().map(|row| row.command.join(" ") + &title(&row.title)).collect()
}

fn log_of_cc() -> ProcessLog {
    let mut log = ProcessLog::new(None, true);
    log.accept(executed("cc", 1), 0);
    log
}

#[test]
fn a_reading_counts_only_once_the_records_up_to_it_have_come() {
    let mut log = log_of_cc();
    read(&mut log, "cc a.c", 1, 5);
    log.accept(CaughtUp(4 * MS), 0);
    assert_eq!(rows(&mut log), ["[cc]"]);
    log.accept(CaughtUp(6 * MS), 0);
    assert_eq!(rows(&mut log), ["cc a.c"]);
    assert!(rows(&mut log).is_empty());
}

#[test]
fn a_reading_after_the_next_exec_or_the_exit_is_left_out() {
    let mut log = log_of_cc();
    read(&mut log, "ld a.o", 2, 105);
    log.accept(executed("ld", 100), 0);
    log.accept(CaughtUp(200 * MS), 0);
    assert_eq!(rows(&mut log), ["[cc]", "[ld]"]);

    for (exit_ms, expected) in [(4, "[cc]"), (6, "cc a.c")] {
        let mut log = log_of_cc();
        read(&mut log, "cc a.c", 1, 5);
        log.accept(ProcessEvent::Exited { task: TASK, time: exit_ms * MS }, 0);
        assert_eq!(rows(&mut log), [expected]);
    }
}

#[test]
fn a_fork_has_the_command_of_its_parent_and_then_its_own_title() {
    let mut log = log_of_cc();
    read(&mut log, "postgres -D data", 1, 5);
    log.accept(ProcessEvent::Forked { task: Task { pid: 8, tid: 8 }, parent: PID, time: 6 * MS }, 0);
    log.accept(ProcessEvent::Exited { task: TASK, time: 7 * MS }, 0);
    read(&mut log, "postgres: checkpointer", 1, 60);
    log.accept(CaughtUp(70 * MS), 0);
    assert_eq!(rows(&mut log), ["postgres -D data", "postgres -D data as postgres: checkpointer"]);
}

#[test]
fn after_lost_records_a_command_is_unknown_until_it_is_read_again() {
    let mut log = log_of_cc();
    read(&mut log, "cc a.c", 1, 5);
    log.accept(CaughtUp(6 * MS), 0);
    log.accept(Lost, 0);
    assert_eq!(rows(&mut log), ["[unknown]"]);
    read(&mut log, "ld a.o", 2, 8);
    log.accept(CaughtUp(9 * MS), 0);
    assert_eq!(rows(&mut log), ["ld a.o"]);
}

#[test]
fn with_polling_a_reading_of_another_image_is_left_out() {
    let own = Stat::of_process(std::process::id()).unwrap();
    let stat = Box::new(Stat { name: "cc".into(), image: image(1), is_fresh_fork: false, ..own });
    let mut log = ProcessLog::new(None, true);
    log.accept(ProcessEvent::Found { task: TASK, stat, born_at: Some(MS) }, 0);
    read(&mut log, "ld a.o", 2, 5);
    assert_eq!(rows(&mut log), ["[cc]"]);
    read(&mut log, "cc a.c", 1, 6);
    assert_eq!(rows(&mut log), ["cc a.c"]);
}

#[test]
fn a_long_command_line_keeps_its_ends_and_no_credential() {
    let line = format!("cc\0{}--token\0hunter2\0last.c\0", "-Iinclude\0".repeat(1000));
    let kept = words(line.as_bytes()).join(" ");
    assert!(kept.starts_with("cc -Iinclude") && kept.ends_with("--token *** last.c"), "{kept}");
    assert!(kept.len() < 4200 && kept.contains(" … "));
    assert_eq!(words(b"postgres: checkpointer  \0\0\0"), ["postgres: checkpointer"]);
}
