//! What to look at first: the heaviest call path, and the well-known costs that the samples show.

use crate::{TreeBuilder, Weight, grouped, percent, share, short_name};
use calor_profile::{EventId, FunctionId, Id, ModuleKind, Profile, StackId, Unsampled};
use rustc_hash::FxHashMap;

/// A cost with less than this share is not worth a change.
const NOTABLE: f64 = 0.15;
/// Fewer samples than this show nothing.
const ENOUGH_SAMPLES: u64 = 20;
/// No page fault takes less.
const FAULT_NS: u64 = 250;

/// A cost that the samples show.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// What it is.
    pub title: &'static str,
    /// Its share of the event.
    pub share: f64,
    /// What shows it.
    pub evidence: String,
    /// What to try.
    pub advice: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Allocator,
    Copying,
    Faults,
    Locks,
    /// The way into the kernel and out of it.
    Doorway,
}

const ALLOCATOR: &str = "malloc calloc realloc free cfree memalign aligned_alloc posix_memalign _int_malloc _int_free \
    rust_alloc rust_dealloc rust_realloc runtime.mallocgc je_malloc je_free tc_malloc tc_free mi_malloc mi_free";
const FAULTS: &str =
    "exc_page_fault asm_exc_page_fault do_page_fault handle_mm_fault do_user_addr_fault el0_da do_mem_abort";
const LOCKS: [&str; 8] = [
    "pthread_mutex_",
    "pthread_spin_",
    "pthread_rwlock_",
    "lll_lock_",
    "lll_mutex_",
    "lock_contended",
    "runtime.lock",
    "runtime.unlock",
];
const COPYING: [&str; 6] = ["memcpy", "memmove", "mempcpy", "copy_to_user", "copy_from_user", "rep_movs"];
const KERNEL_DOORWAY: [&str; 6] =
    ["entry_SYSCALL", "do_syscall_64", "syscall_exit", "syscall_enter", "el0_svc", "el0t_64_sync"];
const WRAPPERS: &str = "read write readv writev pread64 pwrite64 recv send recvfrom sendto recvmsg sendmsg syscall lseek lseek64 \
    open64 openat64 close fstatat64 ioctl fcntl poll epoll_wait getpid getppid sched_yield syscall_cancel_arch";

fn kind_of(profile: &Profile, function: FunctionId) -> Option<Kind> {
    let (function, module) =
        (&profile.functions[function], &profile.modules[profile.functions[function].module]);
    let (name, in_kernel) = (&*function.name, module.kind == ModuleKind::Kernel);
    // glibc has several names for each of its functions.
    let plain = name.trim_start_matches("__GI_").trim_start_matches('_').trim_start_matches("libc_");
    let is_among = |list: &str| list.split_whitespace().any(|known| known == plain || known == name);
    let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    [
        (Kind::Faults, in_kernel && is_among(FAULTS)),
        (
            Kind::Doorway,
            if in_kernel {
                has_any(&KERNEL_DOORWAY)
            } else {
                module.name().starts_with("libc") && is_among(WRAPPERS)
            },
        ),
        (
            Kind::Allocator,
            !in_kernel
                && (is_among(ALLOCATOR)
                    || name.starts_with("operator new")
                    || name.starts_with("operator delete")),
        ),
        (Kind::Locks, !in_kernel && has_any(&LOCKS)),
        (Kind::Copying, has_any(&COPYING)),
    ]
    .into_iter()
    .find_map(|(kind, holds)| holds.then_some(kind))
}

/// The weight of one kind of cost, and of the program's functions that it comes through.
#[derive(Default)]
struct Tally {
    weight: u64,
    callers: FxHashMap<FunctionId, u64>,
}

impl Tally {
    fn add(&mut self, weight: u64, caller: Option<FunctionId>) {
        self.weight += weight;
        caller.into_iter().for_each(|caller| *self.callers.entry(caller).or_default() += weight);
    }

    fn whence(&self, profile: &Profile) -> String {
        let heaviest = self.callers.iter().max_by_key(|&(function, weight)| (weight, function));
        let text = |(&function, &weight): (&FunctionId, &u64)| {
            format!(
                ", {} of that from {}",
                percent(share(weight, self.weight)),
                short_name(&profile.functions[function].name)
            )
        };
        heaviest.map(text).unwrap_or_default()
    }
}

/// The findings, by falling share. `faults` is how many page faults the target took, if that is known.
pub fn findings(profile: &Profile, event: EventId, faults: Option<u64>) -> Vec<Finding> {
    let (mut stacks, mut threads) = (FxHashMap::<StackId, u64>::default(), FxHashMap::<_, u64>::default());
    let (mut whole, mut unseen_kernel, mut samples) = (0, 0, 0);
    for sample in profile
        .samples
        .iter()
        .filter(|sample| sample.event == event && profile.threads[sample.thread].pid != 0)
    {
        (whole, samples) = (whole + sample.weight, samples + u64::from(sample.count));
        if sample.count > 0 {
            *stacks.entry(sample.stack).or_default() += sample.weight;
            *threads.entry(profile.threads[sample.thread].tid).or_default() += sample.weight;
        } else if profile.unsampled(sample) == Some(Unsampled::System) {
            unseen_kernel += sample.weight;
        }
    }
    let kinds: Vec<_> = profile.functions.iter().map(|(function, _)| kind_of(profile, function)).collect();
    let (mut tallies, mut calls) = (FxHashMap::<Kind, Tally>::default(), Tally::default());
    for (&stack, &weight) in &stacks {
        let functions: Vec<_> = profile
            .walk(stack)
            .flat_map(|frame| profile.frames[frame].locations.iter().rev())
            .map(|at| at.function)
            .collect();
        let is_programs = |function: &&FunctionId| {
            kinds[function.index()].is_none()
                && profile.modules[profile.functions[**function].module].kind == ModuleKind::Program
        };
        let (caller, has) = (functions.iter().find(is_programs).copied(), |kind| {
            functions.iter().any(|function| kinds[function.index()] == Some(kind))
        });
        let leaf = functions.first().and_then(|leaf| kinds[leaf.index()]);
        // A fault inside the allocator is a fault, and a lock inside it is the allocator's.
        let kind = [Kind::Faults, Kind::Allocator, Kind::Locks].into_iter().find(|&kind| has(kind)).or(leaf);
        kind.into_iter().for_each(|kind| tallies.entry(kind).or_default().add(weight, caller));
        if has(Kind::Doorway) && !matches!(kind, Some(Kind::Faults | Kind::Allocator | Kind::Locks)) {
            calls.add(weight, caller);
        }
    }

    let mut found = Vec::new();
    let mut add = |title, weight: u64, evidence: String, advice| {
        let share = share(weight, whole);
        found.extend((share >= NOTABLE).then(|| Finding {
            title,
            share,
            evidence: format!("{} {evidence}", percent(share)),
            advice,
        }));
    };
    const FAULTS_TITLE: &str = "Time in page faults";
    const FAULTS_ADVICE: &str =
        "Reuse memory instead of mapping it afresh, touch less of it, or ask for huge pages.";
    for (kind, title, place, advice) in [
        (
            Kind::Allocator,
            "Time in the allocator",
            "in allocating and freeing",
            "Reuse objects, reserve room ahead, or allocate from an arena.",
        ),
        (
            Kind::Copying,
            "Time in copying",
            "in memcpy and its kin",
            "Pass references, move instead of copying, or work in place.",
        ),
        (Kind::Faults, FAULTS_TITLE, "in the kernel's fault handler", FAULTS_ADVICE),
        (
            Kind::Locks,
            "Time on locks",
            "in taking and releasing locks",
            "Take locks less often, or split what they guard. `record --offcpu` shows the waiting too.",
        ),
    ] {
        tallies.get(&kind).into_iter().for_each(|tally| {
            add(title, tally.weight, format!("is {place}{}", tally.whence(profile)), advice)
        });
    }
    // In a call that does real work, next to none of the time goes to getting in and out.
    let (doorway, in_calls) =
        (tallies.get(&Kind::Doorway).map_or(0, |tally| tally.weight), calls.weight + unseen_kernel);
    let fault_share =
        faults.zip(profile.account.cpu_time_ns).map(|(faults, time)| share(faults * FAULT_NS, time));
    if share(doorway, in_calls) >= 0.1 && !profile.run.engine.stops_threads() {
        let evidence = format!(
            "is in system calls, and {} of that in entering and leaving the kernel{}",
            percent(share(doorway, in_calls)),
            calls.whence(profile)
        );
        add(
            "Many small system calls",
            in_calls,
            evidence,
            "Do more in each call: buffer reads and writes, or use readv, sendmmsg or io_uring.",
        );
    } else if let Some(faults) = faults.filter(|_| fault_share > Some(0.05 * share(unseen_kernel, whole))) {
        add(
            FAULTS_TITLE,
            unseen_kernel,
            format!("is in the kernel, which only root can sample, with {} page faults", grouped(faults)),
            FAULTS_ADVICE,
        );
    } else {
        add(
            "Time in the kernel",
            unseen_kernel,
            "is system time, which this recording could not sample".into(),
            "Record as root, and with -r all, to see what it is.",
        );
    }
    let sampled = threads.values().sum();
    if let Some((tid, &weight)) =
        threads.iter().max_by_key(|&(_, weight)| weight).filter(|&(_, &weight)| share(weight, sampled) >= 0.9)
    {
        let advice = "If the work can be divided, give it to more threads. If others exist, see what they wait for with `record --offcpu`.";
        found.push(Finding {
            title: "One thread does all the work",
            share: 0.0,
            evidence: format!("{} of the samples are of thread {tid}", percent(share(weight, sampled))),
            advice,
        });
    }
    found.sort_by(|a, b| b.share.total_cmp(&a.share));
    if samples < ENOUGH_SAMPLES { Vec::new() } else { found }
}

/// From a root to the function with the most self weight under one path of callers: each function with its
/// share of the samples' weight. A function that calls itself stands once.
pub fn heaviest_path(profile: &Profile, event: EventId) -> Vec<(FunctionId, f64)> {
    let is_work = |sample: &&calor_profile::Sample| {
        sample.event == event && sample.count > 0 && profile.threads[sample.thread].pid != 0
    };
    let tree = TreeBuilder::new(profile).build(profile.samples.iter().filter(is_work), Weight::Period);
    let leaf = tree.nodes.iter().rev().max_by_key(|node| node.own);
    let outwards = std::iter::successors(leaf, |node| Some(&tree.nodes[node.parent? as usize]));
    let mut path: Vec<_> = outwards.map(|node| (node.function, share(node.total, tree.total))).collect();
    path.reverse();
    path.dedup_by_key(|&mut (function, _)| function);
    path
}
