//! Other tools' numbers, which have many units or none, into whole weights and counts of samples.

use crate::Error;
use crate::builder::Builder;
use crate::error::check_limit;
use crate::limits::MAX_ROWS;
use crate::warning::FormatWarning;
use calor_profile::{Event, EventId, Sample, Unit};
use std::collections::BTreeMap;

/// The key under which Calor's exports name their event, where the format has no place for that.
pub(crate) const EVENT_KEY: &str = "calorEvent";
/// Further decimals are rounded off.
const MAX_DECIMALS: i32 = 6;

/// What the numbers of a file stand for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    /// Time, in steps of this many nanoseconds.
    Time(f64),
    Bytes,
    /// So many of an event, such as cycles, in one sample.
    Period,
    /// The file does not say. They are counts of samples, unless one of them cannot be.
    Plain,
}

impl Measure {
    /// The event for such numbers, and how to take them. `own` is what an export of Calor's says of itself.
    pub fn event(self, own: Option<&Event>, builder: &mut Builder) -> Result<(EventId, Self), Error> {
        let (name, unit) = match self {
            Self::Time(_) => ("time", Unit::Nanoseconds),
            Self::Bytes => ("bytes", Unit::Bytes),
            Self::Period | Self::Plain => ("samples", Unit::Count),
        };
        let Some(own) = own.filter(|own| own.unit == unit || (own.unit, unit) == (Unit::Cycles, Unit::Count))
        else {
            return Ok((builder.event(name, unit)?, self));
        };
        let is_period = self == Self::Plain && !own.name.starts_with("samples");
        Ok((builder.event(&own.name, own.unit)?, if is_period { Self::Period } else { self }))
    }
}

/// The weight that is nearest to a number.
pub(crate) fn whole(number: f64) -> Result<u64, Error> {
    if number < 0.0 {
        return Err(Error::invalid("a sample has a negative weight, as in a difference of two profiles"));
    } else if number >= u64::MAX as f64 || number.is_nan() {
        return Err(calor_store::Error::Overflow.into());
    }
    Ok(number.round() as u64)
}

/// Adds samples to a profile. Those with plain numbers wait until all have been seen.
#[derive(Default)]
pub(crate) struct WeightConverter {
    waiting: BTreeMap<EventId, Vec<(Sample, f64)>>,
    count: usize,
}

impl WeightConverter {
    /// Adds `sample` with the weight that `number` stands for.
    pub fn add(
        &mut self,
        builder: &mut Builder,
        sample: Sample,
        number: f64,
        measure: Measure,
    ) -> Result<(), Error> {
        let weight = match measure {
            Measure::Time(nanoseconds) => whole(number * nanoseconds)?,
            Measure::Bytes | Measure::Period => whole(number)?,
            Measure::Plain => {
                whole(number)?;
                self.waiting.entry(sample.event).or_default().push((sample, number));
                self.count += 1;
                return check_limit(self.count, MAX_ROWS, "samples");
            }
        };
        builder.add(Sample { weight, ..sample })
    }

    /// Adds the samples that have waited.
    pub fn finish(self, builder: &mut Builder) -> Result<(), Error> {
        for samples in self.waiting.into_values() {
            let decimals = samples.iter().map(|&(_, number)| decimals(number)).max().unwrap_or(0);
            let scale = 10f64.powi(decimals);
            if decimals > 0 {
                builder.note(FormatWarning::WeightsScaled(scale as u64));
            }
            let are_counts =
                decimals == 0 && samples.iter().all(|&(_, number)| number <= f64::from(u32::MAX));
            for (sample, number) in samples {
                let weight = whole(number * scale)?;
                if weight > 0 {
                    builder.add(Sample {
                        weight,
                        count: if are_counts { weight as u32 } else { 1 },
                        ..sample
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// How many decimals a number has, apart from the error of floating point.
fn decimals(number: f64) -> i32 {
    let is_whole = |scaled: f64| (scaled - scaled.round()).abs() < 1e-7;
    (0..MAX_DECIMALS).find(|&places| is_whole(number * 10f64.powi(places))).unwrap_or(MAX_DECIMALS)
}
