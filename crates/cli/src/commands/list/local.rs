//! `calor list` on this machine.

use super::{Args, Kind};
use crate::files::finish;
use anyhow::Result;
use calor_perf_event::{Catalog, Class};
use calor_profile::printable;
use calor_stat::is_countable;
use std::io::{self, Write};

const WIDTH: usize = 100;

pub(super) fn run(args: &Args) -> Result<()> {
    let kinds = if args.kinds.is_empty() { clap::ValueEnum::value_variants() } else { &args.kinds[..] };
    let catalog = Catalog::host();
    finish(Box::new(io::stdout().lock()), |out| {
        for &kind in kinds {
            write_kind(out, &catalog, kind)?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_kind(out: &mut impl Write, catalog: &Catalog, kind: Kind) -> io::Result<()> {
    let (class, title) = match kind {
        Kind::Hw => (Class::Hardware, "hardware"),
        Kind::Sw => (Class::Software, "software"),
        Kind::Tp => (Class::Tracepoint, "tracepoint"),
        Kind::Cache => (Class::Cache, "hardware cache"),
        Kind::Raw => (Class::Raw, "raw"),
    };
    writeln!(out, "\nSupported events for {title}:")?;
    let names = match catalog.names(class) {
        Ok(names) => names,
        Err(cause) => return writeln!(out, "\nNot supported here: {cause}"),
    };
    // Closing a tracepoint takes the kernel tens of milliseconds, and there are a thousand.
    let works = |name: &String| {
        class == Class::Tracepoint
            || catalog.parse(name).is_ok_and(|groups| groups.concat().iter().any(is_countable))
    };
    let (supported, missing): (Vec<_>, Vec<_>) = names.into_iter().partition(works);
    for name in &supported {
        writeln!(out, "\t{}", printable(name))?;
    }
    if !missing.is_empty() {
        writeln!(out, "\nNot supported on this machine, or not for this user:")?;
        let mut line = String::from(" ");
        for name in missing {
            if line.len() + name.len() >= WIDTH {
                writeln!(out, "{}", std::mem::replace(&mut line, " ".into()))?;
            }
            line = line + " " + &printable(&name);
        }
        writeln!(out, "{line}")?;
    }
    Ok(())
}
