//! Maps files that others may shorten at any time.
//!
//! `cp new old` truncates `old` in place, and touching a mapped page past a file's end raises SIGBUS.
//! A build does that to the programs it has just run, so such pages are replaced by zeros. The parsers
//! then see a damaged file, and [`Elf::is_intact`](crate::Elf::is_intact) tells that it changed. A fault
//! anywhere else goes to the handler that was there before.
#![allow(unsafe_code)]

use bytes::Bytes;
use std::io::{self, Read, Write};
use std::{fs::File, sync::Once};

static GUARD: Once = Once::new();

/// Does without the handler of SIGBUS from now on, for a library whose host owns the signals.
pub fn leave_signals_alone() {
    GUARD.call_once(|| ());
}

/// Maps a file for reading. If it is shortened meanwhile, its missing pages read as zeros.
pub fn map_file(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is only read, by parsers that check every offset against its fixed length.
    // If the file changes they get other bytes, and if it shrinks, zeros.
    let mapping = unsafe { memmap2::Mmap::map(file) }?;
    #[cfg(target_os = "linux")]
    let mapping = guard::Guarded::new(mapping);
    Ok(Bytes::from_owner(mapping))
}

/// Tells whether a file has been truncated, even if it has been given the same bytes again.
///
/// It is a private copy of the first page with one byte changed. Linux drops such copies when it truncates a file.
pub(crate) struct TruncationMark(Bytes);

impl TruncationMark {
    /// No ELF file begins with it.
    const MARK: u8 = 0xff;

    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: as for `map_file`. The one write goes to a private copy.
        let mut page = unsafe { memmap2::MmapOptions::new().len(1).map_copy(file) }?;
        // The kernel does the writing, so that a file that is empty by now gives an error and no SIGBUS.
        let (mut reader, mut writer) = io::pipe()?;
        writer.write_all(&[Self::MARK])?;
        reader.read_exact(&mut page)?;
        let page = page.make_read_only()?;
        #[cfg(target_os = "linux")]
        let page = guard::Guarded::new(page);
        Ok(Self(Bytes::from_owner(page)))
    }

    pub fn is_there(&self) -> bool {
        std::hint::black_box(&self.0[..])[0] == Self::MARK
    }
}

/// Waits for the disk now, so that whoever reads these mapped bytes later does not have to.
pub(crate) fn read_ahead(bytes: &[u8]) {
    std::hint::black_box(bytes.iter().step_by(4096).fold(0, |sum, byte| sum ^ byte));
}

#[cfg(target_os = "linux")]
mod guard {
    use libc::{c_int, c_void, siginfo_t};
    use memmap2::Mmap;
    use std::sync::OnceLock;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    /// The place of one mapping in the list. It is free while `start` is 0, and matches nothing while `len` is.
    struct Slot {
        start: AtomicUsize,
        len: AtomicUsize,
    }

    /// The list of mappings grows by these, and never shrinks, so that the handler can read it without a lock.
    struct Block {
        slots: [Slot; 256],
        next: OnceLock<Box<Block>>,
    }

    static MAPPINGS: Block = Block::new();
    static PREVIOUS_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

    impl Block {
        const fn new() -> Self {
            let slots = [const { Slot { start: AtomicUsize::new(0), len: AtomicUsize::new(0) } }; 256];
            Self { slots, next: OnceLock::new() }
        }
    }

    /// A mapping whose missing pages read as zeros.
    pub(super) struct Guarded {
        mapping: Mmap,
        slot: &'static Slot,
    }

    impl Guarded {
        pub fn new(mapping: Mmap) -> Self {
            super::GUARD.call_once(install);
            let take = |slot: &&Slot| {
                slot.start.compare_exchange(0, mapping.as_ptr() as usize, SeqCst, SeqCst).is_ok()
            };
            let mut block = &MAPPINGS;
            loop {
                if let Some(slot) = block.slots.iter().find(take) {
                    slot.len.store(mapping.len(), SeqCst);
                    return Self { mapping, slot };
                }
                block = block.next.get_or_init(|| Box::new(Block::new()));
            }
        }
    }

    impl AsRef<[u8]> for Guarded {
        fn as_ref(&self) -> &[u8] {
            &self.mapping
        }
    }

    impl Drop for Guarded {
        fn drop(&mut self) {
            self.slot.len.store(0, SeqCst);
            self.slot.start.store(0, SeqCst);
        }
    }

    fn install() {
        // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut action);
            PREVIOUS_HANDLER.set(action).ok();
            action.sa_sigaction = on_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        }
    }

    /// The start of the mapping that holds `address`, if it is one of these.
    fn mapping_at(address: usize) -> Option<usize> {
        let blocks = std::iter::successors(Some(&MAPPINGS), |block| block.next.get().map(|next| &**next));
        blocks.flat_map(|block| &block.slots).find_map(|slot| {
            let start = slot.start.load(SeqCst);
            // The slot may have gone to another mapping between the first two loads.
            let holds =
                address.wrapping_sub(start) < slot.len.load(SeqCst) && slot.start.load(SeqCst) == start;
            holds.then_some(start)
        })
    }

    extern "C" fn on_bus_error(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passes a valid `info`. The pages that are replaced belong to a mapping that is only
        // read. The previous handler is called as its flags say. None of these calls takes a lock.
        unsafe {
            let (errno, address) = (*libc::__errno_location(), (*info).si_addr() as usize);
            let size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let zero = |page: usize| {
                let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                libc::mmap(page as *mut c_void, size, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED
            };
            // The first page goes too, since that is where a change is looked for.
            let is_mended = (*info).si_code == libc::BUS_ADRERR
                && mapping_at(address).is_some_and(|start| zero(start) && zero(address & !(size - 1)));
            *libc::__errno_location() = errno;
            if is_mended {
                return;
            }
            match PREVIOUS_HANDLER
                .get()
                .filter(|it| ![libc::SIG_DFL, libc::SIG_IGN].contains(&it.sa_sigaction))
            {
                Some(previous) if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                    type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
                    std::mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
                }
                Some(previous) => {
                    std::mem::transmute::<usize, extern "C" fn(c_int)>(previous.sa_sigaction)(signal)
                }
                None => {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
            }
        }
    }
}
