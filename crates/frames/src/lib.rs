//! Works out a function's frame from its own instructions, where there is no unwind table.
//!
//! Instructions are executed on symbolic values, such as "the stack pointer plus 24" or "the word that rbp
//! points to". There are two ways to get from that to a [`FrameRule`]:
//!
//! - `epilogue` runs from the pc to a return. It needs no symbols, and copes with any way of restoring the
//!   stack pointer.
//! - `prologue` runs from the function's entry to the pc. It serves functions that never return.
//!
//! Where neither is certain there is no rule. Even so a rule rests on assumptions about code that was not
//! read, so whoever uses one should check the caller that it gives with [`Analysis::may_lead_to`].
//!
//! Questions are asked by link-time address. Inside, the decoders count in plain numbers, all of that one kind.
//!
//! [`Lookahead`] is for a runtime that knows its own generated code, and works on one sample's values instead.
//!
//! Unlike `calor-unwind`, this crate allocates, and so cannot be used in a signal handler.

mod aarch64;
mod analysis;
mod binary;
mod branches;
mod callees;
mod calls;
mod epilogue;
mod exceptions;
mod instruction;
mod lookahead;
mod prologue;
mod roots;
mod rule;
mod state;
mod x86_64;

pub use analysis::{Analysis, Analyzer, NoSymbols, Symbols, Text};
pub use branches::{Branch, branches};
pub use callees::{callees, has_entered_thunk};
pub use lookahead::{Landmark, Lookahead, Machine, NoLandmark};
pub use rule::FrameRule;
