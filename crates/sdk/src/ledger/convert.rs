//! Makes a named profile of ledgers.

use super::read::Level;
use super::{Ledger, Place};
use crate::profiler::Resource;
use crate::script::Scripts;
use crate::stack::Symbols;
use calor_binary::Named;
use calor_profile::{
    Event, EventId, Frame, FrameId, Function, Location, Module, ModuleId, ModuleKind, NO_CPU, Profile, Run,
    Sample, StackId, StackNode, Synthetic, Thread, Unit,
};
use nix::time::ClockId;
use rustc_hash::FxHashMap;
use std::time::SystemTime;

/// The frame between the stack that acquired an async context and the work that was done under it.
pub(crate) const ASYNC: &str = "[async]";

#[derive(Clone, Copy)]
enum Figure {
    Total,
    Blocks,
    Peak,
    Live,
}

fn figures(resource: Resource) -> &'static [(Figure, &'static str, Unit)] {
    use {Figure::*, Unit::*};
    match resource {
        Resource::Heap => &[
            (Total, "alloc-bytes", Bytes),
            (Blocks, "alloc-count", Count),
            (Peak, "peak-bytes", Bytes),
            (Live, "leaked-bytes", Bytes),
        ],
        Resource::Descriptors => {
            &[(Total, "opened-fds", Count), (Peak, "peak-fds", Count), (Live, "leaked-fds", Count)]
        }
        Resource::Threads => &[
            (Total, "started-threads", Count),
            (Peak, "peak-threads", Count),
            (Live, "leaked-threads", Count),
        ],
        Resource::Cpu => &[(Total, "cpu-clock", Nanoseconds)],
    }
}

pub(crate) struct Converter {
    pub profile: Profile,
    symbols: Symbols,
    events: Vec<(Figure, EventId)>,
    frames: FxHashMap<(ModuleId, u64), FrameId>,
    interval: u64,
}

impl Converter {
    /// For a recording that began at `start_ns` and has just ended.
    pub fn new(resource: Resource, symbols: Symbols, command: Vec<String>, start_ns: u64) -> Self {
        let duration_ns = crate::sys::now(ClockId::CLOCK_MONOTONIC).saturating_sub(start_ns);
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        let system = nix::sys::utsname::uname().map(|it| (text(it.nodename()), text(it.release())));
        let (host, kernel) = system.unwrap_or_default();
        let run = Run {
            command: calor_output::mask_credentials(&command),
            host,
            kernel,
            arch: std::env::consts::ARCH.into(),
            engine: calor_profile::Source::Library,
            started_at: now.saturating_sub(duration_ns / 1_000_000_000),
            start_ns,
            duration_ns,
            finished: true,
            ..Run::default()
        };
        let mut profile = Profile { run, ..Profile::default() };
        let event =
            |&(figure, name, unit): &(_, &str, _)| (figure, profile.events.intern(Event::new(name, unit)));
        let events = figures(resource).iter().map(event).collect();
        Self { profile, symbols, events, frames: FxHashMap::default(), interval: 0 }
    }

    /// What a process held when it ran another program is no leak: `was_replaced` says so.
    pub fn add(&mut self, ledger: &Ledger, was_replaced: bool) {
        let mut modules = Vec::new();
        for identity in &ledger.files {
            let file = self.symbols.file(identity);
            file.notes.iter().for_each(|note| self.profile.account.note(note));
            modules.push(self.profile.modules.intern(file.module.clone()));
        }
        let (mut stacks, mut scripts) = (Vec::<StackId>::new(), Scripts::of(ledger.pid));
        for node in &ledger.nodes {
            let frame = match node.place {
                Place::InFile(file, address) => self.frame_in_file(ledger, file, modules[file], address),
                Place::Anonymous(address) => self.anonymous_frame(&mut scripts, address),
                Place::Cut => self.profile.synthetic_frame(Synthetic::Cut),
                Place::Async => self.profile.synthetic_frame(Synthetic::Async),
            };
            let caller = node.caller.map(|caller| stacks[caller]);
            stacks.push(self.profile.stacks.intern(StackNode { caller, frame }));
        }
        let thread = |(tid, name): &(u32, String)| {
            let (pid, process) = (ledger.pid, ledger.process.clone());
            self.profile.threads.intern(Thread { pid, tid: *tid, name: name.clone(), process })
        };
        let threads: Vec<_> = ledger.threads.iter().map(thread).collect();

        // What rounding takes from one row goes to the next, or many small rows would bias the count.
        let mut fraction = 0.0;
        for row in &ledger.rows {
            let blocks = (row.blocks + fraction).round();
            fraction = if blocks.is_finite() { row.blocks + fraction - blocks } else { 0.0 };
            for &(figure, event) in &self.events {
                let level = match figure {
                    Figure::Total => row.total,
                    Figure::Blocks => Level { amount: blocks as u64, ..row.total },
                    Figure::Peak => row.peak,
                    Figure::Live if was_replaced => continue,
                    Figure::Live => row.live,
                };
                self.profile.samples.extend((level.amount > 0).then(|| Sample {
                    time: row.time - row.time % 1000,
                    weight: level.amount,
                    event,
                    thread: threads[row.thread],
                    stack: stacks[row.node],
                    cpu: NO_CPU,
                    count: level.samples.try_into().unwrap_or(u32::MAX),
                    joined: 0,
                    fields: None,
                    end: row.end,
                }));
            }
        }
        self.account_for(ledger, &modules);
    }

    fn account_for(&mut self, ledger: &Ledger, modules: &[ModuleId]) {
        let account = &mut self.profile.account;
        account.lost_samples = account.lost_samples.saturating_add(ledger.lost);
        if ledger.lost > 0 {
            account.note("Some samples found no room in memory or on the disk, so the totals are too low.");
        }
        if let Some(file) = ledger.allocator {
            account.note(format!(
                "malloc is that of {}. Calls from within that file are not seen, nor is an operator new or \
                 delete of its own, so blocks may be missing or seem to have leaked.",
                self.profile.modules[modules[file]].path
            ));
        }
        self.interval = self.interval.max(ledger.interval);
    }

    fn frame_in_file(&mut self, ledger: &Ledger, file: usize, module: ModuleId, address: u64) -> FrameId {
        if let Some(&known) = self.frames.get(&(module, address)) {
            return known;
        }
        let file = self.symbols.file(&ledger.files[file]);
        let offset = file.module.segments.iter().find_map(|segment| {
            let distance = address.checked_sub(segment.address).filter(|&it| it < segment.size)?;
            segment.offset.checked_add(distance)
        });
        let names = match &file.symbolizer {
            Some(symbolizer) => symbolizer.name(calor_binary::LinkAddress(address)),
            None => vec![unnamed(&format!("{}+{address:#x}", file.module.name()))],
        };
        let frame = self.frame(module, offset.unwrap_or(address), &names);
        self.frames.insert((module, address), frame);
        frame
    }

    fn anonymous_frame(&mut self, scripts: &mut Scripts, address: u64) -> FrameId {
        const NAME: &str = "[anonymous code]";
        let module = self.profile.modules.intern(Module::bare(ModuleKind::Anonymous, NAME));
        let name = scripts.at(address).map_or(unnamed(NAME), |script| Named {
            name: script.function.into(),
            named: true,
            file: (!script.url.is_empty()).then(|| script.url.into()),
            line: script.line,
        });
        self.frame(module, address, &[name])
    }

    fn frame(&mut self, module: ModuleId, offset: u64, names: &[Named]) -> FrameId {
        let Profile { functions, files, frames, .. } = &mut self.profile;
        let locations = names.iter().map(|it| Location {
            function: functions.intern(Function::new(module, it.name.clone(), it.named)),
            file: it.file.clone().map(|path| files.intern(path)),
            line: it.line,
        });
        frames.intern(Frame { module, offset, locations: locations.collect(), tag: None })
    }

    pub fn finish(mut self) -> Profile {
        if self.interval > 1 {
            // A total of N bytes has N / interval samples or more, and so a known standard error.
            self.profile.account.note(format!(
                "The heap was sampled, at worst once in {} bytes. A figure of {:.1} MB or more is within 10%, \
                 19 times out of 20.",
                self.interval,
                (self.interval as f64 * 400.0 / 1e5).ceil() / 10.0,
            ));
        }
        self.profile.samples.sort_by_key(|sample| sample.time);
        self.profile
    }
}

fn unnamed(name: &str) -> Named {
    Named { name: name.into(), named: false, file: None, line: 0 }
}
