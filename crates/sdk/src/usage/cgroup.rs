//! The control groups that limit this process's memory, in either version.

use crate::sys::read_text;
use std::path::Path;

/// Version 1 spells "no limit" as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

/// In bytes.
pub(super) struct Group {
    pub limit: u64,
    /// Without the file cache, which the kernel takes back when it has to.
    pub used: u64,
}

/// This process's group and those above it, as far as they have a limit.
pub(super) fn limited() -> Vec<Group> {
    let [groups, mounts] =
        ["/proc/self/cgroup", "/proc/self/mountinfo"].map(|it| read_text(it).unwrap_or_default());
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let mut found = Vec::new();
    for (mount, filesystem) in mounts.lines().filter_map(|line| line.split_once(" - ")) {
        let (mount, filesystem): (Vec<_>, Vec<_>) =
            (mount.split(' ').collect(), filesystem.split(' ').collect());
        let (root, point, is_first) = match (&mount[..], &filesystem[..]) {
            ([_, _, _, root, point, ..], ["cgroup2", ..]) => (root, point, false),
            ([_, _, _, root, point, ..], ["cgroup", _, options]) if has_memory(options) => {
                (root, point, true)
            }
            _ => continue,
        };
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_it = if is_first { has_memory(controllers) } else { controllers.is_empty() };
            Path::new(path).strip_prefix(root).ok().filter(|_| is_it)
        });
        let folders = own.into_iter().flat_map(Path::ancestors).map(|group| Path::new(point).join(group));
        found.extend(folders.filter_map(|folder| read(&folder, is_first)));
    }
    found
}

fn read(folder: &Path, is_first_version: bool) -> Option<Group> {
    let (limit, used, caches) = match is_first_version {
        true => {
            ("memory.limit_in_bytes", "memory.usage_in_bytes", ["total_active_file", "total_inactive_file"])
        }
        false => ("memory.max", "memory.current", ["active_file", "inactive_file"]),
    };
    let number = |name| read_text(folder.join(name)).ok()?.trim().parse::<u64>().ok();
    let limit = number(limit).filter(|&limit| limit < UNLIMITED)?;
    let stat = read_text(folder.join("memory.stat")).unwrap_or_default();
    let caches = stat.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| caches.contains(key));
    let cached = caches.flat_map(|(_, bytes)| bytes.parse::<u64>()).sum();
    Some(Group { limit, used: number(used).unwrap_or(0).saturating_sub(cached) })
}
