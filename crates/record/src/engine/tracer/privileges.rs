//! A set-user-id program that a traced thread starts runs without its privileges. It is started again, untraced,
//! before it has run an instruction.

use super::calls::Call;
use super::context::{CALL_INSTRUCTION, Context};
use super::sys;
use crate::system::{read_memory, write_memory};
use calor_perf_event::Task;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

/// The kernel's limit on a command's arguments and variables is below this.
const MAX_START_BYTES: u64 = 8 << 20;
/// The vDSO has a system call in its first pages.
const VDSO_BYTES: usize = 16 << 10;

/// Whether the program that a process has just become would have had more rights than its caller.
pub(super) fn are_due(pid: u32) -> bool {
    let path = format!("/proc/{pid}/exe");
    std::fs::metadata(&path).is_ok_and(|file| file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
        || sys::attribute(&path, c"security.capability").is_some()
}

/// For a thread that is stopped on its way out of `execve`, the registers with which it makes the same call.
pub(super) fn starting_again(task: Task, context: &Context) -> Option<Context> {
    // A new stack holds the number of arguments, the arguments, the variables, and the auxiliary vector.
    let mut words = (context.sp()..context.sp() + MAX_START_BYTES).step_by(8).map_while(|address| {
        let mut word = [0; 8];
        (read_memory(task, address, &mut word) == 8).then_some(u64::from_ne_bytes(word))
    });
    let count = words.next()?;
    let (arguments, variables) = (context.sp() + 8, context.sp() + 8 * (count + 2));
    words.nth(count as usize)?;
    words.find(|&word| word == 0)?;
    let (mut path, mut vdso) = (None, None);
    loop {
        match (words.next()?, words.next()?) {
            (libc::AT_NULL, _) => break,
            (libc::AT_EXECFN, address) => path = Some(address),
            (libc::AT_SYSINFO_EHDR, address) => vdso = Some(address),
            _ => {}
        }
    }
    let path =
        path.filter(|&path| names_the_program(task, path)).or_else(|| write_own_path(task, context))?;
    let vdso = vdso?;
    let mut code = vec![0; VDSO_BYTES];
    read_memory(task, vdso, &mut code);
    let offset = code.chunks(CALL_INSTRUCTION.len()).position(|bytes| bytes == CALL_INSTRUCTION)?;
    let call = Call { number: libc::SYS_execve, arguments: [path, arguments, variables, 0, 0, 0] };
    Some(context.calling(call, vdso + (offset * CALL_INSTRUCTION.len()) as u64))
}

/// Puts the path of the program's file on the stack, and returns its address. A script's name is among the arguments already.
fn write_own_path(task: Task, context: &Context) -> Option<u64> {
    let mut path = std::fs::read_link(format!("/proc/{}/exe", task.pid)).ok()?.into_os_string().into_vec();
    path.push(0);
    let address = context.scratch() - path.len() as u64;
    (write_memory(task, address, &path) && names_the_program(task, address)).then_some(address)
}

/// False if the path at `address` is a script's, or goes by a descriptor that has been closed.
fn names_the_program(task: Task, address: u64) -> bool {
    let mut bytes = vec![0; libc::PATH_MAX as usize];
    read_memory(task, address, &mut bytes);
    let Ok(path) = std::ffi::CStr::from_bytes_until_nul(&bytes) else { return false };
    let path = path.to_string_lossy();
    let base = if path.starts_with('/') { "root" } else { "cwd" };
    let identity = |path: String| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let program = identity(format!("/proc/{}/exe", task.pid));
    program.is_some() && program == identity(format!("/proc/{}/{base}/{path}", task.pid))
}
