//! Running and waiting as one event.

use crate::units::share;
use calor_profile::{Event, OFF_CPU, Profile, Table, Unit, WALL};

/// Replaces the events by one: each thread's CPU time and its waiting time. Cycles are turned into time at
/// the recording's mean rate. An error, and no change, if the profile lacks either.
pub fn keep_wall_time(profile: &mut Profile) -> Result<(), &'static str> {
    let find = |wanted: &dyn Fn(&Event) -> bool| profile.events.iter().find(|(_, event)| wanted(event));
    let (waiting, _) =
        find(&|event| event.name == OFF_CPU).ok_or("wall time needs a recording made with --offcpu")?;
    let cpu_time = profile.account.cpu_time_ns;
    let (running, event) = find(&|event| event.unit == Unit::Nanoseconds && event.name != OFF_CPU)
        .or_else(|| find(&|event| event.unit == Unit::Cycles).filter(|_| cpu_time.is_some()))
        .ok_or("wall time needs a recording of cpu-clock, task-clock or cycles")?;
    let cycles = profile.samples.iter().filter(|sample| sample.event == running).map(|sample| sample.weight);
    let ns_a_cycle = cpu_time.filter(|_| event.unit == Unit::Cycles).map(|time| share(time, cycles.sum()));

    profile.events = Table::default();
    let wall = profile.events.intern(Event::new(WALL, Unit::Nanoseconds));
    profile.branches.clear();
    profile.samples.retain_mut(|sample| {
        if let Some(rate) = ns_a_cycle.filter(|_| sample.event == running) {
            sample.weight = (sample.weight as f64 * rate) as u64;
        }
        [running, waiting].contains(&std::mem::replace(&mut sample.event, wall))
    });
    Ok(())
}
