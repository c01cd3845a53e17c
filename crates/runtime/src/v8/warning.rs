//! Why V8's heap is not read.

use std::fmt;

/// Both of V8's version numbers.
pub(super) type Version = (u64, u64);

/// A version or a build of V8 whose layout is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct UnknownV8(pub Version);

impl fmt::Display for UnknownV8 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.0;
        write!(
            out,
            "Calor cannot read this build of V8 {major}.{minor}: it knows those of Node 18, 20, 22 and 24 to 26. So \
             JavaScript has fewer lines and inlined functions, and has names only if Calor starts Node or attaches \
             with --node-inspector."
        )
    }
}

impl calor_profile::Warning for UnknownV8 {}
