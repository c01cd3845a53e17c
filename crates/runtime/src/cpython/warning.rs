//! Why a Python program has only native stacks.

use super::layout::Version;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PythonWarning {
    /// It is older than 3.9.
    OldVersion,
    /// Its layout is not known, or it lacks a symbol or a table that reading it takes.
    UnknownBuild(Version),
    /// Its threads are not being stopped.
    NoStops,
}

const KNOWN: &str = "Calor reads the releases of CPython 3.9 to 3.15.";

impl fmt::Display for PythonWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OldVersion => write!(out, "This Python is older than 3.9, so its stacks are native. {KNOWN}"),
            Self::UnknownBuild(version) => {
                write!(out, "This build of Python {version} is unknown, so its stacks are native. {KNOWN}")
            }
            Self::NoStops => out.write_str(
                "Some Python stacks show the interpreter in place of the Python functions. Calor needs root for those, \
                 or has to stop the thread, which -a, -G, --every and --disable-callstack-expand rule out. Record that \
                 process by itself, as with `calor record -p PID`, and if that is not enough add `--engine ptrace`. With \
                 --heap this concerns only resident-bytes, and `-X perf` of Python 3.12 or later cures it.",
            ),
        }
    }
}

impl calor_profile::Warning for PythonWarning {}
