//! Other tools' profile formats, a module each.

pub mod folded;
