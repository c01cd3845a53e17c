//! System calls that bypass the C library. They leave `errno` alone, are no cancellation points, and pass no hook
//! or sanitizer.

use core::arch::asm;
use core::ffi::c_ulong;
use core::ptr::NonNull;

macro_rules! system_calls {
    ($($name:ident $x86_64:literal $aarch64:literal,)*) => {
        /// A system call, under its name in the manual.
        #[allow(missing_docs, non_camel_case_types)]
        #[derive(Clone, Copy)]
        pub enum Call {
            $($name = if cfg!(target_arch = "x86_64") { $x86_64 } else { $aarch64 },)*
        }

        #[test]
        fn the_numbers_are_the_c_librarys() {
            let ours = [$(Call::$name as i64),*];
            assert_eq!(ours, tests::NUMBERS);
        }
    };
}

system_calls! {
    clock_gettime 228 113,
    close 3 57,
    connect 42 203,
    faccessat 269 48,
    fcntl 72 25,
    ftruncate 77 46,
    getpid 39 172,
    gettid 186 178,
    lseek 8 62,
    madvise 28 233,
    memfd_create 319 279,
    mmap 9 222,
    mprotect 10 226,
    munmap 11 215,
    nanosleep 35 101,
    openat 257 56,
    prctl 157 167,
    prlimit64 302 261,
    process_vm_readv 310 270,
    process_vm_writev 311 271,
    read 0 63,
    readlinkat 267 78,
    rt_sigprocmask 14 135,
    sendmsg 46 211,
    socket 41 198,
    unlinkat 263 35,
    write 1 64,
}

/// The kernel's constants, which are the same on both architectures.
#[allow(missing_docs)]
pub mod constants {
    pub const EAGAIN: usize = 11;
    pub const EINVAL: usize = 22;
    pub const PROT_READ: usize = 1;
    pub const PROT_WRITE: usize = 2;
    pub const PROT_EXEC: usize = 4;
    pub const MAP_SHARED: usize = 1;
    pub const MAP_PRIVATE: usize = 2;
    pub const MAP_FIXED: usize = 0x10;
    pub const MAP_ANONYMOUS: usize = 0x20;
    pub const MAP_GROWSDOWN: usize = 0x100;
    pub const MAP_NORESERVE: usize = 0x4000;
    pub const MAP_STACK: usize = 0x2_0000;
    pub const MADV_DONTFORK: usize = 10;
    pub const MADV_NOHUGEPAGE: usize = 15;
    pub const MADV_DONTDUMP: usize = 16;
    pub const MADV_WIPEONFORK: usize = 18;
}
use constants::*;

/// No page is smaller.
pub const MIN_PAGE_SIZE: usize = 4096;

/// The process's soft limit on an `RLIMIT_*`.
pub fn soft_limit(resource: usize) -> usize {
    let mut soft_and_hard = [usize::MAX; 2];
    // SAFETY: the kernel writes two words.
    unsafe { syscall(Call::prlimit64, [0, resource, 0, soft_and_hard.as_mut_ptr() as usize]).ok() };
    soft_and_hard[0]
}

/// Makes a system call. The error is its `errno`.
///
/// # Safety
/// The arguments must be right for the call.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(call: Call, arguments: [usize; N]) -> Result<usize, usize> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") call as usize => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") call as usize,
            inlateout("x0") argument(0) => result,
            in("x1") argument(1), in("x2") argument(2),
            in("x3") argument(3), in("x4") argument(4), in("x5") argument(5),
            options(nostack),
        );
    }
    if result > 4096usize.wrapping_neg() { Err(result.wrapping_neg()) } else { Ok(result) }
}

unsafe extern "C" {
    pub(crate) safe fn getauxval(kind: c_ulong) -> c_ulong;
}

/// The size of a page.
pub fn page_size() -> usize {
    const AT_PAGESZ: c_ulong = 6;
    getauxval(AT_PAGESZ) as usize
}

/// Maps zeroed memory. Pages that are never touched cost nothing.
pub fn map_zeros(len: usize) -> Option<NonNull<u8>> {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    let start = unsafe { syscall(Call::mmap, [0, len, PROT_READ | PROT_WRITE, flags, usize::MAX, 0]) };
    NonNull::new(start.ok()? as *mut u8)
}

/// Whether the word at `address` can be read now.
///
/// The kernel copies a signal mask before it looks at what to do with it, so the error tells whether it could.
/// Sandboxes that refuse `process_vm_readv` allow this call, and it is several times quicker.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: with an invalid `how` the call changes nothing.
    address != 0 && unsafe { syscall(Call::rt_sigprocmask, [usize::MAX, address, 0, 8]) } == Err(EINVAL)
}

/// Defines `fn $name() -> &'static $type`, which gives the calling thread's value. That starts as zeros, which must
/// be valid for the type.
///
/// In a shared library `thread_local!` calls `__tls_get_addr`, which may allocate and take the loader's lock.
/// Stable Rust cannot ask for the initial-exec model, which does neither, so it is spelled out here.
#[macro_export]
macro_rules! initial_exec_thread_local {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident() -> $type:ty, $symbol:literal) => {
        core::arch::global_asm!(
            concat!(".pushsection .tbss.", $symbol, ",\"awT\",%nobits"),
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!(".type ", $symbol, ",%object"),
            ".balign 16",
            concat!($symbol, ": .zero {size}"),
            ".popsection",
            size = const size_of::<$type>(),
        );

        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name() -> &'static $type {
            let address: *const $type;
            // SAFETY: these are the ABI's sequences for an initial-exec variable. It is large enough, and lasts as
            // long as the thread.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                core::arch::asm!(
                    "mov {0}, qword ptr fs:[0]",
                    concat!("add {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
                    out(reg) address,
                    options(nostack, pure, nomem),
                );
                #[cfg(target_arch = "aarch64")]
                core::arch::asm!(
                    concat!("adrp {0}, :gottprel:", $symbol),
                    concat!("ldr {0}, [{0}, :gottprel_lo12:", $symbol, "]"),
                    "mrs {1}, tpidr_el0",
                    "add {0}, {0}, {1}",
                    out(reg) address,
                    out(reg) _,
                    options(nostack, pure, nomem),
                );
                &*address
            }
        }
    };
}

/// The DWARF numbers of the stack pointer, and then of the registers that a callee preserves.
#[cfg(target_arch = "x86_64")]
pub const SAVED_REGISTERS: [u16; 7] = [7, 6, 3, 12, 13, 14, 15];
/// The DWARF numbers of the stack pointer, and then of the registers that a callee preserves.
#[cfg(target_arch = "aarch64")]
pub const SAVED_REGISTERS: [u16; 13] = [31, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30];

/// The registers that unwinding starts from.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SavedRegisters {
    /// The program counter.
    pub pc: u64,
    /// The values of [`SAVED_REGISTERS`].
    pub values: [u64; SAVED_REGISTERS.len()],
}

impl SavedRegisters {
    /// Those of the function that this is inlined into. They describe its frame until it returns.
    #[inline(always)]
    pub fn here() -> Self {
        let mut saved = Self::default();
        // SAFETY: it writes only to `saved` and to the registers that it names.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "lea rax, [rip]",
                "mov [rdi], rax",
                "mov [rdi + 8], rsp",
                "mov [rdi + 16], rbp",
                "mov [rdi + 24], rbx",
                "mov [rdi + 32], r12",
                "mov [rdi + 40], r13",
                "mov [rdi + 48], r14",
                "mov [rdi + 56], r15",
                in("rdi") &raw mut saved,
                out("rax") _,
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "adr x1, .",
                "mov x2, sp",
                "stp x1, x2, [x0]",
                "stp x19, x20, [x0, 16]",
                "stp x21, x22, [x0, 32]",
                "stp x23, x24, [x0, 48]",
                "stp x25, x26, [x0, 64]",
                "stp x27, x28, [x0, 80]",
                "stp x29, x30, [x0, 96]",
                in("x0") &raw mut saved,
                out("x1") _,
                out("x2") _,
            );
        }
        saved
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.values[0]
    }
}

#[cfg(test)]
mod tests {
    use libc::*;

    #[rustfmt::skip]
    pub const NUMBERS: [i64; 27] = [
        SYS_clock_gettime, SYS_close, SYS_connect, SYS_faccessat, SYS_fcntl, SYS_ftruncate, SYS_getpid, SYS_gettid,
        SYS_lseek, SYS_madvise, SYS_memfd_create, SYS_mmap, SYS_mprotect, SYS_munmap, SYS_nanosleep, SYS_openat,
        SYS_prctl, SYS_prlimit64, SYS_process_vm_readv, SYS_process_vm_writev, SYS_read, SYS_readlinkat,
        SYS_rt_sigprocmask, SYS_sendmsg, SYS_socket, SYS_unlinkat, SYS_write,
    ];

    #[test]
    fn wild_addresses_are_not_readable() {
        let value = 1u64;
        assert!(super::is_readable(&raw const value as usize));
        for wild in [0, 8, 4096, usize::MAX - 3, 0xffff_8000_0000_0000] {
            assert!(!super::is_readable(wild), "{wild:#x}");
        }
    }
}
