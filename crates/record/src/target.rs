//! Whom to record or count.

use crate::engine::probe;
use crate::{Error, proc};
use calor_perf_event::Task;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Whom to record or count.
#[derive(Clone, Debug)]
pub struct Target {
    /// Whose work is seen.
    pub scope: Scope,
    /// A program to start, and its arguments. Its end is the end, whatever the scope.
    pub command: Vec<OsString>,
    /// Only on these CPUs. Empty for all.
    pub cpus: Vec<u32>,
    /// Whether to follow the processes that they start.
    pub inherit: bool,
}

/// Whose work is seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The command's.
    Command,
    /// That of processes and threads that are running already.
    Running(Running),
    /// Everyone's, or that of a control group and those below it.
    System(Option<Cgroup>),
}

/// Processes and threads to attach to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Running {
    /// Processes, with all their threads.
    pub pids: Vec<u32>,
    /// Single threads.
    pub tids: Vec<u32>,
    /// Whether the present descendants of the processes belong too.
    pub children: bool,
}

impl Target {
    /// A command and all that it starts.
    pub fn command(command: Vec<OsString>) -> Self {
        Self { scope: Scope::Command, command, cpus: Vec::new(), inherit: true }
    }

    /// The CPUs to look at.
    pub(crate) fn chosen_cpus(&self, online: &[u32]) -> Result<Vec<u32>, Error> {
        match self.cpus.iter().find(|cpu| !online.contains(cpu)) {
            Some(&cpu) => Err(Error::NoCpu { cpu, last: online.last().copied().unwrap_or(0) }),
            None => Ok(if self.cpus.is_empty() { online } else { &self.cpus }.to_vec()),
        }
    }
}

impl Running {
    /// The same, once all are known to exist, with a thread's id in `pids` standing for its process.
    pub(crate) fn checked(&self) -> Result<Self, Error> {
        let task =
            |&id: &u32| proc::task(id).filter(|task| proc::is_running(task.pid)).ok_or(Error::NoProcess(id));
        let pids: BTreeSet<_> = self.pids.iter().map(|id| Ok(task(id)?.pid)).collect::<Result<_, Error>>()?;
        let threads: BTreeSet<_> = self.tids.iter().map(task).collect::<Result<_, _>>()?;
        let tids =
            threads.into_iter().filter(|task| !pids.contains(&task.pid)).map(|task| task.tid).collect();
        Ok(Self { pids: pids.into_iter().collect(), tids, children: self.children })
    }

    /// Its threads as of now, parents first.
    pub(crate) fn threads(&self) -> Vec<Task> {
        let mut pids = self.pids.clone();
        if self.children {
            let mut children = HashMap::<_, Vec<_>>::new();
            for pid in proc::processes().filter(|&pid| pid != std::process::id() && !self.pids.contains(&pid))
            {
                children.entry(proc::Stat::of_process(pid).map(|stat| stat.parent)).or_default().push(pid);
            }
            let mut next = 0;
            while let Some(&parent) = pids.get(next) {
                pids.extend(children.remove(&Some(parent)).unwrap_or_default());
                next += 1;
            }
        }
        let single =
            self.tids.iter().filter_map(|&tid| proc::task(tid)).filter(|task| !pids.contains(&task.pid));
        pids.iter().flat_map(|&pid| proc::threads(pid)).chain(single).collect()
    }

    /// Says so if the processes have descendants that do not belong. A server's work is often all in those.
    pub(crate) fn left_out(&self) -> Option<String> {
        let family =
            (!self.children && !self.pids.is_empty()).then(|| Self { children: true, ..self.clone() })?;
        let is_child = |task: &Task| {
            task.tid == task.pid && !self.pids.contains(&task.pid) && !self.tids.contains(&task.tid)
        };
        let count = family.threads().into_iter().filter(is_child).count();
        (count > 0).then(|| format!("Child processes that were running already are left out ({count}). `calor record --children` includes them."))
    }

    /// Whether any of those that were named still runs.
    pub(crate) fn is_alive(&self) -> bool {
        let thread_runs =
            |&tid: &u32| proc::Stat::of_process(tid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'));
        self.pids.iter().any(|&pid| proc::is_running(pid)) || self.tids.iter().any(thread_runs)
    }
}

/// Looks for processes by name: that of the process, or the first word of its command line with or without
/// its folder.
#[derive(Debug)]
pub struct AppSearch {
    names: Vec<String>,
    old: Vec<u32>,
    patience: Duration,
}

impl AppSearch {
    /// With `restart`, only processes that start from now on will do.
    pub fn new(names: Vec<String>, restart: bool) -> Self {
        let mut search =
            Self { names, old: Vec::new(), patience: Duration::from_secs(if restart { 30 } else { 20 }) };
        if restart {
            search.old = search.look().into_iter().flatten().collect();
        }
        search
    }

    /// Looks every `interval` until each name has a process, and says so first if it has to wait.
    pub fn wait(&self, interval: Duration, on_waiting: impl FnOnce(Duration)) -> Result<Vec<u32>, Error> {
        let (start, mut on_waiting) = (Instant::now(), Some(on_waiting));
        loop {
            let found = self.look();
            let Some(missing) = found.iter().position(Vec::is_empty) else { return Ok(found.concat()) };
            if start.elapsed() >= self.patience {
                return Err(Error::NoApp { name: self.names[missing].clone(), waited: self.patience });
            }
            on_waiting.take().into_iter().for_each(|say| say(self.patience));
            std::thread::sleep(interval);
        }
    }

    /// Other users' processes of the same name are passed over, unless they may be looked at.
    fn look(&self) -> Vec<Vec<u32>> {
        let mut found = vec![Vec::new(); self.names.len()];
        for pid in proc::processes().filter(|pid| *pid != std::process::id() && !self.old.contains(pid)) {
            let Some((program, stat)) = proc::program(pid).zip(proc::Stat::of_process(pid)) else { continue };
            let spellings = [&*program, program.rsplit('/').next().unwrap_or_default(), &stat.name];
            for (name, pids) in self.names.iter().zip(&mut found) {
                if spellings.contains(&&**name) && fs::read_link(format!("/proc/{pid}/exe")).is_ok() {
                    pids.push(pid);
                }
            }
        }
        found
    }
}

/// A control group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    /// As the user gave it.
    pub name: String,
    folder: PathBuf,
}

impl Cgroup {
    /// Finds it by its folder, or by its path in the hierarchy that perf events go by.
    pub fn find(name: &str) -> Result<Self, Error> {
        let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mounts")?).into_owned();
        let mount = |wanted: fn(&str, &str) -> bool| {
            mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, point, kind, options, ..] if wanted(kind, options) => Some(Path::new(point)),
                _ => None,
            })
        };
        let root = mount(|kind, options| {
            kind == "cgroup" && options.split(',').any(|option| option == "perf_event")
        })
        .or_else(|| mount(|kind, _| kind == "cgroup2"))
        .ok_or_else(|| Error::NoCgroup { name: name.into(), place: "any mounted hierarchy".into() })?;
        let folder =
            root.join(Path::new(name).strip_prefix(root).unwrap_or(Path::new(name.trim_start_matches('/'))));
        match folder.join("cgroup.procs").exists() {
            true => Ok(Self { name: name.into(), folder }),
            false => Err(Error::NoCgroup { name: name.into(), place: root.display().to_string() }),
        }
    }

    pub(crate) fn open(&self) -> Result<File, Error> {
        let folder = File::open(&self.folder)?;
        let is_usable = probe::has_controller(folder.as_fd(), &proc::online_cpus()?);
        is_usable.then_some(folder).ok_or_else(|| Error::NoController(self.name.clone()))
    }

    /// The processes in it and below it, other than this one.
    pub(crate) fn members(&self) -> Running {
        let (mut pids, mut folders) = (Vec::new(), vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            pids.extend(
                list.lines()
                    .filter_map(|pid| pid.parse::<u32>().ok())
                    .filter(|&pid| pid != std::process::id()),
            );
            folders.extend(
                folder
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|it| it.path())
                    .filter(|it| it.is_dir()),
            );
        }
        Running { pids, ..Running::default() }
    }
}
