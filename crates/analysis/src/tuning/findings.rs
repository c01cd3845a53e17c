//! Costs that the samples show, each with its evidence and what to try.

use super::costs::KnownCost;
use crate::names::{FunctionNames, short_name};
use crate::own::{Charge, OwnCode, OwnDetails};
use crate::units::{grouped, percent, share};
use calor_profile::{EventId, FunctionId, Id, Profile, StackId, Unsampled};
use rustc_hash::FxHashMap;

/// A cost with less than this share is not worth a change.
const MIN_SHARE: f64 = 0.15;
/// One own function with this share is a finding by itself.
const MIN_FUNCTION_SHARE: f64 = 0.4;
/// A thread with this share of its process does all the work.
const MIN_THREAD_SHARE: f64 = 0.9;
/// In a call that does real work, less than this share of the time goes to getting in and out of the kernel.
const MIN_ENTRY_SHARE: f64 = 0.1;
/// Fewer samples than this show nothing.
const MIN_SAMPLES: u64 = 20;
/// No page fault takes less.
const MIN_FAULT_NS: u64 = 250;

const FAULTS_TITLE: &str = "Time in page faults";
const FAULTS_ADVICE: &str =
    "Reuse memory instead of mapping it afresh, touch less of it, or ask for huge pages.";

/// A cost that the samples show.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// A few words that name the finding.
    pub title: &'static str,
    /// Its share of the event.
    pub share: f64,
    /// What shows it.
    pub evidence: String,
    /// What to try.
    pub advice: &'static str,
}

/// Some weight, by the own function that it is charged to.
#[derive(Default)]
struct ChargedWeight {
    weight: u64,
    functions: FxHashMap<FunctionId, OwnDetails>,
}

impl ChargedWeight {
    fn add(&mut self, profile: &Profile, charge: Charge, weight: u64) {
        self.weight += weight;
        if let Some(at) = &charge.own {
            self.functions.entry(at.function).or_default().add(profile, at, charge.callee, weight);
        }
    }

    fn heaviest(&self) -> Option<(FunctionId, &OwnDetails)> {
        let functions = self.functions.iter().map(|(&function, details)| (function, details));
        functions.max_by_key(|&(function, details)| (details.weight(), function))
    }
}

/// One event's weight, sorted in the ways that the findings need.
struct Evidence<'a> {
    profile: &'a Profile,
    names: FunctionNames<'a>,
    samples: u64,
    whole: u64,
    /// System time that this user may not sample.
    unsampled_kernel: u64,
    all: ChargedWeight,
    by_cost: FxHashMap<KnownCost, ChargedWeight>,
    in_syscalls: ChargedWeight,
    /// By process id and thread id.
    by_thread: FxHashMap<(u32, u32), ChargedWeight>,
}

/// The findings, by falling share. `faults` is how many page faults the target took, if that is known.
pub fn findings(profile: &Profile, event: EventId, faults: Option<u64>) -> Vec<Finding> {
    let evidence = Evidence::gather(profile, event);
    if evidence.samples < MIN_SAMPLES {
        return Vec::new();
    }
    let mut found = evidence.known_costs();
    found.push(evidence.kernel_time(faults));
    found.retain(|finding| finding.share >= MIN_SHARE);
    // A known cost says more about the function that it comes from.
    if found.iter().all(|finding| finding.share < MIN_FUNCTION_SHARE) {
        found.extend(evidence.heavy_function());
    }
    found.sort_by(|a, b| b.share.total_cmp(&a.share));
    found.extend(evidence.uneven_threads());
    found
}

impl<'a> Evidence<'a> {
    fn gather(profile: &'a Profile, event: EventId) -> Self {
        let mut evidence = Self {
            profile,
            names: FunctionNames::of(profile),
            samples: 0,
            whole: 0,
            unsampled_kernel: 0,
            all: ChargedWeight::default(),
            by_cost: FxHashMap::default(),
            in_syscalls: ChargedWeight::default(),
            by_thread: FxHashMap::default(),
        };
        let mut weights = FxHashMap::<_, u64>::default();
        // Process 0 is the idle task.
        for sample in
            profile.samples.iter().filter(|it| it.event == event && profile.threads[it.thread].pid != 0)
        {
            evidence.samples += u64::from(sample.count);
            evidence.whole += sample.weight;
            match profile.unsampled(sample) {
                None => *weights.entry((sample.thread, sample.stack)).or_default() += sample.weight,
                Some(Unsampled::System) => evidence.unsampled_kernel += sample.weight,
                Some(_) => {}
            }
        }
        let charges = OwnCode::of(profile).charges(profile);
        let costs = StackCosts::of(profile);
        for ((thread, stack), weight) in weights {
            let (thread, charge) = (&profile.threads[thread], charges[stack.index()]);
            evidence.all.add(profile, charge, weight);
            evidence.by_thread.entry((thread.pid, thread.tid)).or_default().add(profile, charge, weight);
            // A fault inside the allocator is a fault, and a lock inside it is the allocator's.
            let enclosing = [KnownCost::PageFaults, KnownCost::Allocator, KnownCost::Locks];
            let enclosing = enclosing.into_iter().find(|&cost| costs.is_on(stack, cost));
            if let Some(cost) = enclosing.or_else(|| costs.functions[profile.leaf(stack)?.index()]) {
                evidence.by_cost.entry(cost).or_default().add(profile, charge, weight);
            }
            if enclosing.is_none() && costs.is_on(stack, KnownCost::SyscallEntry) {
                evidence.in_syscalls.add(profile, charge, weight);
            }
        }
        evidence
    }

    fn finding(&self, title: &'static str, weight: u64, evidence: &str, advice: &'static str) -> Finding {
        let share = share(weight, self.whole);
        Finding { title, share, evidence: format!("{} {evidence}", percent(share)), advice }
    }

    /// As in `insert (distinct.c:29)`.
    fn describe(&self, function: FunctionId, details: &OwnDetails) -> String {
        let name = short_name(self.names.get(function));
        details.line().map_or(name.to_string(), |line| format!("{name} ({line})"))
    }

    /// The end of a sentence, which names the own function that most of a weight comes from.
    fn origin(&self, charged: &ChargedWeight) -> String {
        let Some((function, details)) = charged.heaviest() else { return String::new() };
        let part = percent(share(details.weight(), charged.weight));
        format!(", {part} of that from {}", self.describe(function, details))
    }

    fn known_costs(&self) -> Vec<Finding> {
        let mut found = Vec::new();
        for (cost, title, place, advice) in [
            (
                KnownCost::Allocator,
                "Time in the allocator",
                "in allocating and freeing",
                "Reuse objects, reserve room ahead, or allocate from an arena.",
            ),
            (
                KnownCost::Copying,
                "Time in copying",
                "in memcpy and the like",
                "Pass references, move instead of copying, or work in place.",
            ),
            (KnownCost::PageFaults, FAULTS_TITLE, "in the kernel's fault handler", FAULTS_ADVICE),
            (
                KnownCost::Locks,
                "Time on locks",
                "in taking and releasing locks",
                "Take locks less often, or split what they guard. `record --offcpu` shows the waiting too.",
            ),
        ] {
            if let Some(charged) = self.by_cost.get(&cost) {
                found.push(self.finding(
                    title,
                    charged.weight,
                    &format!("is {place}{}", self.origin(charged)),
                    advice,
                ));
            }
        }
        found
    }

    /// The best explanation of the time in the kernel.
    fn kernel_time(&self, faults: Option<u64>) -> Finding {
        let in_calls = self.in_syscalls.weight + self.unsampled_kernel;
        let entry = share(self.by_cost.get(&KnownCost::SyscallEntry).map_or(0, |it| it.weight), in_calls);
        if entry >= MIN_ENTRY_SHARE && !self.profile.run.engine.stops_threads() {
            let evidence = format!(
                "is in system calls, and {} of that in entering and leaving the kernel{}",
                percent(entry),
                self.origin(&self.in_syscalls)
            );
            let advice = "Do more in each call: buffer reads and writes, or use readv, sendmmsg or io_uring.";
            return self.finding("Many small system calls", in_calls, &evidence, advice);
        }
        if let (Some(faults), Some(time)) = (faults, self.profile.account.cpu_time_ns)
            && share(faults * MIN_FAULT_NS, time) > 0.05 * share(self.unsampled_kernel, self.whole)
        {
            let evidence =
                format!("is in the kernel, which only root can sample, with {} page faults", grouped(faults));
            return self.finding(FAULTS_TITLE, self.unsampled_kernel, &evidence, FAULTS_ADVICE);
        }
        self.finding(
            "Time in the kernel",
            self.unsampled_kernel,
            "is system time, which this recording could not sample",
            "Record as root, and with -r all, to see what it is.",
        )
    }

    fn heavy_function(&self) -> Option<Finding> {
        let (function, details) = self.all.heaviest()?;
        if share(details.weight(), self.whole) < MIN_FUNCTION_SHARE {
            return None;
        }
        let mut evidence = format!("is in {}", self.describe(function, details));
        let mut advice = "Call it less often, or give it a better algorithm or data structure. `calor annotate` shows its lines.";
        if let Some((callee, weight)) = details.callee() {
            evidence +=
                &format!(", {} of that in {}", percent(share(weight, details.weight())), short_name(callee));
            advice = "Make that call less often: keep its result, move it out of the loop, or use a data structure that needs fewer.";
        }
        Some(self.finding("One function does most of the work", details.weight(), &evidence, advice))
    }

    /// That other threads run the same function shows that its work can be divided. Without that, more threads
    /// would be a guess.
    fn uneven_threads(&self) -> Option<Finding> {
        let (&(pid, tid), busiest) = self.by_thread.iter().max_by_key(|&(ids, it)| (it.weight, ids))?;
        let part = share(busiest.weight, self.all.weight);
        let (function, details) = busiest.heaviest()?;
        let is_colleague = |&(&ids, it): &(&(u32, u32), &ChargedWeight)| {
            ids.0 == pid && ids.1 != tid && it.heaviest().is_some_and(|(theirs, _)| theirs == function)
        };
        let others = self.by_thread.iter().filter(is_colleague).count();
        if part < MIN_THREAD_SHARE || others == 0 {
            return None;
        }
        let threads =
            if others == 1 { "1 other thread runs".into() } else { format!("{others} other threads run") };
        let name = self.describe(function, details);
        Some(Finding {
            title: "One thread does all the work",
            share: part,
            evidence: format!(
                "{} of the samples are of thread {tid}, though {threads} {name} too",
                percent(part)
            ),
            advice: "Share the work more evenly, or see what the others wait for with `record --offcpu`.",
        })
    }
}

/// The known cost of each function, and those that each stack runs through.
struct StackCosts {
    functions: Vec<Option<KnownCost>>,
    /// A bit for each cost.
    stacks: Vec<u8>,
}

impl StackCosts {
    fn of(profile: &Profile) -> Self {
        let functions: Vec<_> =
            profile.functions.values().map(|function| KnownCost::of(profile, function)).collect();
        let mut stacks: Vec<u8> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let mut bits = node.caller.map_or(0, |caller| stacks[caller.index()]);
            for at in profile.frames[node.frame].locations.iter() {
                bits |= functions[at.function.index()].map_or(0, |cost| 1 << cost as u8);
            }
            stacks.push(bits);
        }
        Self { functions, stacks }
    }

    fn is_on(&self, stack: StackId, cost: KnownCost) -> bool {
        self.stacks[stack.index()] & 1 << cost as u8 != 0
    }
}
