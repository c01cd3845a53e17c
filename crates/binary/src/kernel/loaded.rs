//! Where the kernel's modules and BPF programs lie at this moment.
//!
//! `/proc/kallsyms` gives no sizes, so by itself it would name any later code after the symbol before it. This
//! list is quick to make, tells where each piece ends, and changes whenever the symbols do.

use std::ops::Range;

/// A module, or one function of a BPF program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct LoadedCode {
    pub addresses: Range<u64>,
    /// The module's name or the program's id, which tells it from what lay there before.
    pub identity: String,
}

/// What this user may know of.
pub(super) fn list() -> Vec<LoadedCode> {
    let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    modules.lines().filter_map(module).chain(bpf::programs()).collect()
}

/// A line as in `xfs 2093056 1 - Live 0xffffffffc0401000 (E)`.
fn module(line: &str) -> Option<LoadedCode> {
    let fields: Vec<_> = line.split(' ').collect();
    let start = u64::from_str_radix(fields.get(5)?.strip_prefix("0x")?, 16).ok()?;
    let end = start.checked_add(fields[1].parse().ok()?)?;
    Some(LoadedCode { addresses: start..end, identity: fields[0].into() })
}

#[cfg(not(target_os = "linux"))]
mod bpf {
    pub fn programs() -> Vec<super::LoadedCode> {
        Vec::new()
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) mod bpf {
    use super::LoadedCode;
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

    const PROG_GET_NEXT_ID: u32 = 11;
    const PROG_GET_FD_BY_ID: u32 = 13;
    const OBJ_GET_INFO_BY_FD: u32 = 15;
    /// The verifier's limit on the functions of one program.
    const MAX_FUNCTIONS: usize = 256;

    /// The start of `struct bpf_prog_info`.
    #[repr(C)]
    #[derive(Default)]
    struct Info {
        before: [u64; 13],
        nr_jited_ksyms: u32,
        nr_jited_func_lens: u32,
        jited_ksyms: u64,
        jited_func_lens: u64,
    }

    #[repr(C)]
    struct InfoRequest {
        fd: u32,
        len: u32,
        info: u64,
    }

    /// # Safety
    /// `attributes` must be what `command` takes, and any address in it must have room for the kernel's answer.
    pub unsafe fn call<T>(command: u32, attributes: &mut T) -> Option<i32> {
        // SAFETY: the caller has seen to it.
        let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
        (result >= 0).then_some(result as i32)
    }

    /// Only root may list them.
    pub fn programs() -> Vec<LoadedCode> {
        let (mut all, mut ids) = (Vec::new(), [0u32; 2]);
        // SAFETY: the command takes an id, and gives the next one after it.
        while unsafe { call(PROG_GET_NEXT_ID, &mut ids) }.is_some() {
            all.extend(functions(ids[1]).unwrap_or_default());
            ids = [ids[1], 0];
        }
        all
    }

    fn functions(id: u32) -> Option<Vec<LoadedCode>> {
        let (mut starts, mut lengths) = ([0u64; MAX_FUNCTIONS], [0u32; MAX_FUNCTIONS]);
        let mut info = Info {
            nr_jited_ksyms: MAX_FUNCTIONS as u32,
            nr_jited_func_lens: MAX_FUNCTIONS as u32,
            jited_ksyms: starts.as_mut_ptr() as u64,
            jited_func_lens: lengths.as_mut_ptr() as u64,
            ..Info::default()
        };
        // SAFETY: the first command takes an id and gives a new descriptor. The second fills in `info` and the
        // two arrays, whose sizes it is told.
        unsafe {
            let program = OwnedFd::from_raw_fd(call(PROG_GET_FD_BY_ID, &mut [id, 0])?);
            let (fd, len) = (program.as_raw_fd() as u32, size_of::<Info>() as u32);
            call(OBJ_GET_INFO_BY_FD, &mut InfoRequest { fd, len, info: &raw mut info as u64 })?;
        }
        let function = |(start, length): (u64, u32)| LoadedCode {
            addresses: start..start.saturating_add(length.into()),
            identity: id.to_string(),
        };
        Some(starts.into_iter().zip(lengths).take_while(|&(start, _)| start != 0).map(function).collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_module_has_its_address_and_its_size() {
        let module = super::module("xfs 4096 1 a,b, Live 0xffffffffc0401000 (E)").unwrap();
        assert_eq!(
            (module.addresses, &*module.identity),
            (0xffff_ffff_c040_1000..0xffff_ffff_c040_2000, "xfs")
        );
    }
}
