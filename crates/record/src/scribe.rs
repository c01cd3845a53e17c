//! The thread that waits for debug information and for the disk.

use crate::Output;
use calor_binary::RunningKernel;
use calor_profile::{Account, Profile};
use calor_resolve::{Namer, Places, Unnamed};
use calor_store::Writer;
use std::io;
use std::sync::mpsc::Receiver;

/// How much work may wait: about half a minute's.
pub(crate) const QUEUE: usize = 512;

pub(crate) enum Work {
    Name(Places),
    Write(Box<Unnamed>),
}

/// Names and writes segments until there are no more, or the file takes no more.
pub(crate) fn run(
    output: Output,
    kernel_frames: bool,
    work: Receiver<Work>,
    mut on_segment: impl FnMut(&Profile),
) -> io::Result<()> {
    let listing = kernel_frames.then(|| crate::thread("kallsyms").spawn(RunningKernel::load)).transpose()?;
    let mut namer = Namer::new(move || listing.and_then(|thread| thread.join().ok()).unwrap_or_default());
    let mut writer = Writer::new(output.begin()?)?;
    let mut first = true;
    for work in work {
        match work {
            Work::Name(places) => namer.extend(places),
            Work::Write(segment) => {
                let profile = namer.complete(*segment);
                let is_news = !profile.samples.is_empty() || profile.account != Account::default();
                if std::mem::take(&mut first) || is_news || profile.run.finished {
                    writer.append(&profile)?;
                    on_segment(&profile);
                }
            }
        }
    }
    // Freeing parsed DWARF takes longer than all the rest that the user waits for at the end.
    std::mem::forget(namer);
    Ok(())
}
