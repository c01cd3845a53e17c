//! Graphics memory, from what the kernel says about each open descriptor, and from NVIDIA's library.

use super::{Cache, nvml};
use crate::Error;
use crate::sys::read_text;
use rustc_hash::FxHashSet;
use std::time::Duration;

/// This process's graphics memory, in KB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GraphicsMemory {
    /// What GPU drivers hold for it: textures, buffers and the like.
    pub gl: u64,
    /// The dma-bufs that it has open.
    pub graph: u64,
}

/// Zeros where there is no GPU. A reading under `max_age` old is reused.
pub fn graphics_memory(max_age: Duration) -> Result<GraphicsMemory, Error> {
    static CACHE: Cache<GraphicsMemory> = Cache::new();
    CACHE.get(max_age, || {
        let entries = std::fs::read_dir("/proc/thread-self/fdinfo")?.flatten();
        let (drm, buffers) = add_up(entries.filter_map(|entry| read_text(entry.path()).ok()));
        Ok(GraphicsMemory { gl: drm.saturating_add(nvml::used_bytes()) / 1024, graph: buffers / 1024 })
    })
}

/// What follows `key` and a colon in a file of `fdinfo`.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// The bytes of DRM clients and of dma-bufs. One that is open twice counts once.
fn add_up(descriptors: impl Iterator<Item = String>) -> (u64, u64) {
    let (mut drm, mut buffers, mut seen) = (0u64, 0u64, FxHashSet::default());
    for (number, text) in descriptors.enumerate() {
        let mut is_new = |owner: &str, id: Option<&str>| {
            seen.insert((owner.to_owned(), id.map_or(Err(number), |id| Ok(id.to_owned()))))
        };
        if let Some(driver) = field(&text, "drm-driver") {
            if is_new(field(&text, "drm-pdev").unwrap_or(driver), field(&text, "drm-client-id")) {
                drm = drm.saturating_add(client_bytes(&text));
            }
        } else if field(&text, "exp_name").is_some() && is_new("", field(&text, "ino")) {
            buffers = buffers.saturating_add(field(&text, "size").and_then(bytes).unwrap_or(0));
        }
    }
    (drm, buffers)
}

/// The sum over its regions. `drm-memory-` is the older name of `drm-resident-`, and a driver that has
/// neither tells only what was asked of it.
fn client_bytes(text: &str) -> u64 {
    let sum = |prefix| {
        let regions = text.lines().filter_map(|line: &str| line.strip_prefix(prefix)?.split_once(':'));
        let sizes = regions.filter(|(region, _)| !region.starts_with("cycles-")).filter_map(|it| bytes(it.1));
        sizes.reduce(u64::saturating_add)
    };
    ["drm-resident-", "drm-memory-", "drm-total-"].into_iter().find_map(sum).unwrap_or(0)
}

fn bytes(value: &str) -> Option<u64> {
    let (number, unit) = value.trim().split_once(' ').unwrap_or((value.trim(), ""));
    let (_, factor) = [("", 1), ("KiB", 1 << 10), ("MiB", 1 << 20)].into_iter().find(|it| it.0 == unit)?;
    number.parse::<u64>().ok()?.checked_mul(factor)
}

#[cfg(test)]
mod tests {
    use super::add_up;

    #[test]
    fn each_client_and_buffer_counts_once_in_whichever_keys_its_driver_has() {
        let client = |device: &str, id: u32, sizes: &str| {
            format!("pos:\t0\nino:\t7\ndrm-driver:\tany\ndrm-client-id:\t{id}\ndrm-pdev:\t{device}\n{sizes}")
        };
        let buffer = |inode: u32| format!("pos:\t0\nino:\t{inode}\nsize:\t8192\ncount:\t2\nexp_name:\tdrm\n");
        let both = "drm-total-vram:\t9 MiB\ndrm-resident-vram:\t2 MiB\ndrm-resident-gtt:\t0\ndrm-memory-vram:\t2048 KiB\n";
        let descriptors = [
            client("0000:03:00.0", 1, both),
            client("0000:03:00.0", 1, both),
            client("0000:04:00.0", 1, "drm-memory-vram:\t12 KiB\ndrm-memory-gtt: \t4 KiB\n"),
            client("0000:04:00.0", 2, "drm-total-system:\t100\ndrm-total-cycles-rcs:\t7655183225\n"),
            buffer(5),
            buffer(5),
            buffer(6),
            "pos:\t0\nino:\t9\nsize:\t77\n".into(),
        ];
        assert_eq!(add_up(descriptors.into_iter()), ((2 << 20) + 16 * 1024 + 100, 16384));
    }
}
