use crate::builder::{Builder, sample};
use crate::error::check_limit;
use crate::json_values::{List, Number, Parts, Whole, parse, row};
use crate::limits::{MAX_NAMES, MAX_ROWS};
use crate::weights::{EVENT_KEY, Measure, WeightConverter};
use crate::{Detail, Error};
use calor_profile::{
    Event, EventId, FrameId, MAX_STACK_DEPTH, Profile, Sample, StackId, StackNode, ThreadId,
};
use serde::Deserialize;
use serde_json::value::RawValue;

/// The keys at the top of the file that are read.
pub(crate) const KEYS: [&str; 3] = ["profiles", "shared", EVENT_KEY];

#[derive(Deserialize)]
struct Shared {
    frames: List<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    name: Option<String>,
    file: Option<String>,
    line: Option<Number>,
    col: Option<Number>,
}

/// One of the file's profiles, which is most often a thread.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Track<'a> {
    r#type: String,
    name: Option<String>,
    unit: Option<String>,
    start_value: Option<Number>,
    #[serde(borrow, default)]
    samples: List<&'a RawValue>,
    #[serde(default)]
    weights: List<Number>,
    #[serde(default)]
    events: List<FrameEvent>,
}

#[derive(Deserialize)]
struct FrameEvent {
    r#type: Change,
    frame: Whole<usize>,
    at: Number,
}

#[derive(Deserialize, PartialEq)]
enum Change {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

/// Where the samples of a track go.
#[derive(Clone, Copy)]
struct SampleTarget {
    event: EventId,
    measure: Measure,
    thread: ThreadId,
}

struct Reader {
    builder: Builder,
    weights: WeightConverter,
    frames: Vec<FrameId>,
}

/// Each profile of the file becomes a thread, and each unit an event.
pub(crate) fn read(parts: &Parts, detail: Detail) -> Result<Profile, Error> {
    let mut builder = Builder::new("speedscope", detail);
    let shared: Shared = parse(&parts["shared"], "speedscope's frames")?;
    let own: Option<Event> = parts.get(EVENT_KEY).map(|text| parse(text, EVENT_KEY)).transpose()?;
    let frames =
        shared.frames.0.iter().map(|it| frame(it, own.is_some(), &mut builder)).collect::<Result<_, _>>()?;
    let List::<&RawValue>(tracks) = parse(&parts["profiles"], "speedscope's profiles")?;
    check_limit(tracks.len(), MAX_NAMES, "threads")?;
    let mut reader = Reader { builder, weights: WeightConverter::default(), frames };
    for (text, number) in tracks.iter().zip(1..) {
        let track: Track = parse(text, &format!("speedscope's profile {number}"))?;
        let (event, measure) = measure(track.unit.as_deref())?.event(own.as_ref(), &mut reader.builder)?;
        let title = track.name.as_deref().unwrap_or_default();
        let (pid, tid, name) = match named_thread(title) {
            Some(thread) => thread,
            None if tracks.len() > 1 => (0, number, title),
            None => (0, 0, title),
        };
        let target = SampleTarget { event, measure, thread: reader.builder.thread(pid, tid, name, "") };
        match &*track.r#type {
            "sampled" => reader.take_sampled(&track, target)?,
            "evented" => reader.take_evented(&track, target)?,
            other => {
                return Err(Error::Invalid(format!("speedscope has no profiles of the type \"{other}\"")));
            }
        }
    }
    reader.weights.finish(&mut reader.builder)?;
    Ok(reader.builder.finish())
}

fn measure(unit: Option<&str>) -> Result<Measure, Error> {
    Ok(match unit.unwrap_or("none") {
        "none" => Measure::Plain,
        "bytes" => Measure::Bytes,
        "nanoseconds" => Measure::Time(1.0),
        "microseconds" => Measure::Time(1e3),
        "milliseconds" => Measure::Time(1e6),
        "seconds" => Measure::Time(1e9),
        other => return Err(Error::Invalid(format!("speedscope has no unit \"{other}\""))),
    })
}

/// The ids and the name in Calor's `NAME (tid 7)`, or in py-spy's `Process 6 Thread 7 "NAME"`.
fn named_thread(title: &str) -> Option<(u32, u32, &str)> {
    if let Some((name, tid)) = title.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (tid ")) {
        return Some((0, tid.parse().ok()?, name));
    }
    let (pid, rest) = match title.strip_prefix("Process ").and_then(|rest| rest.split_once(' ')) {
        Some((pid, rest)) => (pid.parse().ok()?, rest),
        None => (0, title),
    };
    let (tid, name) = rest.strip_prefix("Thread ")?.strip_suffix('"')?.split_once(" \"")?;
    Some((pid, tid.parse().ok()?, name))
}

fn frame(frame: &Frame, is_own_export: bool, builder: &mut Builder) -> Result<FrameId, Error> {
    let (name, file) = (frame.name.as_deref().unwrap_or_default(), frame.file.as_deref().unwrap_or_default());
    let [line, column] = [frame.line, frame.col].map(|number| number.map_or(0, |number| number.0 as u32));
    let module = builder.module(file);
    // With a column, or in Calor's own export, the place is where the function starts. Otherwise it is the line
    // that was running, and py-spy has a frame for each line of a function.
    let function = if frame.col.is_some() || name.is_empty() {
        builder.defined_function(module, name, line, column)
    } else if is_own_export {
        builder.function_at(module, name, file, line)
    } else {
        builder.function(module, name)
    };
    let location = builder.location(function, if line > 0 { file } else { "" }, line);
    builder.tagged_frame(&[location], None)
}

impl Reader {
    fn take_sampled(&mut self, track: &Track, target: SampleTarget) -> Result<(), Error> {
        let (samples, weights) = (&track.samples.0, &track.weights.0);
        if samples.len() != weights.len() {
            let (samples, weights) = (samples.len(), weights.len());
            return Err(Error::Invalid(format!(
                "a speedscope profile has {samples} samples but {weights} weights"
            )));
        }
        let mut frames = Vec::new();
        for (text, weight) in samples.iter().zip(weights) {
            frames.clear();
            for Whole(index) in parse::<List<Whole<usize>>>(text, "a sample of speedscope's")?.0 {
                frames.push(*row(&self.frames, index, "frame")?);
            }
            let stack = self.builder.stack(frames.iter().copied())?;
            let sample = sample(target.event, target.thread, stack, 0);
            self.weights.add(&mut self.builder, sample, weight.0, target.measure)?;
        }
        Ok(())
    }

    /// Each stretch between two events is a sample of the frames that were open.
    fn take_evented(&mut self, track: &Track, target: SampleTarget) -> Result<(), Error> {
        // Moments are rounded, and not lengths, so that the errors do not add up.
        let (scale, measure) = match target.measure {
            Measure::Time(nanoseconds) => (Some(nanoseconds), Measure::Time(1.0)),
            other => (None, other),
        };
        let start = track.start_value.map_or(0.0, |start| start.0);
        let mut open: Vec<(usize, StackId)> = Vec::new();
        let mut last = f64::NEG_INFINITY;
        for event in &track.events.0 {
            let now = scale.map_or(event.at.0, |scale| ((event.at.0 - start) * scale).round());
            if let Some(&(_, stack)) = open.last() {
                if now < last {
                    return Err(Error::Invalid(format!(
                        "speedscope's events go back in time, to {}",
                        event.at.0
                    )));
                } else if now > last {
                    let time = scale.map_or(0, |scale| ((start * scale) as u64).saturating_add(last as u64));
                    let sample = Sample { time, ..sample(target.event, target.thread, stack, 0) };
                    self.weights.add(&mut self.builder, sample, now - last, measure)?;
                }
            }
            last = now;
            let frame = *row(&self.frames, event.frame.0, "frame")?;
            if event.r#type == Change::Open {
                let caller = open.last().map(|&(_, stack)| stack);
                open.push((event.frame.0, self.builder.profile.stacks.intern(StackNode { caller, frame })));
                check_limit(open.len(), MAX_STACK_DEPTH, "frames in a stack")?;
                check_limit(self.builder.profile.stacks.len(), MAX_ROWS, "frames in all stacks")?;
            } else if open.pop().is_none_or(|(innermost, _)| innermost != event.frame.0) {
                let (frame, at) = (event.frame.0, event.at.0);
                return Err(Error::Invalid(format!(
                    "speedscope's events close frame {frame} at {at}, where it is not the innermost open one"
                )));
            }
        }
        match open.last() {
            Some((frame, _)) => Err(Error::Invalid(format!("speedscope's events never close frame {frame}"))),
            None => Ok(()),
        }
    }
}
