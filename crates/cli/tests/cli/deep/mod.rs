//! Stacks that the kernel's copy does not hold.
