//! The tables about many machines: ClickHouse under a simulated fleet, and what `record --every` costs.

#[allow(dead_code)]
#[path = "../../../cli/tests/fleet/server.rs"]
mod server;

use super::{heading, judged, median, row};
use crate::run::{Bench, words};
use crate::workloads::Workload;
use anyhow::{Context, Result, ensure};
use calor_fleet::{Access, DatabaseUrl, PushBatch, Pusher, UnixTime};
use calor_profile::{Profile, Run, Sample};
use nix::time::ClockId;
use server::Server;
use std::fs::{self, File};
use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Each host pushes this many profiles together. A profile is one minute of a busy core at 99 Hz.
const MINUTES: u64 = 3;
const SAMPLES_A_MINUTE: u64 = 99 * 60;
const MINUTE: u64 = 60_000_000_000;
const PUSHERS: usize = 2;

pub fn fleet(bench: &Bench, workloads: &[Workload]) -> Result<()> {
    ensure!(server::binary().is_some(), "this needs clickhouse-server, which scripts/bench unpacks");
    let server = Server::with(server::free_port(), "");
    recorder(bench, workloads, &format!("clickhouse://{}/recorder", server.host()))?;

    let services = workloads.iter().map(|workload| {
        bench.output(&bench.calor_record(&[], &repeated(workload, 4)))?;
        let recorded = calor_store::read(File::open(bench.folder.join("profile.calor"))?)?;
        Ok(Profile { account: Default::default(), ..recorded })
    });
    let services: Vec<_> = services.collect::<Result<_>>()?;
    let url = format!("clickhouse://{}/fleet", server.host());
    let (address, access) = (url.parse()?, Access::from_environment()?);
    heading(
        "Many machines",
        &[
            "Hosts",
            "Samples",
            "Rows",
            "Bytes a sample",
            "Of those, stacks and names",
            "Pushes a second",
            "Samples a second",
            "Distinct stacks",
            "Flame graph (2 s)",
        ],
    );
    let (mut loaded, mut loading) = (0, Duration::ZERO);
    for hosts in [100, 1000] {
        let start = Instant::now();
        load(&services, loaded..hosts, &address, &access)?;
        loaded = hosts;
        loading += start.elapsed();
        let samples = hosts * MINUTES * SAMPLES_A_MINUTE;
        let info: serde_json::Value =
            serde_json::from_str(&bench.output(&bench.calor(&["info", "--json", &url]))?)?;
        ensure!(
            info["events"][0]["samples"] == samples,
            "{} samples came back",
            info["events"][0]["samples"]
        );

        let draw = || {
            Ok(bench.timed(&bench.calor(&["report", "--html", "-o", "fleet.html", &url]))?.1.as_secs_f64())
        };
        let time = median((0..3).map(|_| draw()).collect::<Result<_>>()?);
        let bytes = |tables: &str| {
            let parts = format!("system.parts WHERE database = 'fleet' AND active AND {tables}");
            format!(
                "{:.1}",
                server.number(&format!("SELECT sum(bytes_on_disk) FROM {parts}")) as f64 / samples as f64
            )
        };
        row(&[
            hosts.to_string(),
            format!("{:.1} million", samples as f64 / 1e6),
            format!("{:.1} million", server.number("SELECT count() FROM fleet.calor_samples") as f64 / 1e6),
            bytes("1"),
            bytes("table NOT IN ('calor_samples', 'calor_profiles')"),
            format!("{:.1}", hosts as f64 / loading.as_secs_f64()),
            format!("{:.0}", samples as f64 / loading.as_secs_f64()),
            server.sql("SELECT uniqExact(stack) FROM fleet.calor_samples"),
            judged(format!("{time:.2} s"), time < 2.0),
        ]);
    }
    Ok(())
}

/// A workload over and over, for so many seconds.
fn repeated(workload: &Workload, seconds: u32) -> Vec<String> {
    let script = format!("timeout {seconds} sh -c 'while \"$@\"; do :; done' sh \"$@\"; [ $? = 124 ]");
    [words(&["sh", "-c", &script, "sh"]), workload.command.clone()].concat()
}

/// Each host runs one of the services, and its samples are drawn from a real recording of that.
fn load(services: &[Profile], hosts: Range<u64>, address: &DatabaseUrl, access: &Access) -> Result<()> {
    let push = |first: usize| -> Result<()> {
        let mut profiles = services.to_vec();
        for host in hosts.clone().skip(first).step_by(PUSHERS) {
            let service = host as usize % services.len();
            let (real, profile) = (&services[service], &mut profiles[service]);
            let pool: Vec<_> = real.samples.iter().filter(|sample| !sample.is_gap()).collect();
            let mut random = fastrand::Rng::with_seed(host);
            let labels = [format!("service={service}").parse().map_err(anyhow::Error::msg)?];
            let batches = (0..MINUTES).map(|minute| {
                profile.run = Run {
                    host: format!("host-{host}"),
                    frequency: 99,
                    started_at: services[0].run.started_at + host % 60 + minute * 60,
                    start_ns: minute * MINUTE,
                    duration_ns: MINUTE,
                    ..real.run.clone()
                };
                let weight = MINUTE / SAMPLES_A_MINUTE;
                let draw = |tick| Sample {
                    time: minute * MINUTE + tick * weight,
                    weight,
                    count: 1,
                    ..*pool[random.usize(..pool.len())]
                };
                profile.samples = (0..SAMPLES_A_MINUTE).map(draw).collect();
                ((), PushBatch::new(profile, &labels, UnixTime(0)))
            });
            Pusher::connect(address, access)?.push(batches, 30, |(), _| {})?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..PUSHERS).map(|first| scope.spawn(move || push(first))).collect();
        for thread in threads {
            thread.join().ok().context("a pusher has panicked")??;
        }
        Ok(())
    })
}

/// The CPU time is that of two whole intervals, with their pushes, after a first one.
fn recorder(bench: &Bench, workloads: &[Workload], url: &str) -> Result<()> {
    const EVERY: u32 = 10;
    heading(
        "Recording continuously",
        &["", "Of a core (0.5%)", "Heap (100 MB)", "Resident, with mapped files", "On disk, an hour"],
    );
    for workload in workloads.iter().filter(|workload| ["python", "rustc"].contains(&workload.name)) {
        let folder = bench.folder.join(format!("every-{}", workload.name));
        let mut command = Command::new(&bench.calor);
        command.args(["record", "--every", &EVERY.to_string(), "--push", url, "-o"]).arg(&folder).arg("--");
        command.args(repeated(workload, 3 * EVERY + 3)).current_dir(&bench.folder);
        let mut recorder = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let (start, pid) = (Instant::now(), recorder.id());
        let megabytes = |field: &str| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            let line = status.lines().find_map(|line| line.strip_prefix(field))?;
            Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
        };
        let mut heap = 0.0_f64;
        let mut cpu_time_at = |seconds: u32| -> Result<Duration> {
            while start.elapsed().as_secs() < seconds.into() {
                heap = heap.max(megabytes("RssAnon:").context("the recorder has ended early")?);
                std::thread::sleep(Duration::from_millis(20));
            }
            Ok(ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32))?.now()?.into())
        };
        let (before, after) = (cpu_time_at(EVERY + 2)?, cpu_time_at(3 * EVERY + 2)?);
        let (share, resident) =
            (100.0 * (after - before).as_secs_f64() / f64::from(2 * EVERY), megabytes("VmHWM:"));
        ensure!(
            recorder.wait()?.success() && calor_fleet::outbox::waiting(&folder)?.is_empty(),
            "it did not push"
        );
        let bytes: u64 =
            fs::read_dir(&folder)?.flatten().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        row(&[
            workload.name.into(),
            judged(format!("{share:.2}%"), share < 0.5),
            judged(format!("{heap:.0} MB"), heap < 100.0),
            format!("{:.0} MB", resident.unwrap_or(0.0)),
            format!("{:.1} MB", bytes as f64 / start.elapsed().as_secs_f64() * 3600.0 / 1e6),
        ]);
    }
    Ok(())
}
