//! Chooses an engine, and gives it hold of the target.

use super::interface::Started;
use super::warning::EngineWarning;
use super::{perf, ptrace};
use crate::{EngineChoice, Error, SamplingConfig};
use calor_target::{Cgroup, Error as TargetError, Launcher, Running, Scope, perf_access, proc};
use calor_unwind::Arch;

/// Starts the command or attaches, with the best engine that is allowed. The target in `config` becomes the one that
/// is really recorded.
pub(crate) fn start(config: &mut SamplingConfig, launcher: &Launcher) -> Result<Started, Error> {
    let arch = Arch::HOST.ok_or(Error::Architecture)?;
    // These recordings are of other people's programs, or are left on.
    let avoids_tracing = matches!(config.target.scope, Scope::System(_)) || config.low_overhead;
    config.may_trace &= !avoids_tracing;
    let scope_warning = settle_scope(config)?;

    let mut started = match (config.engine, perf_access::check_allowed()) {
        (EngineChoice::Ptrace, _) => ptrace::start(arch, config, launcher)?,
        (_, Ok(())) => perf::start(arch, config, launcher)?,
        (EngineChoice::Perf, Err(refusal)) => return Err(TargetError::Refused(refusal).into()),
        (EngineChoice::Auto, Err(refusal)) if avoids_tracing => return Err(Error::TracingNotChosen(refusal)),
        (EngineChoice::Auto, Err(refusal)) => match ptrace::start(arch, config, launcher) {
            Ok(mut started) => {
                started.notices.push(EngineWarning::FellBackToPtrace { refusal: refusal.to_string() });
                started
            }
            Err(cause @ (Error::NoPtrace(_) | Error::NeedsPerfEvents(_))) => {
                return Err(Error::NoEngine { refusal, cause: cause.into() });
            }
            Err(other) => return Err(other),
        },
    };
    started.notices.extend(scope_warning);
    Ok(started)
}

/// Checks the processes to attach to. A cgroup that cannot be recorded as such is replaced by its members.
fn settle_scope(config: &mut SamplingConfig) -> Result<Option<EngineWarning>, Error> {
    match &config.target.scope {
        Scope::Command => Ok(None),
        Scope::Running(running) => {
            config.target.scope = Scope::Running(running.checked()?);
            Ok(None)
        }
        Scope::System(cgroup) => {
            if config.engine != EngineChoice::Ptrace && perf_access::may_see_everyone(&proc::online_cpus()?) {
                return Ok(None);
            }
            let pids = cgroup.as_ref().map(Cgroup::members).unwrap_or_default();
            if pids.is_empty() {
                return Err(TargetError::SystemWide.into());
            }
            config.target.scope = Scope::Running(Running { pids, ..Running::default() });
            Ok(Some(EngineWarning::PresentMembersOnly))
        }
    }
}

/// Whether all the CPU time of a thread that begins during the recording is recorded.
pub(crate) fn sees_all_time(config: &SamplingConfig) -> bool {
    let has_single_threads =
        matches!(&config.target.scope, Scope::Running(running) if !running.tids.is_empty());
    !has_single_threads && config.target.cpus.is_empty() && config.target.inherit && !config.may_pause
}

#[cfg(test)]
mod timed {
    use super::*;
    use crate::engine::sink::KeptRecords;
    use calor_resolve::{Record, UserStack};
    use calor_target::{Running, SignalPolicy, Supervisor, Target};
    use std::process::{Command, Stdio};
    use std::time::{Duration, Instant};

    #[test]
    fn an_engine_gives_any_sink_the_mappings_before_the_samples_that_need_them() {
        let mut supervisor = Supervisor::new(SignalPolicy::default()).unwrap();
        for engine in [EngineChoice::Auto, EngineChoice::Ptrace] {
            let mut program = Command::new("yes").env_clear().stdout(Stdio::null()).spawn().unwrap();
            let running = Running { pids: vec![program.id()], ..Running::default() };
            let target = Target { scope: Scope::Running(running), ..Target::command(Vec::new()) };
            let mut config = SamplingConfig { engine, ..SamplingConfig::new(target) };
            let Started { mut engine, opening, .. } = start(&mut config, supervisor.launcher()).unwrap();

            let mut sink = KeptRecords { records: opening, ..KeptRecords::default() };
            let is_sample = |record: &Record<'_>| matches!(record, Record::Sample(_));
            let deadline = Instant::now() + Duration::from_secs(30);
            engine.resume(&mut sink);
            while sink.records.iter().filter(|it| is_sample(it)).count() < 20 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
                engine.drain(&mut sink, None);
            }
            engine.stop(&mut sink);
            program.kill().unwrap();
            program.wait().unwrap();

            let (mut code, mut samples) = (Vec::new(), 0);
            for record in &sink.records {
                if let Record::Map { mapping, .. } = record {
                    code.push(mapping.start..mapping.end);
                } else if let Record::Sample(sample) = record
                    && let UserStack::Snapshot(snapshot) = &sample.user
                {
                    assert_eq!(sample.task.pid, program.id());
                    assert!(code.iter().any(|range| range.contains(&snapshot.registers.pc)));
                    samples += 1;
                }
            }
            assert!(samples >= 20 && !sink.usages.is_empty());
        }
    }
}
