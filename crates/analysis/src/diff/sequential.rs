//! In which order `calor compare` runs two commands, and when it has seen enough.

use super::change::Change;
use super::run::RunSummary;
use super::sides::{Design, SeriesEnd, Sides};
use super::totals::gated_wall_time;

/// With fewer pairs, no result is clear enough to stop for.
pub const MIN_PAIRS: usize = 5;
/// A change that is known to be smaller than this share is as good as none.
const NEGLIGIBLE: f64 = 0.01;
/// How many times as long as its CPU time work may take on a crowded machine.
const MAX_STRETCH: f64 = 4.0;

/// The sides of the next two pairs of runs. Each side goes first once, so a steady drift of the machine cancels,
/// and a coin says which starts, so no rhythm of the machine can keep in step.
pub fn next_two_pairs(coin: bool) -> [[usize; 2]; 2] {
    if coin { [[0, 1], [1, 0]] } else { [[1, 0], [0, 1]] }
}

/// Whether the pairs so far settle the verdict, or with a `limit` whether the growth is above that share. It may
/// be asked after every pair, since it rests on intervals that hold at all times at once.
pub fn is_clear(runs: [&[RunSummary]; 2], limit: Option<f64>) -> bool {
    let sides = Sides { design: Design::Pairs(SeriesEnd::Early), ..Sides::new(runs) };
    if runs[0].len() < MIN_PAIRS {
        return false;
    }
    let Ok(event) = sides.main_event() else { return false };
    let total = sides.total(event);
    let measures = sides.measures();
    let wall = gated_wall_time(event, &measures);
    let mut both = [Some(&total), wall].into_iter().flatten();

    if let Some(limit) = limit {
        let is_above = |change: &Change| change.interval.low > limit * change.before;
        let is_below = |change: &Change| change.interval.high < limit * change.before;
        return both.clone().any(is_above) || both.all(is_below);
    }
    // More waiting is a verdict too. A change of wall time that CPU time may explain waits for that to be clear.
    total.is_significant()
        || wall.is_some_and(|wall| is_waiting(wall, &total))
        || both.all(|change| change.interval.max_size() < NEGLIGIBLE * change.before)
}

/// Whether wall time has changed by more than the change of CPU time can explain.
pub(super) fn is_waiting(wall: &Change, cpu: &Change) -> bool {
    wall.difference().abs() - wall.margin() > MAX_STRETCH * cpu.interval.max_size()
}
