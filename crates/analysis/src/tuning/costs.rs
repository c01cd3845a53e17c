//! The well-known costs that a function's name gives away.

use crate::own::symbols::{is_allocator, without_libc_prefix};
use calor_profile::{Function, ModuleKind, Profile};

/// A kind of work that programs often do too much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum KnownCost {
    Allocator,
    Copying,
    PageFaults,
    Locks,
    /// The way into the kernel and out of it.
    SyscallEntry,
}

const FAULT_HANDLERS: [&str; 7] = [
    "exc_page_fault",
    "asm_exc_page_fault",
    "do_page_fault",
    "handle_mm_fault",
    "do_user_addr_fault",
    "el0_da",
    "do_mem_abort",
];
const LOCK_PARTS: [&str; 8] = [
    "pthread_mutex_",
    "pthread_spin_",
    "pthread_rwlock_",
    "lll_lock_",
    "lll_mutex_",
    "lock_contended",
    "runtime.lock",
    "runtime.unlock",
];
const COPYING_PARTS: [&str; 6] =
    ["memcpy", "memmove", "mempcpy", "copy_to_user", "copy_from_user", "rep_movs"];
const KERNEL_ENTRY_PARTS: [&str; 6] =
    ["entry_SYSCALL", "do_syscall_64", "syscall_exit", "syscall_enter", "el0_svc", "el0t_64_sync"];
const SYSCALL_WRAPPERS: &str = "read write readv writev pread64 pwrite64 recv send recvfrom sendto recvmsg sendmsg \
    syscall lseek lseek64 open64 openat64 close fstatat64 ioctl fcntl poll epoll_wait getpid getppid sched_yield \
    syscall_cancel_arch";

impl KnownCost {
    pub fn of(profile: &Profile, function: &Function) -> Option<Self> {
        let (name, module) = (&*function.name, &profile.modules[function.module]);
        let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let plain = without_libc_prefix(name);
        if module.kind == ModuleKind::Kernel {
            if FAULT_HANDLERS.contains(&plain) {
                return Some(Self::PageFaults);
            } else if has_any(&KERNEL_ENTRY_PARTS) {
                return Some(Self::SyscallEntry);
            }
        } else if module.name().starts_with("libc")
            && SYSCALL_WRAPPERS.split_whitespace().any(|it| it == plain)
        {
            return Some(Self::SyscallEntry);
        } else if is_allocator(name) {
            return Some(Self::Allocator);
        } else if has_any(&LOCK_PARTS) {
            return Some(Self::Locks);
        }
        has_any(&COPYING_PARTS).then_some(Self::Copying)
    }
}
