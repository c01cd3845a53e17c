//! Finds a function's caller from its registers and its stack.
//!
//! Optimised code keeps no chain of frame pointers. Instead the compiler leaves a table that says, for
//! each instruction, how far above the stack pointer the caller's frame begins (the *CFA*), and where
//! the return address and the caller's registers were put:
//!
//! ```text
//!          │ caller's frame  │
//!   CFA ─▶ ├─────────────────┤   CFA = sp + 56, at this instruction
//!          │ return address  │ ╮
//!          │ saved registers │ ╯ the save area: written once, and unchanged until the call returns
//!          │ locals          │
//!   sp  ─▶ ╰─────────────────╯
//! ```
//!
//! Reading the table means running a small program, so [`Tables::rule_at`] boils the answer down to a
//! [`Rule`] that callers can cache. A step changes the registers only if it succeeds, so a walk that
//! runs out of memory can go on in other memory. Nothing allocates once the [`Tables`] and the
//! [`Scratch`] exist.

mod address;
mod arch;
mod full;
mod memory;
mod registers;
mod retpoline;
mod row;
mod rule;
mod step;
mod tables;

pub use address::{Address, FileOffset, LinkAddress, Pc, ProcessAddress};
pub use arch::Arch;
pub use memory::{Memory, StackCopy};
pub use registers::Registers;
pub use retpoline::{RetpolineCall, RetpolineEnd, may_be_rule_of_retpoline};
pub use rule::{CompactRule, FrameLinks, Rule, Stop, frame_pointer_step, signal_step};
pub use step::{Step, choose_step};
pub use tables::{Scratch, Section, Sections, Tables};
