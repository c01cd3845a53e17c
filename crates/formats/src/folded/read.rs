use super::{NUMBER_SIGN, SEMICOLON};
use crate::builder::{Builder, sample};
use crate::error::check_limit;
use crate::limits::MAX_ROWS;
use crate::lines::{self, quote_line};
use crate::warning::{FormatWarning, LastLine};
use crate::{Detail, Error};
use calor_profile::{Id, MAX_STACK_DEPTH, Module, ModuleKind, Profile, Sample, StackId, Unit};
use std::borrow::Cow;
use std::io::Read;

/// Numbers are read in millionths, and further decimals are rounded off.
const DECIMALS: usize = 6;
const ONE: u128 = 1_000_000;

/// Splits a line into its stack, and the whole part and the decimals of its number.
fn split(line: &str) -> Option<(&str, &str, &str)> {
    let (stack, number) = line.trim_end().rsplit_once(char::is_whitespace)?;
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let is_number = !whole.is_empty() && whole.bytes().chain(decimals.bytes()).all(|it| it.is_ascii_digit());
    is_number.then(|| (stack.trim(), whole, decimals))
}

pub(crate) fn is_stack(line: &str) -> bool {
    split(line).is_some()
}

fn millionths(whole: &str, decimals: &str) -> Option<u128> {
    let digit = |place| u128::from(decimals.as_bytes().get(place).map_or(0, |digit| digit - b'0'));
    let kept =
        (0..DECIMALS).fold(whole.parse::<u64>().ok()?.into(), |sum: u128, place| sum * 10 + digit(place));
    Some(kept + u128::from(digit(DECIMALS) >= 5))
}

/// The numbers of one stack's lines, added together.
#[derive(Clone, Copy, Default)]
struct Sum {
    millionths: u128,
    lines: u32,
}

/// Reads folded stacks. Their numbers are counts of samples, unless one of them cannot be.
pub fn read(input: impl Read) -> Result<Profile, Error> {
    let mut builder = Builder::new("folded", Detail::Samples);
    let module = builder.profile.modules.intern(Module::bare(ModuleKind::Program, "[folded]"));
    let (mut frames, mut sums, mut have_two_numbers) = (Vec::new(), Vec::<Sum>::new(), true);
    // How many comments could be stacks, and the first one's line.
    let (mut suspect_comments, mut first_suspect) = (0, u64::MAX);
    let mut take = |builder: &mut Builder, number, line: &str| {
        if let Some(comment) = line.trim_start().strip_prefix('#') {
            if is_stack(comment) && !comment.starts_with([' ', '\t', '#']) {
                suspect_comments += 1;
                first_suspect = first_suspect.min(number);
            }
            return Ok(());
        } else if line.trim().is_empty() {
            return Ok(());
        }
        let wrong = |problem| Error::Invalid(quote_line(problem, line));
        let (stack, whole, decimals) =
            split(line).ok_or_else(|| wrong("expected a stack, a space and a count"))?;
        let value =
            millionths(whole, decimals).ok_or_else(|| wrong("the count is more than 64 bits hold"))?;
        have_two_numbers &= is_stack(stack);
        frames.clear();
        for name in stack.split(';').filter(|name| !name.is_empty()).take(MAX_STACK_DEPTH + 1) {
            let function = builder.function(module, &unescaped(name));
            frames.push(builder.frame_of(function, 0)?);
        }
        let stack = builder.stack(frames.iter().copied())?;
        sums.resize(builder.profile.stacks.len(), Sum::default());
        let sum = &mut sums[stack.index()];
        *sum = Sum { millionths: sum.millionths + value, lines: sum.lines.saturating_add(1) };
        check_limit(sums.len(), MAX_ROWS, "frames in all stacks")
    };
    if let Some((number, line)) =
        lines::for_each_finished(input, |number, line| take(&mut builder, number, line))?
    {
        // Many writers leave the last line end out, so only a line that lacks its count is suspect.
        if is_stack(&line) || line.trim().is_empty() || line.trim_start().starts_with('#') {
            take(&mut builder, number, &line).map_err(|cause| lines::at(number, cause))?;
        } else {
            builder.note_damage(FormatWarning::UnfinishedLine { number, outcome: LastLine::LeftOut });
        }
    }
    if suspect_comments > 0 {
        builder
            .note(FormatWarning::CommentsLikeStacks { first_line: first_suspect, count: suspect_comments });
    }
    if have_two_numbers && sums.iter().map(|sum| u64::from(sum.lines)).sum::<u64>() > 1 {
        builder.note(FormatWarning::TwoNumbers);
    }
    add_samples(&mut builder, &sums)?;
    Ok(builder.finish())
}

fn unescaped(name: &str) -> Cow<'_, str> {
    if name.is_ascii() {
        return name.into();
    }
    let name = name.replace(SEMICOLON, ";");
    name.strip_prefix(NUMBER_SIGN).map(|rest| format!("#{rest}")).unwrap_or(name).into()
}

fn add_samples(builder: &mut Builder, sums: &[Sum]) -> Result<(), Error> {
    let mut step = ONE;
    while !sums.iter().all(|sum| sum.millionths.is_multiple_of(step)) {
        step /= 10;
    }
    if step < ONE {
        builder.note(FormatWarning::WeightsScaled((ONE / step) as u64));
    }
    let are_counts = step == ONE && sums.iter().all(|sum| u32::try_from(sum.millionths / ONE).is_ok());
    let (event, thread) = (builder.event("samples", Unit::Count)?, builder.thread(0, 0, "", ""));
    for (index, sum) in sums.iter().enumerate().filter(|(_, sum)| sum.millionths > 0) {
        let weight = u64::try_from(sum.millionths / step).map_err(|_| calor_store::Error::Overflow)?;
        let count = if are_counts { weight as u32 } else { sum.lines };
        builder.add(Sample { count, ..sample(event, thread, StackId::at(index), weight) })?;
    }
    Ok(())
}
