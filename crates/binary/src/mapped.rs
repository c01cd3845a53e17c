//! Maps files that others may shorten at any time.
//!
//! `cp new old` truncates `old` in place, and touching a mapped page past a file's end raises SIGBUS.
//! A build does that to the programs it has just run, so such pages are replaced by zeros. The parsers
//! then see a damaged file, and [`Elf::is_intact`](crate::Elf::is_intact) tells that it changed.
#![allow(unsafe_code)]

use bytes::Bytes;
use std::{fs::File, io, sync::Once};

static GUARD: Once = Once::new();

/// Does without the handler of SIGBUS from now on, for a library whose host owns the signals.
pub fn leave_signals_alone() {
    GUARD.call_once(|| ());
}

pub(crate) fn map(file: &File) -> io::Result<Bytes> {
    #[cfg(target_os = "linux")]
    guard::install();
    // SAFETY: the mapping is only read, by parsers that check every offset against its fixed length.
    // If the file changes they get other bytes, and if it shrinks, zeros.
    let mapping = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(mapping))
}

/// Waits for the disk now, so that whoever reads these mapped bytes later does not have to.
pub(crate) fn read_ahead(bytes: &[u8]) {
    std::hint::black_box(bytes.iter().step_by(4096).fold(0, |sum, byte| sum ^ byte));
}

#[cfg(target_os = "linux")]
mod guard {
    use libc::{c_int, c_void, siginfo_t};

    pub(super) fn install() {
        // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that SA_SIGINFO asks for.
        super::GUARD.call_once(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = fill_with_zeros as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        });
    }

    extern "C" fn fill_with_zeros(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes a valid `info`. BUS_ADRERR means that the page has no file behind it,
        // so replacing it destroys nothing. These calls take no locks.
        unsafe {
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let page = ((*info).si_addr() as usize & !(size - 1)) as *mut c_void;
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            if (*info).si_code != libc::BUS_ADRERR
                || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != page
            {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}
