//! The registers of a stopped thread, and the system call that it is returning from.

use super::calls::Call;
use super::sys;
use calor_perf_event::Task;
use calor_unwind::Registers;

const NT_PRSTATUS: usize = 1;

/// `struct user_regs_struct`, as positions of words.
#[cfg(not(target_arch = "aarch64"))]
mod layout {
    pub const WORDS: usize = 27;
    pub const PC: usize = 16;
    pub const SP: usize = 19;
    /// rax holds a call's number on the way in, and its result on the way out.
    pub const NUMBER: usize = 10;
    pub const RESULT: usize = 10;
    /// The number of the call that the kernel is in, or -1.
    pub const ORIG_RAX: usize = 15;
    pub const ENTERED_NUMBER: usize = ORIG_RAX;
    /// rdi, rsi, rdx, r10, r8 and r9.
    pub const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];
    /// In the order of their DWARF numbers.
    pub const GENERAL: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    pub const CALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];
}

/// `struct user_pt_regs`: x0 to x30, sp, pc and pstate.
#[cfg(target_arch = "aarch64")]
mod layout {
    pub const WORDS: usize = 34;
    pub const PC: usize = 32;
    pub const SP: usize = 31;
    pub const NUMBER: usize = 8;
    pub const ENTERED_NUMBER: usize = NUMBER;
    pub const RESULT: usize = 0;
    pub const ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    pub const GENERAL: std::ops::Range<usize> = 0..32;
    pub const CALL_INSTRUCTION: &[u8] = &[0x01, 0, 0, 0xd4];
}

pub(super) use layout::CALL_INSTRUCTION;

/// The registers of a stopped 64-bit thread.
#[derive(Clone)]
pub(super) struct Context([u64; layout::WORDS]);

impl Context {
    pub fn read(tid: u32) -> Option<Self> {
        let mut words = [0; layout::WORDS];
        sys::transfer_registers(tid, NT_PRSTATUS, &mut words, false).then_some(Self(words))
    }

    /// All registers change at once, so the thread is in a sound state even if Calor dies next.
    pub fn write(&self, tid: u32) {
        sys::transfer_registers(tid, NT_PRSTATUS, &mut self.0.clone(), true);
    }

    pub fn pc(&self) -> u64 {
        self.0[layout::PC]
    }

    pub fn sp(&self) -> u64 {
        self.0[layout::SP]
    }

    /// The address of 16 bytes on the stack, past the red zone, that any call may use.
    pub fn scratch(&self) -> u64 {
        self.sp().wrapping_sub(128 + 16) & !7
    }

    pub fn registers(&self) -> Registers {
        let mut registers = Registers::default();
        registers.pc = self.pc();
        for (number, position) in (0..).zip(layout::GENERAL) {
            registers.set(number, self.0[position]);
        }
        registers
    }

    /// The number of the call that the thread has stopped at the start of.
    pub fn entered_call(&self) -> libc::c_long {
        self.0[layout::ENTERED_NUMBER] as libc::c_long
    }

    /// What a system call returned, if the thread is returning from one.
    pub fn result(&self) -> i64 {
        self.0[layout::RESULT] as i64
    }

    pub fn with_result(&self, result: i64) -> Self {
        let mut changed = self.clone();
        changed.0[layout::RESULT] = result as u64;
        changed
    }

    /// The registers with which the thread makes `call` by the instruction at `pc`.
    pub fn calling(&self, call: Call, pc: u64) -> Self {
        let mut changed = self.clone();
        changed.0[layout::PC] = pc;
        changed.0[layout::NUMBER] = call.number as u64;
        for (position, argument) in layout::ARGUMENTS.into_iter().zip(call.arguments) {
            changed.0[position] = argument;
        }
        // Otherwise the kernel would go on with the last call, and might restart it.
        #[cfg(not(target_arch = "aarch64"))]
        {
            changed.0[layout::ORIG_RAX] = u64::MAX;
        }
        changed
    }

    /// The same, by the instruction that made the call which it is returning from.
    pub fn calling_again(&self, call: Call) -> Self {
        self.calling(call, self.pc() - CALL_INSTRUCTION.len() as u64)
    }
}

/// Whether the instruction at `address` makes a native system call.
fn is_call_at(task: Task, address: u64) -> bool {
    let mut code = [0; CALL_INSTRUCTION.len()];
    crate::system::read_memory(task, address, &mut code) == code.len() && code == CALL_INSTRUCTION
}

#[cfg(not(target_arch = "aarch64"))]
impl Context {
    /// The call that the thread is returning from.
    pub fn finished_call(&self, task: Task) -> Option<Call> {
        let number = libc::c_long::try_from(self.0[layout::ORIG_RAX]).ok()?;
        let arguments = layout::ARGUMENTS.map(|position| self.0[position]);
        // `int 0x80` has other numbers.
        is_call_at(task, self.pc().wrapping_sub(2)).then_some(Call { number, arguments })
    }

    /// Whether the thread was waiting in a call, or about to, and the stop has broken that off.
    pub fn was_waiting(&self, task: Task) -> bool {
        self.is_leaving_call(task) && super::calls::is_broken_off(self.result())
    }

    pub fn is_leaving_call(&self, _: Task) -> bool {
        self.0[layout::ORIG_RAX] as i64 >= 0
    }

    pub fn is_leaving(&self, _: Task, number: libc::c_long) -> bool {
        self.0[layout::ORIG_RAX] as libc::c_long == number
    }

    /// Has the kernel make `call` again, unless a signal handler runs first. The call then fails with `EINTR`.
    pub fn restarting(&self, _: Call) -> Self {
        const ERESTARTNOHAND: i64 = 514;
        self.with_result(-ERESTARTNOHAND)
    }
}

#[cfg(target_arch = "aarch64")]
impl Context {
    /// The call that the thread is returning from. By the time of a stop the result has replaced the first
    /// argument, and the kernel has forgotten the number. It does keep the argument, and `/proc` shows it once
    /// the number has been put back.
    pub fn finished_call(&self, task: Task) -> Option<Call> {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        let number = self.0[layout::NUMBER] as libc::c_long;
        if !super::calls::may_need_repair(number) || !self.is_leaving_call(task) {
            return None;
        }
        sys::transfer_registers(task.tid, NT_ARM_SYSTEM_CALL, &mut [number as u32], true);
        let line = std::fs::read_to_string(format!("/proc/{}/task/{}/syscall", task.pid, task.tid));
        sys::transfer_registers(task.tid, NT_ARM_SYSTEM_CALL, &mut [u32::MAX], true);
        let mut arguments = layout::ARGUMENTS.map(|position| self.0[position]);
        arguments[0] = u64::from_str_radix(line.ok()?.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()?;
        Some(Call { number, arguments })
    }

    /// Whether the thread was waiting in a call, or about to, and the stop has broken that off. The kernel has
    /// already moved such a thread back to the call, unless the call fails.
    pub fn was_waiting(&self, task: Task) -> bool {
        is_call_at(task, self.pc()) || self.result() == -i64::from(libc::EINTR) && self.is_leaving_call(task)
    }

    pub fn is_leaving_call(&self, task: Task) -> bool {
        is_call_at(task, self.pc().wrapping_sub(4))
    }

    pub fn is_leaving(&self, task: Task, number: libc::c_long) -> bool {
        self.0[layout::NUMBER] as libc::c_long == number && self.is_leaving_call(task)
    }

    /// Has the thread make `call` again.
    pub fn restarting(&self, call: Call) -> Self {
        self.calling_again(call)
    }
}
