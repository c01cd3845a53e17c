//! Runs each fuzz target on its seeds and on some damaged copies of them.

use calor_fuzz::TARGETS;
use fastrand::Rng;

const DAMAGED_COPIES: usize = 200;

/// Changes, removes or repeats a few bytes, or cuts off the end.
fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len());
    let end = bytes.len().min(at + random.usize(1..16));
    match random.u8(..5) {
        0 => bytes[at] = random.u8(..),
        1 => bytes[at..end].fill(random.choice([0, 0xff, b'9']).unwrap()),
        2 => drop(bytes.drain(at..end)),
        3 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        _ => bytes.truncate(at),
    }
}

#[test]
fn no_target_fails_on_its_seeds_or_on_damaged_copies_of_them() {
    for target in TARGETS {
        let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
        assert!(!seeds.is_empty(), "{} has no seeds", target.name);
        let mut inputs = seeds.clone();
        for seed in seeds.iter().cycle().take(DAMAGED_COPIES) {
            let mut input = seed.clone();
            damage(&mut input, &mut random);
            inputs.push(input);
        }
        for input in inputs {
            if std::panic::catch_unwind(|| (target.run)(&input)).is_err() {
                let path = format!("{}/fuzz-{}", env!("CARGO_TARGET_TMPDIR"), target.name);
                std::fs::write(&path, input).unwrap();
                panic!("{} failed on the input in {path}", target.name);
            }
        }
    }
}
