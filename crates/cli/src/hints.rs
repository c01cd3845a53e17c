//! Adds to the recorder's errors and warnings the flags that would avoid them. Its own messages name no flag.

use calor_record::{EngineWarning, Error, EventObstacle, PerfFeature, RecordingWarning};
use calor_target::Error as TargetError;
use std::io;

/// The message of an error, with the flags to change.
pub fn explain(error: &anyhow::Error) -> String {
    let hint = match (target_error(error), error.downcast_ref()) {
        (Some(error), _) => for_target_error(error),
        (None, Some(error)) => for_recording_error(error),
        (None, None) => None,
    };
    match hint {
        Some(hint) => format!("{error:#}; {hint}"),
        None => format!("{error:#}"),
    }
}

/// The status that goes with an error. One in starting a command is a shell's.
pub fn status_of(error: &anyhow::Error) -> u8 {
    match target_error(error) {
        Some(TargetError::Launch { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => 127,
        Some(TargetError::Launch { .. }) => 126,
        _ => 1,
    }
}

fn target_error(error: &anyhow::Error) -> Option<&TargetError> {
    match error.downcast_ref() {
        Some(calor_record::Error::Target(error)) => Some(error),
        _ => error.downcast_ref(),
    }
}

fn for_target_error(error: &TargetError) -> Option<String> {
    Some(match error {
        TargetError::NoCpu { last, .. } => format!("-c takes a list of CPUs from 0 to {last}"),
        TargetError::SystemWide => "in the place of -a, -C or -G, give a command or -p".into(),
        TargetError::Descriptors { .. } => {
            "or choose some threads with -t, or record with --engine ptrace".into()
        }
        _ => return None,
    })
}

fn for_recording_error(error: &Error) -> Option<String> {
    match error {
        Error::NeedsPerfEvents(feature) => {
            Some(format!("{} cannot go with --engine ptrace", flag_of(*feature)))
        }
        Error::NoEngine { cause, .. } => match **cause {
            Error::NeedsPerfEvents(feature) => Some(format!("leave out {}", flag_of(feature))),
            _ => None,
        },
        Error::TracingNotChosen(_) => Some("for -G and --every, give --engine ptrace".into()),
        Error::Event { obstacle: EventObstacle::NoBranches, .. } => {
            Some("-j needs a hardware event in -e".into())
        }
        Error::Event { obstacle: EventObstacle::CountOnly, .. } => Some("try -a".into()),
        _ => None,
    }
}

fn flag_of(feature: PerfFeature) -> &'static str {
    match feature {
        PerfFeature::Branches => "-j",
        PerfFeature::RingSize => "-m",
        PerfFeature::Modifiers => "-r",
        PerfFeature::ChosenCpus => "-c",
        PerfFeature::FramePointers => "-s fp",
        PerfFeature::OtherEvents => "that -e",
    }
}

fn for_engine_warning(warning: &EngineWarning) -> Option<&'static str> {
    match warning {
        EngineWarning::PrecisionDropped { .. } => Some("`-s fp` and `-s none` choose those."),
        EngineWarning::ShorterCopies { is_size_chosen: true, .. }
        | EngineWarning::LowerDefaultRate { is_size_chosen: true, .. } => Some("-m sets their size."),
        _ => None,
    }
}

/// A warning, and after it the flag that would spare it.
pub fn with_hint(warning: &RecordingWarning) -> String {
    match for_warning(warning) {
        Some(hint) => format!("{warning} {hint}"),
        None => warning.to_string(),
    }
}

pub fn for_warning(warning: &RecordingWarning) -> Option<&'static str> {
    match warning {
        RecordingWarning::NodeWithoutAgent { .. } => {
            Some("--node-inspector gets them by sending it SIGUSR1, which opens its debugger for a moment.")
        }
        RecordingWarning::ChildrenLeftOut(_) => Some("--children includes them."),
        RecordingWarning::Survivors { were_awaited: false, .. } => {
            Some("`calor record --wait-all` records until the last has ended.")
        }
        RecordingWarning::Engine(warning) => for_engine_warning(warning),
        _ => None,
    }
}
