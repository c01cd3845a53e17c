//! Comparisons of runs that are drawn from a pool, by the code of `calor diff` and `calor compare`.

use super::pool::{CHANGED, Round};
use anyhow::Result;
use calor_analysis::diff::{Design, Report, RunSummary, SeriesEnd, Sides, Verdict, is_clear, words};
use fastrand::Rng;

/// The default of `calor compare --max-time`.
const MAX_TIME_NS: u64 = 60_000_000_000;
/// About what starting the recorder and reading its file add to a run.
const OVERHEAD_NS: u64 = 100_000_000;

/// In what percentage of some comparisons each thing happened.
#[derive(Default)]
pub struct Rates {
    /// The total was marked as changed, either way.
    pub total: f64,
    /// The total was marked as slower.
    pub total_slower: f64,
    /// Some function was marked as changed.
    pub any_function: f64,
    /// The function that was changed came first, and was marked as slower.
    pub right_function: f64,
    /// Both that, and the total was marked as slower.
    pub both: f64,
    /// The mean change of the function that was changed, in percent of the total before.
    pub change: f64,
    /// The mean number of runs a side.
    pub runs: f64,
}

/// The rates of so many comparisons.
pub fn rates(trials: usize, mut trial: impl FnMut(&mut Rng) -> Result<Report>) -> Result<Rates> {
    let (mut rates, mut random) = (Rates::default(), Rng::with_seed(1));
    let percent = |happened: bool| 100.0 * f64::from(happened) / trials as f64;
    for _ in 0..trials {
        let report = trial(&mut random)?;
        if let Some(flaw) = report.flaws.first() {
            anyhow::bail!("{flaw}");
        }
        let (diff, first) = (&report.main, words::ranked(&report.main).first().copied());
        let is_slower = diff.total.verdict == Verdict::Grown;
        let is_right = first.is_some_and(|it| it.name == CHANGED && it.verdict == Verdict::Grown);
        rates.total += percent(diff.total.is_significant());
        rates.total_slower += percent(is_slower);
        rates.any_function += percent(
            first.is_some_and(|it| it.is_significant())
                || !diff.with_callees.is_empty()
                || !diff.own_code.is_empty(),
        );
        rates.right_function += percent(is_right);
        rates.both += percent(is_right && is_slower);
        let changed = diff.functions.iter().find(|it| it.name == CHANGED);
        rates.change += changed.map_or(0.0, |it| percent(true) * it.difference() / diff.total.before);
        rates.runs += report.runs[0] as f64 / trials as f64;
    }
    Ok(rates)
}

/// `diff` of unchanged runs from anywhere in the pool.
pub fn unchanged(pool: &[Round], runs: usize, random: &mut Rng) -> Result<Report> {
    let mut rounds: Vec<_> = pool.iter().collect();
    random.shuffle(&mut rounds);
    let drawn: Vec<_> = rounds[..2 * runs].iter().map(|round| round.unchanged.clone()).collect();
    Ok(Sides::new([&drawn[..runs], &drawn[runs..]]).report()?)
}

/// `diff` of five unchanged runs in a row, and the next five.
pub fn unchanged_apart(pool: &[Round], random: &mut Rng) -> Result<Report> {
    let rounds = &pool[random.usize(..=pool.len() - 10)..][..10];
    let runs: Vec<_> = rounds.iter().map(|round| round.unchanged.clone()).collect();
    Ok(Sides::new([&runs[..5], &runs[5..]]).report()?)
}

/// `diff` of five runs a side that took turns, with the change of 30%.
pub fn plus_30(pool: &[Round], random: &mut Rng) -> Result<Report> {
    let mut pairs: Vec<_> =
        pool.iter().filter_map(|it| Some((&it.unchanged, it.plus_30.as_ref()?))).collect();
    random.shuffle(&mut pairs);
    let (before, after): (Vec<_>, Vec<_>) =
        pairs.iter().take(5).map(|pair| (pair.0.clone(), pair.1.clone())).unzip();
    Ok(Sides::new([&before, &after]).report()?)
}

/// `compare` with its defaults, where each pair of runs comes from `draw`.
fn compare<'a>(mut draw: impl FnMut() -> [&'a RunSummary; 2]) -> Result<Report> {
    let time_of =
        |pair: [&RunSummary; 2]| pair.iter().map(|run| run.wall_ns.unwrap_or(0) + OVERHEAD_NS).sum::<u64>();
    let warm_up = time_of(draw());
    let (mut before, mut after, mut spent) = (Vec::new(), Vec::new(), 0);
    let stop = loop {
        let pair = draw();
        spent += time_of(pair);
        before.push(pair[0].clone());
        after.push(pair[1].clone());
        if warm_up + spent + spent / before.len() as u64 > MAX_TIME_NS {
            break SeriesEnd::OutOfTime;
        }
        if is_clear([&before, &after], None) {
            break SeriesEnd::Early;
        }
    };
    Ok(Sides { design: Design::Pairs(stop), ..Sides::new([&before, &after]) }.report()?)
}

/// `compare` of a program with itself. A pair is two unchanged runs in a row, in a random order.
pub fn compare_unchanged(pool: &[Round], random: &mut Rng) -> Result<Report> {
    compare(|| {
        let first = random.usize(1..pool.len());
        let mut pair = [&pool[first - 1].unchanged, &pool[first].unchanged];
        random.shuffle(&mut pair);
        pair
    })
}

/// `compare` with the change of 10%.
pub fn compare_plus_10(pool: &[Round], random: &mut Rng) -> Result<Report> {
    compare(|| {
        let round = &pool[random.usize(..pool.len())];
        [&round.unchanged, &round.plus_10]
    })
}
