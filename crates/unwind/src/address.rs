//! The kinds of address that one instruction has.
//!
//! The values of registers and the words on a stack stay `u64`: they become addresses of code only when a walk
//! takes them for one.

use std::fmt::{self, Debug};
use std::hash::Hash;

/// An address of any one kind.
pub trait Address: Copy + Ord + Hash + Debug {
    /// The address with this number.
    fn new(value: u64) -> Self;

    /// Its number.
    fn get(self) -> u64;

    /// The address that lies `distance` bytes further on. It wraps around, since a bad stack may hold anything.
    #[inline]
    fn plus(self, distance: i64) -> Self {
        Self::new(self.get().wrapping_add_signed(distance))
    }
}

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u64);

        impl Address for $name {
            #[inline]
            fn new(value: u64) -> Self {
                Self(value)
            }

            #[inline]
            fn get(self) -> u64 {
                self.0
            }
        }

        impl Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(out, "{}({:#x})", stringify!($name), self.0)
            }
        }
    };
}

address! {
    /// An address in a running process. It depends on where the file was mapped.
    ProcessAddress
}

address! {
    /// A position in a binary's file. A profile stores this for each frame.
    FileOffset
}

address! {
    /// An address as a binary's symbols, unwind tables and DWARF have it, and as `objdump` shows it.
    LinkAddress
}

/// Where a frame stands in its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pc<A = LinkAddress> {
    /// It was interrupted before the instruction at this address.
    Instruction(A),
    /// It is in the call that returns to this address.
    ReturnAddress(A),
}

impl<A: Address> Pc<A> {
    /// The instruction pointer or the return address itself.
    #[inline]
    pub fn address(self) -> A {
        match self {
            Self::Instruction(address) | Self::ReturnAddress(address) => address,
        }
    }

    /// An address inside the instruction, and so inside the function. A return address may belong to the next.
    #[inline]
    pub fn inside(self) -> A {
        match self {
            Self::Instruction(address) => address,
            Self::ReturnAddress(address) => address.plus(-1),
        }
    }

    /// Whether the frame is in a call.
    #[inline]
    pub fn is_return(self) -> bool {
        matches!(self, Self::ReturnAddress(_))
    }

    /// The same pc in another address space, given what [`inside`](Self::inside) is there.
    #[inline]
    pub fn translated<B: Address>(self, inside: B) -> Pc<B> {
        match self {
            Self::Instruction(_) => Pc::Instruction(inside),
            Self::ReturnAddress(_) => Pc::ReturnAddress(inside.plus(1)),
        }
    }
}
