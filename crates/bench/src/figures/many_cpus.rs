//! The resolver on a second of samples, as if from many CPUs.

use super::unwinder::{ARCH, Files, Process, capture};
use super::{heading, judged, row};
use crate::run::Bench;
use crate::workloads::Workload;
use anyhow::Result;
use calor_perf_event::Task;
use calor_profile::{Event, Unit};
use calor_resolve::{Record, Resolver, Setup, Snapshot, UnresolvedSample, UserStack};
use nix::time::ClockId;
use std::time::Duration;

const CPUS: [usize; 3] = [16, 64, 256];
const SAMPLES_PER_CPU: usize = 1000;
/// The recorder's largest batch.
const BATCH: usize = 2048;
const WANTED_PER_CORE: f64 = 100_000.0;

fn cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

/// The samples for each second of CPU time. Each CPU runs a process of its own, from another point of the capture.
fn samples_per_core(process: &Process, cpus: usize) -> Result<f64> {
    let setup = Setup::new(ARCH, vec![Event::new("cpu-clock", Unit::Nanoseconds)]);
    let mut resolver = Resolver::new(setup, Box::new(Files));
    let task_on = |cpu: usize| Task { pid: cpu as u32 + 1, tid: cpu as u32 + 1 };
    for task in (0..cpus).map(task_on) {
        for mapping in &process.mappings {
            resolver.accept(&Record::Map { task, mapping: mapping.clone(), seen_at: None });
        }
    }
    let (samples, threads, start) = (cpus * SAMPLES_PER_CPU, (cpus / 4).min(16), cpu_time()?);
    let sample = |number: usize| {
        let (cpu, tick) = (number % cpus, number / cpus);
        let (_, registers, stack) =
            &process.stacks[(cpu * process.stacks.len() / cpus + tick) % process.stacks.len()];
        // The recorder copies each stack out of its ring.
        let user = UserStack::Snapshot(Snapshot::new(registers.clone(), stack.clone()));
        Record::Sample(UnresolvedSample {
            task: task_on(cpu),
            weight: 1,
            user,
            ..UnresolvedSample::default()
        })
    };
    for first in (0..samples).step_by(BATCH) {
        resolver.accept_all(&Vec::from_iter((first..samples.min(first + BATCH)).map(sample)), threads);
    }
    Ok(samples as f64 / (cpu_time()? - start).as_secs_f64())
}

pub fn many_cpus(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    heading("Many CPUs, replayed: samples a second for each core (100,000)", &["", "16 CPUs", "64", "256"]);
    for Workload { name, command } in workloads.iter().filter(|it| ["g++", "xz"].contains(&it.name)) {
        let (process, mut cells) = (capture(bench, command)?, vec![name.to_string()]);
        for cpus in CPUS {
            let rate = samples_per_core(&process, cpus)?;
            cells.push(judged(format!("{:.0},000", rate / 1e3), rate >= WANTED_PER_CORE));
        }
        row(&cells);
    }
    Ok(())
}
