//! Control groups.

use crate::{Error, perf_access, proc};
use procfs::process::MountInfo;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// A control group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    /// Its name, as the user gave it.
    pub name: String,
    folder: PathBuf,
}

impl Cgroup {
    /// Finds it by its folder, or by its path in the hierarchy that perf events go by.
    pub fn find(name: &str) -> Result<Self, Error> {
        let Some(root) = perf_hierarchy()? else {
            return Err(Error::NoCgroup { name: name.into(), hierarchy: "any mounted hierarchy".into() });
        };
        let relative = Path::new(name).strip_prefix(&root).unwrap_or(Path::new(name.trim_start_matches('/')));
        let folder = root.join(relative);
        if !folder.join("cgroup.procs").exists() {
            return Err(Error::NoCgroup { name: name.into(), hierarchy: root.display().to_string() });
        }
        Ok(Self { name: name.into(), folder })
    }

    /// Opens its folder, as `perf_event_open` takes it.
    pub fn open(&self) -> Result<File, Error> {
        let folder = File::open(&self.folder)?;
        if !perf_access::has_controller(folder.as_fd(), &proc::online_cpus()?) {
            return Err(Error::NoController(self.name.clone()));
        }
        Ok(folder)
    }

    /// The processes in it and below it, other than this one.
    pub fn members(&self) -> Vec<u32> {
        let (mut pids, mut folders) = (Vec::new(), vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            pids.extend(list.lines().filter_map(|pid| pid.parse::<u32>().ok()));
            let Ok(entries) = folder.read_dir() else { continue };
            folders.extend(entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()));
        }
        pids.retain(|&pid| pid != std::process::id());
        pids
    }
}

/// The mount point of version 1's `perf_event` controller, or else that of the unified hierarchy.
fn perf_hierarchy() -> io::Result<Option<PathBuf>> {
    // Some other mount's path may not be UTF-8, for which `procfs` would refuse the whole table.
    let table = fs::read("/proc/self/mountinfo")?;
    let mounts: Vec<_> =
        String::from_utf8_lossy(&table).lines().filter_map(|line| MountInfo::from_line(line).ok()).collect();
    let version_1 = mounts
        .iter()
        .find(|mount| mount.fs_type == "cgroup" && mount.super_options.contains_key("perf_event"));
    let unified = mounts.iter().find(|mount| mount.fs_type == "cgroup2");
    Ok(version_1.or(unified).map(|mount| mount.mount_point.clone()))
}
