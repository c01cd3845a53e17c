//! Works out what to copy of a thread's stacks, from the addresses that its walks have lacked.

use crate::engine::memory::{MAX_STACK, Mappings, RED_ZONE};

/// While a thread is on a signal's stack, its own is copied from this far below the address that a walk has lacked.
const SLACK_BYTES: u64 = 64 << 10;

/// `struct thread` of `copy.c`, without its first two fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct StackRecipe {
    home_start: u64,
    home_end: u64,
    min_depth: u64,
    reach: u64,
    home_from: u64,
}

impl StackRecipe {
    /// It copies nothing yet. The kernel's copy has `kernel_bytes`.
    pub fn new(kernel_bytes: u64) -> Self {
        Self { min_depth: kernel_bytes, ..Self::default() }
    }

    pub fn words(&self, one_in: u32) -> [u64; 7] {
        [
            one_in.into(),
            one_in.into(),
            self.home_start,
            self.home_end,
            self.min_depth,
            self.reach,
            self.home_from,
        ]
    }

    fn is_home(&self, address: u64) -> bool {
        (self.home_start..self.home_end).contains(&address)
    }

    /// Where the thread's own stack ends, if `sp` is in it.
    pub fn end_of_home(&self, sp: u64) -> Option<u64> {
        self.is_home(sp).then_some(self.home_end)
    }

    /// How many bytes it copies with this stack pointer.
    pub fn bytes_at(&self, sp: u64) -> u64 {
        if self.is_home(sp) {
            return Some(self.home_end - sp).filter(|&depth| depth > self.min_depth).unwrap_or(0);
        }
        self.reach + if self.home_from == 0 { 0 } else { self.home_end - self.home_from }
    }

    /// Whether it copies `address` with this stack pointer.
    pub fn covers(&self, sp: u64, address: u64) -> bool {
        let above = if self.is_home(sp) { self.home_end - sp } else { self.reach };
        let is_near = (sp.saturating_sub(RED_ZONE as u64)..sp.saturating_add(above)).contains(&address);
        let is_at_home =
            !self.is_home(sp) && self.home_from != 0 && (self.home_from..self.home_end).contains(&address);
        self.bytes_at(sp) > 0 && (is_near || is_at_home)
    }

    /// Takes the stack that has `address` for the thread's own, if it is one with a known end.
    pub fn settle_at(&mut self, address: u64, mappings: &Mappings) -> bool {
        let Some(stack) = mappings.stack_around(address) else { return false };
        if stack.end != self.home_end {
            (self.home_start, self.home_end, self.home_from) = (stack.start, stack.end, 0);
        }
        true
    }

    /// Has `address` copied from now on, if it is part of a stack.
    pub fn cover(&mut self, sp: u64, address: u64, mappings: &Mappings) {
        let stack_of = |address| mappings.stack_around(address);
        let distance = address.wrapping_sub(sp);
        if stack_of(address) != stack_of(sp) && self.settle_at(address, mappings) {
            let from = address.saturating_sub(SLACK_BYTES).max(self.home_start);
            self.home_from = if self.home_from == 0 { from } else { self.home_from.min(from) };
        } else if sp.wrapping_sub(address) <= RED_ZONE as u64 {
            (self.min_depth, self.reach) = (0, self.reach.max(1));
            self.settle_at(sp, mappings);
        } else if distance <= MAX_STACK as u64 && !self.settle_at(sp, mappings) {
            self.reach = self.reach.max(2 * distance);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_target::proc::parse_areas;

    const KB: u64 = 1 << 10;
    const HEAP: u64 = 0x1000_0000;
    const END: u64 = 0x7ffc_0000_0000;

    fn after(sp: u64, lacked: u64) -> StackRecipe {
        let maps = "10000000-20000000 rw-p 00000000 00:00 0 [heap]\n7ffbfff00000-7ffc00000000 rw-p 00000000 00:00 0 [stack]";
        let mut recipe = StackRecipe::new(62 * KB);
        assert!(!recipe.covers(sp, lacked));
        recipe.cover(sp, lacked, &Mappings(parse_areas(maps.as_bytes())));
        recipe
    }

    #[test]
    fn a_deep_stack_is_copied_to_its_end_and_only_while_it_is_deep() {
        let recipe = after(END - 100 * KB, END - 30 * KB);
        assert_eq!([100, 3000, 60].map(|depth| recipe.bytes_at(END - depth * KB) / KB), [100, 3000, 0]);
    }

    #[test]
    fn a_signals_stack_a_coroutines_and_the_red_zone_are_covered_and_a_wild_address_is_not() {
        for (sp, lacked) in [(HEAP, END - 2 * KB), (HEAP, HEAP + 70 * KB), (END - KB, END - KB - 2)] {
            assert!(after(sp, lacked).covers(sp, lacked), "{sp:x} {lacked:x}");
        }
        assert_eq!(after(END - KB, 0x42), StackRecipe::new(62 * KB));
    }
}
