//! The count that the flags of `calor stat` stand for on this machine.
#![allow(unsafe_code)]

use super::Args;
use crate::target;
use anyhow::{Result, bail};
use calor_perf_event::{Catalog, Group};
use calor_stat::{CountConfig, Style, is_countable};
use calor_target::{Cgroup, Scope};
use nix::libc;
use std::time::Duration;

const USUAL: &str = "task-clock,context-switches,cpu-migrations,page-faults,cycles";
/// Shown only where they exist.
const STALLS: &str = "stalled-cycles-frontend,stalled-cycles-backend";
const USUAL_LAST: &str = "instructions,branches,branch-misses";
/// What each `--detailed` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];
const PERFS_G: &str = "For perf's --group, write `-g a,b` or `-e '{a,b}'`";

/// As in perf, it is the locale that decides.
fn locale_has_commas() -> bool {
    // SAFETY: the strings are NUL-terminated, and the locale is freed only after its last use.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        !locale.is_null() && {
            let has_commas = *libc::nl_langinfo_l(libc::THOUSEP, locale) as u8 == b',';
            libc::freelocale(locale);
            has_commas
        }
    }
}

impl Args {
    pub(super) fn style(&self) -> Style {
        match self.separator.as_deref() {
            Some(separator) => Style::Separated(if separator == "\\t" { "\t" } else { separator }.into()),
            None if self.json => Style::Json,
            None => Style::Table { grouped: !self.no_big_num && locale_has_commas() },
        }
    }

    fn events(&self) -> Result<Vec<Group>> {
        if self.group.contains(&String::new()) {
            bail!("-g takes a group of events, as in hiperf. {PERFS_G}");
        }
        let catalog = Catalog::host();
        let mut events = target::events(&catalog, &self.event, &self.group, PERFS_G)?;
        if events.is_empty() {
            let stalls = catalog.parse(STALLS)?.into_iter().filter(|group| group.iter().all(is_countable));
            events =
                catalog.parse(USUAL)?.into_iter().chain(stalls).chain(catalog.parse(USUAL_LAST)?).collect();
        }
        for list in DETAILS.iter().take(self.detailed.into()) {
            events.extend(catalog.parse(list)?);
        }
        if let Some(sampled) = events.iter().flatten().find(|selector| selector.rate.is_some()) {
            bail!("the terms period and freq in {} are for `calor record`", sampled.name);
        }
        Ok(events)
    }

    /// One name is for all events, and several are for one each.
    fn cgroups(&self, events: &[Group]) -> Result<Vec<Option<Cgroup>>> {
        let count = events.concat().len();
        let mut names = match &self.cgroup[..] {
            [] => return Ok(Vec::new()),
            [only] => vec![&**only; count],
            names if names.len() > count => bail!("-G names {} cgroups for {count} events", names.len()),
            names => names.iter().map(String::as_str).chain(std::iter::repeat("")).take(count).collect(),
        };
        let of_group = |group: &Group| {
            let mut names: Vec<_> = names.drain(..group.len()).collect();
            names.dedup();
            match names[..] {
                [""] => Ok(None),
                [name] => Ok(Some(Cgroup::find(name)?)),
                _ => bail!("the events of a group need the same cgroup in -G"),
            }
        };
        events.iter().map(of_group).collect()
    }

    /// Its target still lacks the processes of `--app`.
    pub(super) fn plan(&self) -> Result<CountConfig> {
        let events = self.events()?;
        self.check()?;
        let system = (!self.cgroup.is_empty()).then_some(Scope::System(None));
        Ok(CountConfig {
            target: self.target.target(system),
            cgroups: self.cgroups(&events)?,
            events,
            per_cpu: self.per_core,
            per_thread: self.per_thread,
            duration: self.duration,
            interval: self.interval.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.max(10).into())),
            control: None,
        })
    }
}
