//! The thread that waits for debug information and for the disk.

use crate::flight::Flight;
use crate::intervals::Intervals;
use crate::{FlightPath, Output, Reply};
use calor_binary::RunningKernel;
use calor_profile::{Account, Profile};
use calor_resolve::{Namer, Places, Unnamed};
use calor_store::Writer;
use std::io::{self, Seek};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Receiver;

/// How much work may wait: about half a minute's.
pub(crate) const QUEUE: usize = 512;

pub(crate) enum Work {
    Name(Places),
    Write(Box<Unnamed>),
    Output(Option<FlightPath>, Reply),
}

/// What becomes of named segments.
pub(crate) enum Sink {
    File(Output),
    Flight(Flight),
    Intervals(Box<Intervals>),
    /// The samples are in a raw file already.
    Nothing,
}

/// Names and writes segments until there are no more, or the file takes no more. `size` follows the size of
/// the file. Returns the last segment, with the account of them all.
pub(crate) fn run(
    sink: Sink,
    kernel_frames: bool,
    work: Receiver<Work>,
    size: &AtomicU64,
    mut on_segment: impl FnMut(&Profile),
) -> io::Result<Profile> {
    let listing = kernel_frames.then(|| crate::thread("kallsyms").spawn(RunningKernel::load)).transpose()?;
    let mut namer = Namer::new(move || listing.and_then(|thread| thread.join().ok()).unwrap_or_default());
    let (file, mut flight, mut intervals) = match sink {
        Sink::File(output) => (Some(output.begin()?), None, None),
        Sink::Flight(flight) => (None, Some(flight), None),
        Sink::Intervals(intervals) => (None, None, Some(*intervals)),
        Sink::Nothing => (None, None, None),
    };
    let mut writer = file.as_ref().map(Writer::new).transpose()?;
    let (mut first, mut account, mut last) = (true, Account::default(), Profile::default());
    for work in work {
        match work {
            Work::Name(places) => namer.extend(places),
            Work::Output(path, reply) => {
                let flight = flight.as_mut().ok_or(io::Error::other("it was not prepared with --backtrack"));
                let written = flight.and_then(|flight| flight.write(path.as_ref()));
                reply.send(written.map_err(|cause| calor_target::OrderError::Failed(cause.to_string()))).ok();
            }
            Work::Write(segment) => {
                let mut profile = namer.complete(*segment);
                calor_output::redact(&mut profile);
                log::debug!(target: "Record", "a segment of {} samples and {} frames", profile.samples.len(), profile.frames.len());
                let is_news = !profile.samples.is_empty()
                    || !profile.gaps.is_empty()
                    || profile.account != Account::default();
                if let Some(flight) = &mut flight {
                    // A target that ends takes its last seconds with it, and they may be the ones that matter.
                    let is_last_chance = profile.run.finished && !flight.has_written;
                    flight.add(profile);
                    is_last_chance.then(|| flight.write(None)).transpose()?;
                } else if let Some(intervals) = &mut intervals {
                    intervals.add(profile)?;
                } else {
                    let is_needed = std::mem::take(&mut first) || is_news || profile.run.finished;
                    writer
                        .as_mut()
                        .filter(|_| is_needed)
                        .map(|writer| writer.append(&profile))
                        .transpose()?;
                    if let Some(Ok(position)) = file.as_ref().map(|mut file| file.stream_position()) {
                        size.store(position, Ordering::Relaxed);
                    }
                    on_segment(&profile);
                    account.add(&profile.account);
                    if profile.run.finished {
                        last = profile;
                    }
                }
            }
        }
    }
    // Freeing parsed DWARF takes longer than all the rest that the user waits for at the end.
    std::mem::forget(namer);
    Ok(Profile { account, ..last })
}
