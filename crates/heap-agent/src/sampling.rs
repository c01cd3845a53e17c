//! Chooses the allocations to sample, and says how many each stands for.
//!
//! This is stratified sampling. A thread's blocks are sorted into classes by the power of two of their size, and the
//! bytes of a class are laid end to end and cut into strata of one *interval* each. One random byte of each stratum
//! is sampled, and the block that holds it stands for the whole stratum:
//!
//! ```text
//! blocks   ▕──▏▕───▏▕──▏▕──▏▕───▏▕──▏▕───▏▕──▏▕──▏▕───▏
//! strata   ├─────────•──────┼──•─────────────┼────────•───────┤
//! ```
//!
//! Every byte has the same chance, so totals have no bias, whatever pattern the program allocates in. They vary
//! less than with one random countdown: a leak whose size is unlike that of other blocks is measured to within one
//! interval. Blocks of an interval or more are all kept, and stand for themselves.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

/// The last class has all blocks from 8 MB on, which are always kept.
const CLASSES: usize = 24;
/// Two strata of this length can be counted down in 32 bits.
const MAX_INTERVAL: usize = 1 << 30;

/// The bytes from which a figure is within 10% of the truth, 19 times out of 20. Its standard error is 5% at most.
pub fn accurate_from(interval: u64) -> u64 {
    400 * interval
}

/// What a sampled block stands for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weight {
    /// How many bytes.
    pub bytes: u64,
    /// In how many blocks.
    pub blocks: f64,
}

#[derive(Default)]
struct Stratum {
    /// The bytes from here to the sampled one.
    before_sample: Cell<u32>,
    /// The bytes from that to the stratum's end.
    after_sample: Cell<u32>,
    /// 0 while all blocks of the class are kept, and before its first.
    len: Cell<u32>,
}

/// One thread's distance from its next samples. Zeros are a fresh one.
#[derive(Default)]
pub struct Countdown {
    strata: [Stratum; CLASSES],
    random: Cell<u64>,
}

#[inline(always)]
fn class_of(size: usize) -> usize {
    ((size | 1).ilog2() as usize).min(CLASSES - 1)
}

impl Countdown {
    /// Counts an allocation. If this is false, it is not counted yet, and must be given to [`sample`](Self::sample).
    #[inline(always)]
    pub fn passes(&self, size: usize) -> bool {
        let before_sample = &self.strata[class_of(size)].before_sample;
        let passes = size < before_sample.get() as usize;
        if passes {
            // A block counts as one byte longer, so that empty ones are sampled too.
            before_sample.set(before_sample.get() - size as u32 - 1);
        }
        passes
    }

    /// Counts an allocation that has not passed, and says what it stands for if it is sampled. `entropy` is any
    /// number that differs from run to run, such as the time.
    pub fn sample(&self, size: usize, interval: usize, entropy: u64) -> Option<Weight> {
        let (class, interval) = (class_of(size), interval.min(MAX_INTERVAL));
        let stratum = &self.strata[class];
        let keeps_all = class == CLASSES - 1 || 2 << class > interval;
        if stratum.len.get() == 0 {
            if keeps_all {
                return Some(Weight { bytes: size as u64, blocks: 1.0 });
            }
            self.begin(stratum, 0, interval, entropy);
        }
        let (mut uncounted, mut sampled_bytes) = (size as u32 + 1, 0);
        while uncounted > stratum.before_sample.get() {
            uncounted -= stratum.before_sample.get() + 1;
            sampled_bytes += u64::from(stratum.len.get());
            if keeps_all {
                stratum.len.set(0);
                stratum.before_sample.set(0);
                uncounted = 0;
            } else {
                self.begin(stratum, stratum.after_sample.get(), interval, entropy);
            }
        }
        stratum.before_sample.set(stratum.before_sample.get().saturating_sub(uncounted));
        if sampled_bytes == 0 {
            return None;
        }
        let blocks = sampled_bytes as f64 / (size + 1) as f64;
        Some(Weight { bytes: (blocks * size as f64 + 0.5) as u64, blocks })
    }

    /// Lets blocks of about this size pass for a long while.
    pub fn suspend(&self, size: usize) {
        self.strata[class_of(size)].before_sample.set(u32::MAX);
    }

    /// Makes it a fresh one again.
    pub fn reset(&self) {
        for stratum in &self.strata {
            stratum.before_sample.set(0);
            stratum.len.set(0);
        }
    }

    /// Begins the stratum that starts `distance` bytes from here.
    fn begin(&self, stratum: &Stratum, distance: u32, interval: usize, entropy: u64) {
        let offset = (((self.next_random(entropy) >> 32) * interval as u64) >> 32) as u32;
        stratum.before_sample.set(distance + offset);
        stratum.after_sample.set(interval as u32 - offset - 1);
        stratum.len.set(interval as u32);
    }

    /// The generator is wyrand.
    fn next_random(&self, entropy: u64) -> u64 {
        let state = match self.random.get() {
            0 => entropy ^ (core::ptr::from_ref(self) as u64).rotate_left(32),
            state => state.wrapping_add(0x2d35_8dcc_aa6c_78a5),
        };
        self.random.set(state);
        let product = u128::from(state) * u128::from(state ^ 0x8bb8_4b93_962e_acc9);
        product as u64 ^ (product >> 64) as u64
    }
}

/// The interval of a process. Unless it is fixed, it follows how fast the process allocates, so that a program is
/// measured as finely as some 2,000 samples a second allow. Threads update it without a lock, and may overwrite
/// each other's updates, which costs no accuracy.
pub struct Interval {
    bytes: AtomicUsize,
    /// 0 if the interval adapts.
    fixed: AtomicUsize,
    recent_bytes: AtomicU64,
    updated_ns: AtomicU64,
}

impl Interval {
    const SHORTEST: u64 = 256;
    const USUAL_LONGEST: u64 = 128 << 10;
    /// Only a process that would otherwise give over 30,000 samples a second gets past the usual longest.
    const LONGEST: u64 = 4 << 20;
    /// The interval is this fraction of what was allocated recently.
    const SAMPLES_PER_WINDOW: u64 = 1024;
    const MAX_SAMPLES_PER_WINDOW: u64 = 16 * Self::SAMPLES_PER_WINDOW;
    /// The time over which earlier allocations fade.
    const WINDOW_NS: f64 = 5e8;

    /// One that adapts.
    #[expect(clippy::new_without_default, reason = "it is only made for statics")]
    pub const fn new() -> Self {
        Self {
            bytes: AtomicUsize::new(Self::SHORTEST as usize),
            fixed: AtomicUsize::new(0),
            recent_bytes: AtomicU64::new(0),
            updated_ns: AtomicU64::new(0),
        }
    }

    /// Starts anew, with a fixed number of bytes or adapting.
    pub fn restart(&self, fixed: Option<usize>) {
        self.fixed.store(fixed.unwrap_or(0), Relaxed);
        self.bytes.store(fixed.unwrap_or(Self::SHORTEST as usize), Relaxed);
        self.recent_bytes.store(0, Relaxed);
    }

    /// Its length in bytes.
    pub fn get(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Takes in a sample that was as costly as `cost` ordinary ones.
    pub fn update(&self, weight: Weight, cost: u64, now_ns: u64) {
        if self.fixed.load(Relaxed) != 0 {
            return;
        }
        let elapsed = now_ns.saturating_sub(self.updated_ns.swap(now_ns, Relaxed)) as f64;
        let faded = self.recent_bytes.load(Relaxed) as f64 * Self::WINDOW_NS / (Self::WINDOW_NS + elapsed);
        // One huge block costs one sample, and must not coarsen all that follow.
        let recent = faded as u64 + weight.bytes.min(4 * self.get() as u64) * cost;
        self.recent_bytes.store(recent, Relaxed);
        let usual = (recent / Self::SAMPLES_PER_WINDOW).clamp(Self::SHORTEST, Self::USUAL_LONGEST);
        let interval = (recent / Self::MAX_SAMPLES_PER_WINDOW).clamp(usual, Self::LONGEST);
        self.bytes.store(interval as usize, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The estimated bytes of each of `sizes`, which are allocated in turn, `rounds` times.
    fn estimate<const N: usize>(sizes: [usize; N], rounds: usize, interval: usize, seed: u64) -> [u64; N] {
        let (countdown, mut totals) = (Countdown::default(), [0; N]);
        countdown.random.set(seed);
        for _ in 0..rounds {
            for (size, total) in sizes.into_iter().zip(&mut totals) {
                if !countdown.passes(size) {
                    *total += countdown.sample(size, interval, 0).map_or(0, |weight| weight.bytes);
                }
            }
        }
        totals
    }

    #[test]
    fn a_size_of_its_own_is_measured_to_within_one_interval_and_a_large_one_exactly() {
        for seed in 1..20 {
            let [small, medium, large] = estimate([100, 1000, 70_000], 10_000, 65_536, seed);
            assert!(small.abs_diff(1_000_000) <= 65_536 && medium.abs_diff(10_000_000) <= 65_536, "{seed}");
            assert_eq!(large, 700_000_000);
        }
    }

    #[test]
    fn a_pattern_whose_period_is_the_interval_brings_no_bias() {
        for total in estimate([1023; 4], 100_000, 4096, 1) {
            assert!(total.abs_diff(102_300_000) < 2_000_000, "{total}");
        }
    }

    #[test]
    fn a_thread_that_allocates_less_than_an_interval_is_right_on_average() {
        let total: u64 = (1..=20_000).map(|seed| estimate([100], 10, 4096, seed)[0]).sum();
        assert!(total.abs_diff(20_000_000) < 1_000_000, "{total}");
    }
}
