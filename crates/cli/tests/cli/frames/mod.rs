//! Code with odd or missing unwind tables, and names that could mislead.
