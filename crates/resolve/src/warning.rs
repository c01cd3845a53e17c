//! What can keep the resolver from naming a module's frames.

use std::fmt;

/// Each holds the path of the module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ResolveWarning {
    Unreadable(String),
    Overwritten(String),
}

impl fmt::Display for ResolveWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(path) => {
                write!(out, "{path} could not be read as the ELF file that was mapped, so it has no names.")
            }
            Self::Overwritten(path) => {
                write!(out, "{path} was overwritten before all its frames were named.")
            }
        }
    }
}

impl calor_profile::Warning for ResolveWarning {
    fn unnamed_module(&self) -> Option<&str> {
        let (Self::Unreadable(path) | Self::Overwritten(path)) = self;
        Some(path)
    }
}
