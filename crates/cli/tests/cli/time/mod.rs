//! Every weight is where it was spent: with the right thread, at the right time, and on no CPU unless that is known.

mod events;
mod modes;
mod survivors;
mod threads;

use crate::lab::{Lab, Stacks};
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

fn open(lab: &Lab, file: &str) -> Profile {
    calor_store::read(std::fs::File::open(lab.path(file)).unwrap()).unwrap()
}
