//! What the names of functions say about a wait.

use crate::own::symbols::without_libc_prefix;
use calor_profile::WaitKind::{self, Child, Disk, Lock, Network, Sleep, Thread};

/// The frame that a Python thread has while it waits for the global interpreter lock.
pub(super) const GIL_WAIT: &str = "[waiting for the GIL]";

/// Parts of the names of the kernel's functions, separated by spaces.
const KERNEL: [(WaitKind, &str); 5] = [
    (Lock, "futex fcntl_setlk sys_flock semtimedop sys_semop rwsem_down mutex_lock"),
    (Sleep, "nanosleep sys_pause sigsuspend sigtimedwait"),
    (Child, "sys_wait kernel_wait do_wait kernel_clone vfork"),
    (
        Network,
        "epoll_wait epoll_pwait ep_poll do_select pselect sys_poll sys_ppoll pipe_read pipe_write fifo_open sock_ \
         inet_ tcp_ udp_ unix_ sys_accept sys_connect tty_ eventfd_ signalfd_ timerfd_read inotify_read fuse_",
    ),
    (
        Disk,
        "io_schedule fsync fdatasync folio_wait wait_on_page filemap_ ext4_ xfs_ btrfs_ f2fs_ nfs_ jbd2_ blk_ \
         submit_bio balance_dirty_pages swap_page io_getevents",
    ),
];

/// Whole names in the C library. `read` and `write` are not here, since they wait for whatever their file is.
const LIBRARY: [(WaitKind, &str); 5] = [
    (
        Lock,
        "pthread_mutex_lock pthread_mutex_timedlock pthread_rwlock_rdlock pthread_rwlock_wrlock lll_lock_wait \
         lll_lock_wait_private sem_wait sem_timedwait sem_clockwait new_sem_wait_slow64 futex_wait flock semop \
         pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait pthread_join pthread_clockjoin_ex \
         pthread_barrier_wait runtime.futex",
    ),
    (Sleep, "sleep usleep nanosleep clock_nanosleep pause sigsuspend sigwait sigtimedwait runtime.usleep"),
    (Child, "wait waitpid waitid wait3 wait4 vfork system pclose"),
    (
        Network,
        "poll ppoll select pselect epoll_wait epoll_pwait accept accept4 connect recv recvfrom recvmsg send sendto \
         sendmsg getaddrinfo",
    ),
    (Disk, "fsync fdatasync sync syncfs msync fallocate pread pread64 pwrite pwrite64"),
];

/// Words that tell what a futex is used for. The first list that a name has a word of counts.
const FUTEX_USES: [(WaitKind, &str); 3] = [
    (
        Thread,
        "cond condition condvar join clockjoin barrier channel mpsc mpmc queue future park parker notesleep \
         notetsleep",
    ),
    (Sleep, "sleep"),
    (Lock, LOCK_WORDS),
];
const LOCK_WORDS: &str = "lock locking mutex rwlock rdlock wrlock monitorenter";
/// A function that begins or ends with one of these is a program's own way to wait.
const WAITING_WORDS: &str =
    "wait timedwait sleep usleep msleep nanosleep lock mutex acquire latch futex park";

fn is_among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == word)
}

pub(super) fn kind_in_kernel(name: &str) -> Option<WaitKind> {
    let has_part = |parts: &str| parts.split_ascii_whitespace().any(|part| name.contains(part));
    KERNEL.iter().find(|(_, parts)| has_part(parts)).map(|&(kind, _)| kind)
}

/// Every use of a futex counts as a lock here, as it does in the kernel.
pub(super) fn kind_in_library(name: &str) -> Option<WaitKind> {
    let name = without_libc_prefix(name.split('@').next().unwrap_or(name));
    LIBRARY.iter().find(|(_, names)| is_among(names, name)).map(|&(kind, _)| kind)
}

/// What a function that waits on a futex uses it for.
pub(super) fn use_of_futex(name: &str) -> Option<WaitKind> {
    let words = words(&without_brackets(name));
    FUTEX_USES.iter().find(|(_, list)| words.iter().any(|word| is_among(list, word))).map(|&(kind, _)| kind)
}

pub(super) fn speaks_of_lock(name: &str) -> bool {
    words(&without_brackets(name)).iter().any(|word| is_among(LOCK_WORDS, word))
}

/// Whether a function only waits, as `WaitLatch` and `Mutex::lock` do. `heap_lock_tuple` does more.
pub(super) fn is_waiting_function(name: &str) -> bool {
    let words = words_of_last_part(name);
    [words.first(), words.last()].into_iter().flatten().any(|word| is_among(WAITING_WORDS, word))
}

/// Whether such a function says "wait", or is named for nothing else, as `Mutex::lock` is and `save_with_lock` is not.
pub(super) fn surely_only_waits(name: &str) -> bool {
    let words = words_of_last_part(name);
    words.iter().any(|word| word == "wait") || words.iter().all(|word| is_among(WAITING_WORDS, word))
}

pub(super) fn is_epoll(name: &str) -> bool {
    ["epoll", "ep_poll", "runtime.netpoll"].iter().any(|part| name.contains(part))
}

fn words_of_last_part(name: &str) -> Vec<String> {
    let plain = without_brackets(name);
    // A compiler's copies of a function have endings such as `.part.0`.
    let is_ending = |part: &str| {
        is_among("part isra cold constprop lto_priv llvm const", part) || !part.contains(char::is_alphabetic)
    };
    words(plain.rsplit([':', '.', ' ']).find(|part| !is_ending(part)).unwrap_or_default())
}

/// A name without its parameters and its type arguments, which name other things.
fn without_brackets(name: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0usize);
    for letter in name.chars() {
        match letter {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(letter),
            _ => {}
        }
    }
    plain
}

/// The words of a name in lower case: `lw`, `lock` and `acquire` for `LWLockAcquire`.
fn words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|part| !part.is_empty()) {
        let (letters, mut start) = (part.as_bytes(), 0);
        for at in 1..letters.len() {
            let has_lower_neighbour = letters[at - 1].is_ascii_lowercase()
                || letters.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            if letters[at].is_ascii_uppercase() && has_lower_neighbour {
                words.push(part[start..at].to_ascii_lowercase());
                start = at;
            }
        }
        words.push(part[start..].to_ascii_lowercase());
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_function_is_known_by_a_whole_word_at_either_end() {
        for name in
            ["LWLockAcquire", "pg_usleep", "db::Mutex::lock() const", "wait_for_reply.part.0", "Pool.acquire"]
        {
            assert!(is_waiting_function(name), "{name}");
        }
        for name in ["heap_lock_tuple", "read_block", "clock", "Lock::name", "add(Lock&)", "waiter", "", "é"]
        {
            assert!(!is_waiting_function(name), "{name}");
        }
    }
}
