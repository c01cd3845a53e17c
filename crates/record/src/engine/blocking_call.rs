//! What a blocked thread waits for, as its system call tells. `/proc` gives that to whoever may read its stack.

use calor_perf_event::Task;
use calor_profile::WaitKind;
use calor_resolve::BlockingCall;
use libc::c_long;
use std::fs;

/// The number of a system call, and its arguments.
struct SystemCall {
    number: c_long,
    arguments: [u64; 3],
}

/// The call that a thread is blocked in, if it is of a known kind. The caller must show that the thread has not run
/// meanwhile.
pub(super) fn blocking_call(Task { pid, tid }: Task) -> Option<BlockingCall> {
    let read = |name: &str| fs::read(format!("/proc/{pid}/task/{tid}/{name}")).ok();
    let mut call = SystemCall::parse(&String::from_utf8(read("syscall")?).ok()?)?;
    if call.number == libc::SYS_restart_syscall {
        call.number = restarted_call(&String::from_utf8(read("wchan")?).ok()?)?;
    }
    // The state follows the name, which is in brackets and may hold any bytes.
    let state = || {
        let stat = read("stat")?;
        stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2).copied()
    };
    call.describe(state, |other| fs::exists(format!("/proc/{pid}/task/{other}")).unwrap_or(false))
}

/// A timed wait that a stop has broken off goes on as `restart_syscall`, with the arguments that it had. Only the kernel's
/// function that it sleeps in tells which call it was.
fn restarted_call(function: &str) -> Option<c_long> {
    [("futex", libc::SYS_futex), ("nanosleep", libc::SYS_nanosleep), ("poll", libc::SYS_ppoll)]
        .into_iter()
        .find_map(|(word, number)| function.contains(word).then_some(number))
}

impl SystemCall {
    /// Reads `NUMBER`, six arguments, the stack pointer and the program counter.
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let number = words.next()?.parse().ok()?;
        let values: Option<Vec<_>> =
            words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
        let [first, second, third, _, _, _, sp, pc] = values?[..] else { return None };
        // A 32-bit process numbers its calls differently.
        (sp.max(pc) > u32::MAX.into()).then_some(Self { number, arguments: [first, second, third] })
    }

    /// `state` gives the thread's letter in `stat`, and `has_thread` whether its process has a thread with an id.
    fn describe(
        &self,
        state: impl FnOnce() -> Option<u8>,
        has_thread: impl FnOnce(u32) -> bool,
    ) -> Option<BlockingCall> {
        let [first, second, third] = self.arguments;
        let kind = match self.number {
            libc::SYS_futex => {
                // To join a thread is to wait until the kernel clears the word that holds its id.
                if second as libc::c_int & libc::FUTEX_PRIVATE_FLAG == 0 && has_thread(third as u32) {
                    return Some(BlockingCall { kind: WaitKind::Thread, address: None });
                }
                return Some(BlockingCall { kind: WaitKind::Lock, address: Some(first) });
            }
            libc::SYS_flock | libc::SYS_fcntl | libc::SYS_semop | libc::SYS_semtimedop => WaitKind::Lock,
            libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | libc::SYS_rt_sigsuspend
            | libc::SYS_rt_sigtimedwait => WaitKind::Sleep,
            libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_clone | libc::SYS_clone3 => WaitKind::Child,
            // With no descriptors to watch, these are a way to sleep.
            libc::SYS_pselect6 if first as u32 == 0 => WaitKind::Sleep,
            libc::SYS_ppoll if second as u32 == 0 => WaitKind::Sleep,
            libc::SYS_pselect6
            | libc::SYS_ppoll
            | libc::SYS_epoll_pwait
            | libc::SYS_epoll_pwait2
            | libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_connect
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_recvmmsg
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendmmsg
            | libc::SYS_msgrcv
            | libc::SYS_mq_timedreceive => WaitKind::Network,
            libc::SYS_fsync
            | libc::SYS_fdatasync
            | libc::SYS_sync
            | libc::SYS_syncfs
            | libc::SYS_msync
            | libc::SYS_fallocate
            | libc::SYS_ftruncate
            | libc::SYS_getdents64
            | libc::SYS_newfstatat
            | libc::SYS_statx
            | libc::SYS_unlinkat
            | libc::SYS_renameat2
            | libc::SYS_mkdirat
            | libc::SYS_io_getevents => WaitKind::Disk,
            // A signal interrupts a wait for a socket, a pipe or a terminal, and not one for a disk. To ask what
            // the descriptor is could block Calor on the very file system that the thread waits for.
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_pread64
            | libc::SYS_preadv
            | libc::SYS_preadv2
            | libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_pwrite64
            | libc::SYS_pwritev
            | libc::SYS_pwritev2
            | libc::SYS_openat
            | libc::SYS_splice
            | libc::SYS_copy_file_range => match state()? {
                b'D' => WaitKind::Disk,
                b'S' => WaitKind::Network,
                _ => return None,
            },
            _ => self.kind_of_old_call()?,
        };
        Some(BlockingCall { kind, address: None })
    }

    /// The calls that aarch64 has left out.
    #[cfg(target_arch = "x86_64")]
    fn kind_of_old_call(&self) -> Option<WaitKind> {
        let [first, second, _] = self.arguments;
        Some(match self.number {
            libc::SYS_pause => WaitKind::Sleep,
            libc::SYS_select if first as u32 == 0 => WaitKind::Sleep,
            libc::SYS_poll if second as u32 == 0 => WaitKind::Sleep,
            libc::SYS_select | libc::SYS_poll | libc::SYS_epoll_wait => WaitKind::Network,
            libc::SYS_vfork => WaitKind::Child,
            libc::SYS_unlink | libc::SYS_rename | libc::SYS_mkdir | libc::SYS_sync_file_range => {
                WaitKind::Disk
            }
            _ => return None,
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn kind_of_old_call(&self) -> Option<WaitKind> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(number: c_long, arguments: &str, state: u8) -> Option<(WaitKind, Option<u64>)> {
        let line = format!("{number} {arguments} 0x0 0x0 0x0 0x7ffc00001000 0x7f0000002000\n");
        let call = SystemCall::parse(&line)?.describe(|| Some(state), |tid| tid == 0x4d2)?;
        Some((call.kind, call.address))
    }

    #[test]
    fn a_call_and_its_arguments_tell_the_kind() {
        use WaitKind::*;
        assert_eq!(described(libc::SYS_futex, "0x5040 0x80 0x2", b'S'), Some((Lock, Some(0x5040))));
        assert_eq!(described(libc::SYS_futex, "0x5040 0x109 0x4d2", b'S'), Some((Thread, None)));
        assert_eq!(described(libc::SYS_futex, "0x5040 0x189 0x4d2", b'S'), Some((Lock, Some(0x5040))));
        assert_eq!(described(libc::SYS_read, "0x3 0x5040 0x1", b'S'), Some((Network, None)));
        assert_eq!(described(libc::SYS_read, "0x3 0x5040 0x1", b'D'), Some((Disk, None)));
        assert_eq!(described(libc::SYS_read, "0x3 0x5040 0x1", b't'), None);
        assert_eq!(described(libc::SYS_ppoll, "0x0 0x0 0x5040", b'S'), Some((Sleep, None)));
        assert_eq!(described(libc::SYS_ppoll, "0x5040 0x1 0x0", b'S'), Some((Network, None)));
        assert_eq!(described(libc::SYS_mmap, "0x0 0x1000 0x3", b'D'), None);
    }

    #[test]
    fn a_running_thread_a_page_fault_and_a_32_bit_call_have_no_kind() {
        let of_32_bits = "162 0xffd00000 0x0 0x0 0x0 0x0 0x0 0xffd01000 0xf7f00549";
        for line in ["running", "-1 0x7ffc00001000 0x7f0000002000", of_32_bits, ""] {
            assert!(SystemCall::parse(line).is_none(), "{line}");
        }
    }
}
