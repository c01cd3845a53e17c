//! Every weight is where it was spent: with the right thread, at the right time, and on no CPU unless that is known.

mod events;
mod files;
mod modes;
mod survivors;
mod threads;

use crate::sandbox::{Sandbox, Stacks, succeed};
use calor_profile::Profile;
use std::collections::HashMap;

/// The weight of each thread id, in stacks that `--threads` has given their first frames.
fn by_tid(stacks: &Stacks) -> HashMap<u32, u64> {
    let mut weights = HashMap::new();
    for (stack, weight) in &stacks.0 {
        let (_, rest) = stack.split_once("(tid ").unwrap();
        *weights.entry(rest.split(')').next().unwrap().parse().unwrap()).or_default() += weight;
    }
    weights
}

fn open(sandbox: &Sandbox, file: &str) -> Profile {
    calor_store::read(std::fs::File::open(sandbox.path(file)).unwrap()).unwrap()
}

/// Runs a line as the user who runs the tests, and lets an ordinary user read the profile. Returns its output.
fn record_as_root(sandbox: &Sandbox, line: &str) -> String {
    let printed = succeed(&mut sandbox.as_anyone(line)).0;
    sandbox.setup("chmod 644 profile.calor");
    printed
}
