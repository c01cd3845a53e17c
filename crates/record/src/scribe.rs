//! The thread that waits for debug information and for the disk.

use crate::Output;
use calor_binary::KernelSymbols;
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

type KernelListing = std::thread::JoinHandle<io::Result<KernelSymbols>>;

/// Starts reading the kernel's symbols, which takes the kernel most of a tenth of a second.
pub(crate) fn list_kernel() -> Option<KernelListing> {
    let list = || std::fs::read("/proc/kallsyms").map(KernelSymbols::parse);
    crate::thread("kallsyms").spawn(list).ok()
}

/// Names and writes segments until there are no more, or the file takes no more.
pub(crate) fn run(
    output: Output,
    listing: Option<KernelListing>,
    work: Receiver<Work>,
    mut on_segment: impl FnMut(&Profile),
) -> io::Result<()> {
    let mut namer =
        Namer::new(move || listing.and_then(|thread| thread.join().ok()?.ok()).unwrap_or_default());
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
