//! What the reader of a profile from another tool's file should know.

use std::fmt;

/// What was done about a last line that has no line end.
#[derive(Clone, Copy)]
pub(crate) enum LastLine {
    TakenAsItIs,
    LeftOut,
    SampleLeftOut,
    StackCut,
}

pub(crate) enum FormatWarning {
    NamesNotUtf8,
    /// The numbers have decimals, and were multiplied by this.
    WeightsScaled(u64),
    UnfinishedLine {
        number: u64,
        outcome: LastLine,
    },
    UnfinishedStack,
    /// The last line of a trace could not be read.
    BrokenLastLine {
        number: u64,
        problem: String,
    },
    /// A binary file lacks the mark at its end.
    FileCutShort,
    NewerVersion {
        version: u32,
        newest_known: u32,
    },
    /// `perf script` was told to leave out the event.
    NoEventNamed,
    /// Two profiles of one thread overlap in time.
    OverlappingProfiles,
    /// Lines of folded stacks that start with `#` could also be stacks.
    CommentsLikeStacks {
        first_line: u64,
        count: u64,
    },
    /// Folded stacks have the two columns of a difference.
    TwoNumbers,
    BpftraceMapFull,
    StackWithoutNumber,
    CaptureStoppedEarly,
    /// This many slices and spans of a trace had not ended.
    OpenSpans(u64),
    EndsWithoutBeginning(u64),
    /// A trace has this many events that are not markers.
    OtherEvents(u64),
}

impl calor_profile::Warning for FormatWarning {}

impl fmt::Display for FormatWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NamesNotUtf8 => {
                write!(out, "Some names are not UTF-8. Those that differ only in such bytes count as one.")
            }
            Self::WeightsScaled(factor) => {
                write!(
                    out,
                    "The numbers have decimals, so the weights are {factor} times what the file says."
                )
            }
            Self::UnfinishedLine { number, outcome } => {
                let outcome = match outcome {
                    LastLine::TakenAsItIs => "That line is taken as it is.",
                    LastLine::LeftOut => "That line is left out.",
                    LastLine::SampleLeftOut => "That line's sample is left out.",
                    LastLine::StackCut => "The last sample's stack is marked as cut.",
                };
                write!(
                    out,
                    "The text ends in the middle of line {number}, so it may have been cut short. {outcome}"
                )
            }
            Self::UnfinishedStack => {
                write!(out, "The text ends in the middle of a stack, which is left out.")
            }
            Self::BrokenLastLine { number, problem } => {
                write!(out, "The last line, {number}, is left out: {problem}.")
            }
            Self::FileCutShort => write!(out, "The file is cut short. Everything up to that point is shown."),
            Self::NewerVersion { version, newest_known } => write!(
                out,
                "The file has version {version} of its format, and is read as version {newest_known}, the newest \
                 that Calor knows."
            ),
            Self::NoEventNamed => {
                write!(
                    out,
                    "The text names no event. If several were recorded, they are added together here."
                )
            }
            Self::OverlappingProfiles => {
                write!(
                    out,
                    "Several profilers ran on one thread at once, so that time is counted once for each."
                )
            }
            Self::CommentsLikeStacks { first_line, count } => {
                write!(out, "Line {first_line} starts with #, and is taken for a comment.")?;
                if *count > 1 {
                    write!(out, " So are {} more that could be stacks.", count - 1)?;
                }
                Ok(())
            }
            Self::TwoNumbers => {
                write!(out, "Every line ends in two numbers, as in a difference. Only the last is read.")
            }
            Self::BpftraceMapFull => {
                write!(out, "Stacks are missing, since bpftrace said that its map was full.")
            }
            Self::StackWithoutNumber => write!(out, "A stack has no number, and is left out."),
            Self::CaptureStoppedEarly => write!(out, "The capture stopped early, at its size limit."),
            Self::OpenSpans(count) => {
                write!(out, "Slices and spans that had not ended are shown up to the last marker: {count}.")
            }
            Self::EndsWithoutBeginning(count) => {
                write!(out, "Ends whose beginning is not in the trace are left out: {count}.")
            }
            Self::OtherEvents(count) => write!(out, "Events that are not markers are left out: {count}."),
        }
    }
}
