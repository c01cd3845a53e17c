//! The control groups that limit this process's memory, in either version.

use crate::sys::{parse_proc, read_text};
use procfs::ProcessCGroups;
use procfs::process::MountInfos;
use std::path::Path;

/// Version 1 spells "no limit" as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

/// In bytes.
pub(super) struct Group {
    pub limit: u64,
    /// Without the file cache, which the kernel takes back when it has to.
    pub used: u64,
}

/// What one version of control groups calls its files, and the keys of `memory.stat` that count the file cache.
struct Names {
    limit: &'static str,
    used: &'static str,
    caches: [&'static str; 2],
}

const VERSION_1: Names = Names {
    limit: "memory.limit_in_bytes",
    used: "memory.usage_in_bytes",
    caches: ["total_active_file", "total_inactive_file"],
};
const VERSION_2: Names =
    Names { limit: "memory.max", used: "memory.current", caches: ["active_file", "inactive_file"] };

/// This process's group and those above it, as far as they have a limit.
pub(super) fn limited() -> Vec<Group> {
    let (Ok(ProcessCGroups(groups)), Ok(MountInfos(mounts))) =
        (parse_proc("/proc/self/cgroup"), parse_proc("/proc/self/mountinfo"))
    else {
        return Vec::new();
    };
    let mut found = Vec::new();
    for mount in mounts {
        let (names, own) = match mount.fs_type.as_str() {
            "cgroup2" => (&VERSION_2, groups.iter().find(|group| group.hierarchy == 0)),
            "cgroup" if mount.super_options.contains_key("memory") => (
                &VERSION_1,
                groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory")),
            ),
            _ => continue,
        };
        if let Some(own) = own.and_then(|group| Path::new(&group.pathname).strip_prefix(&mount.root).ok()) {
            found.extend(own.ancestors().filter_map(|group| read(&mount.mount_point.join(group), names)));
        }
    }
    found
}

fn read(folder: &Path, names: &Names) -> Option<Group> {
    let number = |name| read_text(folder.join(name)).ok()?.trim().parse::<u64>().ok();
    let limit = number(names.limit).filter(|&limit| limit < UNLIMITED)?;
    let stat = read_text(folder.join("memory.stat")).unwrap_or_default();
    let caches =
        stat.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| names.caches.contains(key));
    let cached = caches.flat_map(|(_, bytes)| bytes.parse::<u64>()).sum();
    Some(Group { limit, used: number(names.used).unwrap_or(0).saturating_sub(cached) })
}
