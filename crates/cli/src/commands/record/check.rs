//! The combinations of `calor record`'s flags that have no meaning.

use super::args::{Args, SamplingArgs, ScheduleArgs, StackArgs};
use super::values::{CallStackMode, Engine};
use crate::files::DEFAULT_PROFILE;
use crate::flags::flag;
use anyhow::{Result, ensure};
use std::path::Path;

impl Args {
    pub(super) fn output(&self) -> &Path {
        self.file.output.as_deref().unwrap_or(Path::new(DEFAULT_PROFILE))
    }

    /// Whether stack bytes go to a file.
    pub(super) fn is_raw(&self) -> bool {
        self.stacks.delay_unwind || self.stacks.disable_unwind
    }

    /// Whether events are sampled. Beside `--heap` they are only if a flag says which, or how often.
    pub(super) fn samples_cpu(&self) -> bool {
        let SamplingArgs { event, group, period, offcpu, branches, .. } = &self.sampling;
        let has_events = !event.is_empty() || group.iter().any(|list| !list.is_empty());
        let has_rate = self.rate.frequency.is_some() || period.is_some();
        !self.heap.heap || has_events || has_rate || *offcpu || branches.is_some()
    }

    /// For a recording by Calor's engines, here or on another machine.
    pub(super) fn check(&self) -> Result<()> {
        let is_wide = self.target.is_system_wide() || self.scope.cgroup.is_some();
        self.check_heap(is_wide)?;
        self.target.check("record", self.scope.cgroup.is_some())?;
        flag("--exclude-hiperf", self.scope.exclude_hiperf).needs("-a or -G", is_wide)?;
        flag("--period", self.sampling.period.is_some()).excludes("-f", self.rate.frequency.is_some())?;
        flag("--name", self.service.name.is_some()).needs("--control", self.service.control.is_some())?;
        self.check_push()?;
        self.check_stacks(is_wide)?;
        self.check_schedule(is_wide)?;
        ensure!(self.output() != "-", "standard output belongs to the command; give -o a file name");
        Ok(())
    }

    pub(super) fn check_push(&self) -> Result<()> {
        flag("--label", !self.push.label.is_empty()).needs("--push", self.push.push.is_some())?;
        flag("--retention", self.push.retention.is_some()).needs("--push", self.push.push.is_some())?;
        Ok(())
    }

    fn check_heap(&self, is_wide: bool) -> Result<()> {
        let is_attach = self.target.is_attach();
        flag("--heap", self.heap.heap)
            .excludes("-a or -G; give it a command, or -p", is_wide)?
            .needs(
                "a command or -p, as in `calor record --heap -- ./program`",
                !self.target.command().is_empty() || is_attach,
            )?
            .excludes(
                "--delay-unwind or --disable-unwind, which keep only the CPU's samples",
                self.is_raw(),
            )?;
        flag("--heap -p", self.heap.heap && is_attach).excludes(
            "--engine ptrace, which sees no page faults",
            matches!(self.sampling.engine, Engine::Ptrace),
        )?;
        flag("--heap-interval", self.heap.heap_interval.is_some())
            .needs("--heap", self.heap.heap)?
            .excludes("-p, -t or --app, which hook no allocator", is_attach)?;
        flag("--show-allocators", self.heap.show_allocators).needs("--heap", self.heap.heap)?;
        let only_for_cpu = [
            ("-s", !matches!(self.stacks.call_stack, CallStackMode::Unwound(None))),
            ("-m", self.sampling.mmap_pages.is_some()),
            ("-c", self.target.has_cpus()),
            ("--kernel-callchain", self.hiperf.kernel_callchain),
            ("--disable-callstack-expand", self.stacks.disable_callstack_expand),
        ];
        for (name, is_given) in only_for_cpu {
            flag(name, is_given)
                .needs("-e or -f beside --heap, since it is about CPU samples", self.samples_cpu())?;
        }
        Ok(())
    }

    fn check_stacks(&self, is_wide: bool) -> Result<()> {
        let StackArgs { call_stack, callchain_useronly, delay_unwind, disable_unwind, no_node_agent, .. } =
            self.stacks;
        let has_callers = call_stack != CallStackMode::None;
        let unwinds = matches!(call_stack, CallStackMode::Unwound(_));
        flag("--kernel-callchain", self.hiperf.kernel_callchain)
            .needs("-s fp or -s dwarf", has_callers)?
            .excludes("--callchain-useronly", callchain_useronly)?;
        flag("--callchain-useronly", callchain_useronly).needs("-s fp or -s dwarf", has_callers)?;
        flag("-g", self.sampling.group.contains(&String::new()))
            .needs("a list of events, or -s fp or -s dwarf", has_callers)?;
        flag("--delay-unwind", delay_unwind)
            .needs("-s dwarf", unwinds)?
            .excludes("--disable-unwind", disable_unwind)?;
        flag("--disable-unwind", disable_unwind).needs("-s dwarf", unwinds)?;
        flag("--disable-callstack-expand", self.stacks.disable_callstack_expand)
            .needs("-s dwarf", unwinds)?;

        let everywhere = flag("--node-agent-everywhere", self.stacks.node_agent_everywhere)
            .excludes("-p, -t, --app, -a or -G, which start no Node", self.target.is_attach() || is_wide)?;
        let inspector = flag("--node-inspector", self.stacks.node_inspector)
            .needs("-p, -t or --app", self.target.is_attach())?;
        for rule in [everywhere, inspector] {
            rule.excludes("--no-node-agent", no_node_agent)?.excludes(
                "--delay-unwind or --disable-unwind, which keep no JavaScript names",
                self.is_raw(),
            )?;
        }
        Ok(())
    }

    fn check_schedule(&self, is_wide: bool) -> Result<()> {
        let ScheduleArgs { every, folder_limit, backtrack, backtrack_sec, wait_all, data_limit } =
            self.schedule;
        let has_trigger = self.trigger.toggle_signal.is_some();
        flag("--wait-all", wait_all).excludes(
            "-a, -G or --no-inherit, which follow no descendants",
            is_wide || self.target.no_inherit,
        )?;
        flag("--folder-limit", folder_limit.is_some()).needs("--every", every.is_some())?;
        flag("--backtrack-sec", backtrack_sec.is_some()).needs("--backtrack", backtrack)?;
        flag("--force", self.file.force && self.show.html.is_none())
            .excludes("--every, which replaces no file", every.is_some())?;
        let window = flag("--backtrack", backtrack)
            .needs("--control prepare or --toggle-signal", self.service.control.is_some() || has_trigger)?
            .excludes("--every, which keeps everything", every.is_some())?
            .excludes("--data-limit, since no file grows", data_limit.is_some())?;
        let folder = flag("--every", every.is_some());
        let clock_can_jump = self.sampling.clockid.can_jump();
        for rule in [window, folder] {
            rule.needs("a --clockid of monotonic, monotonic_raw or boottime", !clock_can_jump)?;
        }
        for rule in [window, folder, flag("--toggle-signal", has_trigger)] {
            rule.excludes("--delay-unwind or --disable-unwind, which write one file", self.is_raw())?;
        }
        Ok(())
    }
}
