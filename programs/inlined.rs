//! Works in a generic method that has an inlined callee and a semicolon in its name.

use std::hint::black_box;

trait Work {
    fn work(&self) -> u64;
}

#[inline(always)]
fn inner(steps: u64) -> u64 {
    (0..steps).fold(0, |sum, step| black_box(sum ^ step))
}

impl Work for [u8; 4] {
    #[inline(never)]
    fn work(&self) -> u64 {
        inner(u64::from(self[0]) * 100_000_000)
    }
}

fn main() {
    black_box(black_box([2u8; 4]).work());
}
