//! The threads and mappings of a recorded process, whichever engine tells of them.

/// A thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Task {
    /// Its process's id.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

/// What a thread did at a context switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// It got a CPU.
    In,
    /// It gave its CPU up, to wait for something.
    Blocked,
    /// It could have run on.
    Preempted,
}

/// How a mapped file can be told from another of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    /// By its GNU build id.
    BuildId(Vec<u8>),
    /// By its inode number and, where the file system has one, the inode's generation.
    Inode(u64, u64),
    /// It cannot: old kernels gave only the name.
    Unknown,
}

/// Executable memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// Where `start` is in the file.
    pub offset: u64,
    /// The file as the process sees it, or a name such as `[vdso]` or `//anon`. It need not be UTF-8.
    pub path: Vec<u8>,
    /// Which file it was.
    pub identity: FileIdentity,
}

impl Mapping {
    /// Whether no file, and not the vDSO, is behind it.
    pub fn is_anonymous(&self) -> bool {
        let special = [&b"//"[..], b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        let is_file = self.path.starts_with(b"/") && !special.iter().any(|name| self.path.starts_with(name));
        !is_file && self.path != b"[vdso]"
    }

    /// The path without the kernel's remark that the file has been deleted.
    pub fn file_path(&self) -> &[u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path)
    }
}
