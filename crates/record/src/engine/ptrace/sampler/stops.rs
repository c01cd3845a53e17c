//! Stops a running thread, and makes a sample of it.

use super::Sampler;
use crate::engine::ptrace::fairness::{Displacement, Found};
use crate::engine::ptrace::thread::{MAX_REST_NS, Thread};
use crate::engine::ptrace::wall_time::Seen;
use crate::engine::tracer::{Stop, Tracer};
use crate::system::now;
use calor_perf_event::Task;
use calor_profile::StackEnd;
use calor_resolve::{Record, UnresolvedSample, UserStack};
use calor_target::proc::{self, Stat};
use nix::errno::Errno;

/// A thread stands still for at most one part in this many of its time.
const STOP_BUDGET_DIVISOR: u64 = 10;
/// It spends at most one part in this many of its time finishing writes that a stop has cut short.
const WRITE_BUDGET_DIVISOR: u64 = 100;
/// A stop comes within this time, unless a call holds it up.
const SHORT_CALL_NS: u64 = 150_000;
/// A sampler that is always late takes what it can get, after this many ticks of a thread's time.
const MAX_SKIPPED_TICKS: u64 = 8;
/// How long a refusal to trace a thread is taken to hold.
const REFUSAL_NS: u64 = 20_000_000;

impl Sampler {
    /// Has a thread that has just been looked at stopped, if this tick is one of its own and it is runnable.
    pub(super) fn stop_if_due(&mut self, task: Task, stat: Option<Stat>, tracer: &mut Tracer) {
        let Some(thread) = self.tree.threads.get_mut(&task) else { return };
        if !self.ticks.has_just_passed(thread.stride()) || self.clock.now() < thread.stops.rest_until {
            return;
        }
        let seen_ns = self.spacing_ns * thread.sightings.calls_until(self.summonses);
        if let Some(stat) = stat.filter(Stat::is_runnable) {
            self.request_stop(task, &stat, seen_ns, tracer);
        }
    }

    /// Asks a runnable thread to stop, if that is harmless and can give a sample.
    fn request_stop(&mut self, task: Task, stat: &Stat, seen_ns: u64, tracer: &mut Tracer) {
        let time = self.clock.now();
        let Some((thread, process, outbox)) = self.tree.get(task) else { return };
        let has_had_cpu = thread.seen.runs > thread.stops.runs;
        if stat.is_kernel_worker || !has_had_cpu && !thread.stops.is_refused {
            return;
        }
        process.own_tracer = process.own_tracer.filter(|&pid| proc::is_running(pid));
        // A debugger's child asks to be traced between its fork and its exec, and is given the time for that.
        if process.own_tracer.is_some() || stat.is_fresh_fork && thread.seen.cpu_ns < self.period / 2 {
            return;
        }
        let displacement = self.own_thread.displacement(&thread.files, stat.cpu, &thread.turns);
        // In doubt it counts as found, or a crowded machine would pass for slow wakings.
        if thread.turns.are_brief() && (displacement.is_some() || self.own_thread.came_late_to(stat.cpu)) {
            thread.sightings.add_find(seen_ns);
            // Only one thread can have had that CPU.
            self.spacing_ns = 0;
        }
        if thread.stops.guards_siblings
            && thread.stops.rest_after_guard(tracer.take_guard_stops(task.pid), time)
        {
            return;
        }
        if displacement.is_some_and(|it| thread.turns.are_brief() && self.overtakings.add(it)) {
            outbox.overtaken();
        }
        let was_displaced = displacement.is_some_and(|it| it != Displacement::Undone);
        if !was_displaced && thread.needs_local_timer() && self.own_thread.may_run_on(stat.cpu) {
            return;
        }
        if !was_displaced && thread.waking.has_just_woken {
            return;
        }
        let may_wait = thread.unreported_ns() < MAX_SKIPPED_TICKS * self.period;
        if !was_displaced && may_wait && self.own_thread.woke_in_step_with(&thread.turns) {
            thread.stops.rested_ns = thread.stops.rested_ns.max(thread.unreported_ns());
            return;
        }
        // The thread itself is not held, so that the signals for it are dropped between its stops.
        if !self.hold_siblings(task, tracer) {
            return;
        }

        let Some(Thread { stops, seen, waking, .. }) = self.tree.threads.get_mut(&task) else { return };
        (stops.runs_at_request, stops.is_in_crowd) = (seen.runs, false);
        (stops.was_displaced, stops.requested_at) = (was_displaced, time);
        stops.was_displaced_late = displacement == Some(Displacement::Late);
        let result = tracer.interrupt(task, *waking);
        if result == Err(Errno::EBUSY) {
            self.spare_stalled_write(task);
        } else if result == Err(Errno::EPERM) && !proc::is_ending(task) {
            // A thread that is exiting refuses too, but only once.
            stops.is_refused = stops.rest_until > 0 && time < stops.rest_until + REFUSAL_NS;
            stops.rest_until = time + if stops.is_refused { REFUSAL_NS } else { 1 };
        } else {
            (stops.is_refused, stops.guards_siblings) = (false, tracer.guards_siblings_of(task));
        }
    }

    /// Goes without a stop. As a rule the write gets on soon, and the next sample speaks for this time too.
    fn spare_stalled_write(&mut self, task: Task) {
        let Some((thread, _, outbox)) = self.tree.get(task) else { return };
        let (stops, time) = (&mut thread.stops, now());
        if time > stops.spared.end + MAX_REST_NS {
            stops.spared.start = time;
        }
        (stops.spared.end, stops.guards_siblings) = (time, true);
        if time > stops.spared.start + MAX_REST_NS {
            outbox.spared_write();
        }
        thread.stops.rested_ns = thread.stops.rested_ns.max(thread.unreported_ns()).min(MAX_REST_NS);
    }

    /// Reads a stopped thread, unless the stop says nothing of where it spends its time.
    pub(super) fn take_sample(&mut self, stop: &Stop) -> Option<UnresolvedSample<'static>> {
        let (task, time) = (stop.task, self.clock.now());
        if self.tree.is_paused {
            return None;
        }
        let (thread, process, outbox) = self.tree.get(task)?;
        let figures = thread.files.schedstat()?;
        let at_look = std::mem::replace(&mut thread.seen, figures);
        let ran_ns = figures.cpu_ns.saturating_sub(at_look.cpu_ns);
        thread.turns.add_stop(ran_ns);
        thread.stops.runs = figures.runs;
        // A sampler that is not let onto the CPU at once gets it at such a call, wherever its timer found the thread.
        // So does one that has lost the CPU again before it could ask for the stop.
        let has_run_since = figures.runs > thread.stops.runs_at_request + 1;
        let is_late = thread.stops.was_displaced_late || thread.stops.was_displaced && has_run_since;
        let is_drawn = is_late && stop.has_asked_scheduler;
        if !stop.ends_transfer {
            let has_kept_cpu = !thread.stops.is_in_crowd && figures.runs == thread.stops.runs_at_request;
            thread.stops.is_fair = !is_drawn && (has_kept_cpu || thread.stops.was_displaced);
        }
        let is_fair = thread.stops.is_fair;
        if stop.was_waiting || thread.unreported_ns() == 0 {
            return None;
        }
        let found = if !stop.is_leaving_call {
            Found::Program
        } else if stop.ends_transfer
            || stop.has_asked_scheduler
            || time > thread.stops.requested_at + SHORT_CALL_NS
        {
            Found::OtherCall
        } else {
            Found::ShortCall
        };
        let sampled_ns = if thread.stops.recent_calls.admit(is_fair, found) {
            let since_tick_ns =
                if thread.stops.is_in_crowd { 0 } else { now() - self.ticks.last(thread.stride()) };
            let share_on_cpu = if is_fair && !stop.ends_transfer { 1.0 } else { thread.share_on_cpu(time) };
            thread.unreported_ns().saturating_sub((since_tick_ns as f64 * share_on_cpu) as u64)
        } else {
            // The next fair stop speaks for this one's time too, but for what no tick could see.
            thread.stops.rested_ns = thread.stops.rested_ns.max(thread.unreported_ns()).min(MAX_REST_NS);
            if stop.ends_transfer { ran_ns.min(thread.unreported_ns()) } else { 0 }
        };
        if sampled_ns == 0 {
            return None;
        }
        // Once the thread runs again, it may close a library or become another program.
        let stat = thread.files.stat()?;
        if thread.take_note(&stat, process, time, outbox) {
            return None;
        }
        process.check_code(task, &stat, thread.has_faulted(&stat), outbox);
        let user = match &stop.registers {
            None => UserStack::Walked { frames: Vec::new(), end: StackEnd::NoRegisters },
            Some(registers) => {
                let sp = registers.get(self.arch.sp()).unwrap_or(0);
                if !process.knows(registers.pc, sp) {
                    process.read_mappings(task, outbox);
                }
                if self.wants_callers {
                    UserStack::Snapshot(thread.reader.snapshot(task, registers.clone(), &process.mappings))
                } else {
                    UserStack::Walked { frames: vec![registers.pc], end: StackEnd::LeafOnly }
                }
            }
        };
        process.check_stack(task, self.arch, &user, outbox);
        // A stop that was long in coming was held up by the very call that the stack shows.
        let max_weight = thread.max_weight(self.period) + time.saturating_sub(thread.stops.requested_at);
        let hidden_ns = self.wakings.take_sample(sampled_ns, &mut thread.sightings, thread.turns.are_brief());
        if self.wakings.are_many() {
            outbox.hides_wakings();
        }
        let weight = (sampled_ns - hidden_ns).min(max_weight);
        self.carried_ns = thread.unreported_ns() - sampled_ns;
        self.read_ns = self.clock.now().saturating_sub(time);
        Some(UnresolvedSample { task, time, cpu: thread.cpu, weight, user, ..UnresolvedSample::default() })
    }

    /// Accounts for the stop that a thread has just left.
    pub(super) fn store_sample(&mut self, task: Task) {
        let (time, taken, is_paused) = (self.clock.now(), self.taken.take(), self.tree.is_paused);
        let Some((thread, process, outbox)) = self.tree.get(task) else { return };
        if !is_paused && let Some(wall_time) = &mut thread.wall_time {
            let stopped = Seen::Stopped(time.saturating_sub(thread.stops.requested_at));
            wall_time.account(stopped, thread.seen, time, outbox);
        }
        let Some(sample) = taken else { return };
        let stopped_at = sample.time;
        outbox.record(Record::Sample(sample));
        thread.report_except(self.carried_ns, stopped_at, process, outbox);

        // By the usual cost and not by this stop's, or whatever follows a deep stack would weigh more.
        let stops = &mut thread.stops;
        let read_ns = self.read_ns.min(self.period + 4 * stops.usual_read_ns);
        stops.usual_read_ns = (15 * stops.usual_read_ns + read_ns) / 16;
        let rest_ns = (STOP_BUDGET_DIVISOR * stops.usual_read_ns).min(MAX_REST_NS);
        stops.skipped_ticks = (rest_ns + self.period / 2).saturating_sub(self.period) / self.period;
        stops.rested_ns = stops.rest_until.saturating_sub(time).max(self.carried_ns);
    }

    pub(super) fn rest_after_write(&mut self, task: Task, took_ns: u64) {
        let Some(thread) = self.tree.threads.get_mut(&task) else { return };
        let rest_ns = (WRITE_BUDGET_DIVISOR * took_ns).min(MAX_REST_NS);
        thread.stops.rest_until = self.clock.now() + rest_ns;
        thread.stops.rested_ns += rest_ns;
    }
}
