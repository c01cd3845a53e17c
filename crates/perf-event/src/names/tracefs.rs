//! The file system that lists the kernel's tracepoints.

use super::pmu::entries;
use std::io;
use std::path::{Path, PathBuf};

pub(super) struct Tracefs {
    pub root: PathBuf,
    /// Keeps a private mount alive.
    _mount: Option<std::fs::File>,
}

impl Tracefs {
    pub fn at(root: &Path) -> io::Result<Self> {
        root.join("events").read_dir().map(|_| Self { root: root.into(), _mount: None })
    }

    /// Where it is not mounted, root gets a mount that no other process sees.
    pub fn find() -> io::Result<Self> {
        let mounted = Self::at(Path::new("/sys/kernel/tracing"))
            .or_else(|cause| Self::at(Path::new("/sys/kernel/debug/tracing")).map_err(|_| cause));
        #[cfg(target_os = "linux")]
        let mounted = mounted.or_else(|cause| Self::mount().map_err(|_| cause));
        mounted
    }

    #[cfg(target_os = "linux")]
    fn mount() -> io::Result<Self> {
        use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
        use std::os::fd::AsRawFd;
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        Ok(Self { root: format!("/proc/self/fd/{}", mount.as_raw_fd()).into(), _mount: Some(mount.into()) })
    }

    /// The names and ids of the tracepoints that two patterns match.
    pub fn matching(&self, system: &str, name: &str) -> Vec<(String, u64)> {
        let matches = |folder: &Path, pattern: &str| match glob::Pattern::new(pattern) {
            Ok(pattern) => entries(folder).into_iter().filter(|entry| pattern.matches(entry)).collect(),
            Err(_) => Vec::new(),
        };
        let events = self.root.join("events");
        let mut found = Vec::new();
        for system in matches(&events, system) {
            for name in matches(&events.join(&system), name) {
                let id = std::fs::read_to_string(events.join(&system).join(&name).join("id"));
                found.extend(
                    id.ok().and_then(|id| id.trim().parse().ok()).map(|id| (format!("{system}:{name}"), id)),
                );
            }
        }
        found
    }
}
