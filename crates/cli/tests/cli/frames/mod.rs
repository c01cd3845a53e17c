//! Code with odd or missing unwind tables, and names that could mislead.

mod moved_text;
mod names;
mod tables;
