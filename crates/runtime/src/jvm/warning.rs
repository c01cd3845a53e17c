//! What a Java profile lacks, and why.

use super::KNOWN_VERSIONS;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JvmWarning {
    UnknownVersion(u64),
    /// The version is known, but its tables lack something.
    UnknownBuild(u64),
    /// Many samples were in compiled code for which the machine has not kept the inlined method or the line.
    CoarseScopes,
    /// A virtual thread has been resumed with only its innermost frames on the stack.
    VirtualThreads,
}

impl fmt::Display for JvmWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (oldest, newest) = KNOWN_VERSIONS.into_inner();
        let consequence =
            format!("so its stacks are native. Calor reads the releases of OpenJDK {oldest} to {newest}.");
        match self {
            Self::UnknownVersion(version) => write!(out, "Java {version} is unknown, {consequence}"),
            Self::UnknownBuild(version) => write!(out, "This build of Java {version} is unknown, {consequence}"),
            Self::VirtualThreads => out.write_str(
                "Stacks of Java's virtual threads are cut where their outer frames are still in the heap. No flag helps.",
            ),
            Self::CoarseScopes => out.write_str(
                "Some of Java's time has no line, and counts for the method that its code was inlined in. For all \
                 inlined methods and lines, start Java with `-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints`.",
            ),
        }
    }
}

impl calor_profile::Warning for JvmWarning {}
