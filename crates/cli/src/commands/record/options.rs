//! The options that the flags of `calor record` stand for on this machine.

use super::args::{Args, Callers, Engine};
use crate::flags::Flags;
use crate::target;
use anyhow::{Context, Result, bail};
use calor_binary::Locator;
use calor_perf_event::{Catalog, Rate};
use calor_profile::OFF_CPU;
use calor_record::{CallStacks, Clock, EngineChoice, Exclusions, NodeAgent, Options, Target};
use std::collections::HashSet;

/// Each takes a descriptor for every CPU, and has a table in every report.
const MAX_EVENTS: usize = 1024;

impl Args {
    /// Everything but the target, which may have to be waited for.
    pub(super) fn options(&self, flags: &Flags, catalog: &Catalog) -> Result<Options> {
        let groups: Vec<_> = self.group.iter().filter(|list| !list.is_empty()).cloned().collect();
        let perfs_g = "For perf's -g, which records call stacks as Calor does anyway, write `-g -- COMMAND`";
        let mut events = target::events(catalog, &self.event, &groups, perfs_g)?;
        self.check(flags)?;
        let mut names = HashSet::from([String::from(OFF_CPU)]);
        if let Some(twice) = events.iter_mut().flatten().find(|selector| !names.insert(selector.name.clone()))
        {
            bail!(
                "two events are named {}; tell them apart with a term, as in cycles/name=other/",
                twice.name
            );
        } else if names.len() > MAX_EVENTS {
            bail!("-e names {} events, and the limit is {MAX_EVENTS}", names.len() - 1);
        }
        Ok(Options {
            excluded: Exclusions {
                pids: Vec::from_iter(self.exclude_hiperf.then(std::process::id)),
                tids: self.exclude_tid.clone(),
                processes: self.exclude_process.clone(),
                threads: self.exclude_thread.clone(),
            },
            events,
            rate: self.frequency.map(Rate::Frequency).or(self.period.map(Rate::Period)),
            call_stacks: match self.call_stack {
                Callers::Unwound(bytes) => {
                    CallStacks::Unwound { bytes, expand: !self.disable_callstack_expand }
                }
                Callers::FramePointers => CallStacks::FramePointers,
                Callers::None => CallStacks::None,
            },
            kernel_frames: !self.callchain_useronly,
            branches: self.branches,
            off_cpu: self.offcpu,
            node_agent: match (self.no_node_agent, self.node_agent_everywhere) {
                (true, _) => NodeAgent::Never,
                (false, true) => NodeAgent::Everywhere,
                (false, false) => NodeAgent::BehindLaunchers,
            },
            node_inspector: self.node_inspector,
            toggle_signal: self.toggle_signal,
            clock: Clock::ALL
                .into_iter()
                .find(|clock| clock.name == self.clockid)
                .context("there is no such clock")?,
            ring_pages: self.mmap_pages.map(|pages| pages as usize),
            duration: self.duration,
            wait_all: self.wait_all,
            engine: match self.engine {
                Engine::Auto => EngineChoice::Auto,
                Engine::Perf => EngineChoice::Perf,
                Engine::Ptrace => EngineChoice::Ptrace,
            },
            locator: Locator::new(&self.symbol_dir)?,
            ..Options::new(Target::command(Vec::new()))
        })
    }
}
