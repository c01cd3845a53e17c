//! The ptrace requests that nix lacks or restricts, and those that differ between processors.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use nix::sys::ptrace;
use nix::unistd::Pid;

pub(super) fn pid(tid: u32) -> Pid {
    Pid::from_raw(tid as i32)
}

/// Lets a stopped thread run on, delivering `signal` unless it is 0. Real-time signals are allowed.
pub(super) fn resume(tid: u32, signal: i32) {
    // SAFETY: the request reads and writes no memory of ours.
    unsafe { libc::ptrace(libc::PTRACE_CONT, tid as libc::pid_t, 0usize, signal as usize) };
}

/// Leaves a thread stopped by job control as it is, until SIGCONT.
pub(super) fn listen(tid: u32) {
    // SAFETY: as above.
    unsafe { libc::ptrace(libc::PTRACE_LISTEN, tid as libc::pid_t, 0usize, 0usize) };
}

pub(super) struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// As perf events would give them. Empty for a 32-bit thread.
    pub words: Vec<u8>,
}

#[cfg(target_arch = "x86_64")]
pub(super) fn registers(tid: u32) -> Option<Registers> {
    const CODE_SEGMENT_32: u64 = 0x23;
    let r = ptrace::getregs(pid(tid)).ok()?;
    let low = [r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.rip];
    let all = low.into_iter().chain([r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15]);
    let words = all.filter(|_| r.cs != CODE_SEGMENT_32).flat_map(u64::to_le_bytes).collect();
    Some(Registers { pc: r.rip, sp: r.rsp, words })
}

#[cfg(target_arch = "aarch64")]
pub(super) fn registers(tid: u32) -> Option<Registers> {
    const NT_PRSTATUS: usize = 1;
    // x0 to x30, sp, pc and pstate.
    let mut r = [0u64; 34];
    let mut room = libc::iovec { iov_base: r.as_mut_ptr().cast(), iov_len: size_of_val(&r) };
    // SAFETY: the kernel writes no more than `room` describes, and says there how much it wrote.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid as libc::pid_t, NT_PRSTATUS, &raw mut room) };
    let words = r[..33].iter().flat_map(|word| word.to_le_bytes()).collect();
    (result == 0 && room.iov_len == size_of_val(&r)).then_some(Registers { pc: r[32], sp: r[31], words })
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) fn registers(_: u32) -> Option<Registers> {
    None
}

/// A few calls, `epoll_wait` among them, fail with EINTR after any stop (see `signal(7)`). This has the
/// kernel restart such a call, unless a signal handler runs, as it does with the others.
#[cfg(target_arch = "x86_64")]
pub(super) fn restart_interrupted_call(tid: u32) {
    const ERESTARTNOHAND: i64 = 514;
    let Ok(mut registers) = ptrace::getregs(pid(tid)) else { return };
    let call = registers.orig_rax as i64;
    // These two have had their effect even when they fail.
    if call >= 0
        && registers.rax as i64 == -i64::from(libc::EINTR)
        && ![libc::SYS_close, libc::SYS_connect].contains(&call)
    {
        registers.rax = -ERESTARTNOHAND as u64;
        ptrace::setregs(pid(tid), registers).ok();
    }
}

/// On Arm the call's first argument has been overwritten by the time of the stop.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn restart_interrupted_call(_: u32) {}
