//! Runs the target that `FUZZ_TARGET` names under libFuzzer, after writing its seeds to `corpus/NAME`.
#![no_main]

use calor_fuzz::{TARGETS, Target};
use std::sync::LazyLock;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET must name a target");
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("there is no target {name}"))
});

fn write_seeds() {
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(format!("corpus/{}/seed-{number}", TARGET.name), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |data: &[u8]| (TARGET.run)(data));
