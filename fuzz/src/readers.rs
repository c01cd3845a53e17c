//! The readers of other tools' formats, and what must hold for whatever one accepts.

use calor_analysis::{Digest, Key, Selection, quality_lines, rows};
use calor_formats::{self as formats, Detail, Error};
use calor_perf_data::{LookupContext, Parts};
use calor_profile::Profile;
use std::io::{Cursor, sink};

/// The reports agree on the totals, and one writer, which the input's length picks, takes the profile.
fn check(data: &[u8], read: impl Fn(Detail) -> Result<Profile, Error>) {
    let detail = if data.len().is_multiple_of(3) { Detail::Totals } else { Detail::Samples };
    let Ok(profile) = read(detail) else { return };
    let digest = Digest::of(&profile);
    quality_lines(&digest);
    for (event, rows) in
        digest.events.iter().zip(rows(&Selection::all(&profile), &[Key::Tid, Key::Func, Key::SrcLine]))
    {
        assert_eq!(rows.iter().map(|row| row.self_weight).sum::<u64>(), event.weight);
        assert_eq!(rows.iter().map(|row| row.samples).sum::<u64>(), event.samples);
        assert!(rows.iter().all(|row| row.self_weight <= row.total && row.total <= event.weight));
    }
    // The charts spread a count over that many samples, which would take up the fuzzer's time.
    let Some((event, _)) = profile.events.iter().next().filter(|_| digest.samples() < 1000) else { return };
    let out = &mut sink();
    let _may_be_refused = match data.len() % 10 {
        0 => formats::folded::write(&profile, event, out),
        1 => formats::svg::write(&profile, event, out),
        2 => formats::pprof::write(&profile, out),
        3 => formats::firefox::write(&profile, event, out),
        4 => formats::speedscope::write(&profile, event, out),
        5 => formats::cpuprofile::write(&profile, event, out),
        6 => formats::chrome_trace::write(&profile, event, out),
        7 => formats::perf_script::write(&profile, out),
        8 => formats::hiperf::json::write(&profile, out).map(drop),
        _ => formats::hiperf::proto::write(&profile, out),
    };
}

/// Unpacking and telling the format, and then whichever reader that leads to.
pub fn any(data: &[u8]) {
    check(data, |detail| formats::open(data)?.read(detail));
}

pub fn folded(data: &[u8]) {
    check(data, |_| formats::folded::read(data));
}

pub fn perf_script(data: &[u8]) {
    check(data, |detail| formats::perf_script::read(data, detail));
}

pub fn json(data: &[u8]) {
    check(data, |detail| formats::json::read(data, detail));
}

pub fn pprof(data: &[u8]) {
    check(data, |detail| formats::pprof::read(data, detail));
}

pub fn hiperf_proto(data: &[u8]) {
    check(data, |detail| formats::hiperf::proto::read(data, detail));
}

pub fn ftrace(data: &[u8]) {
    check(data, |detail| formats::ftrace::read(data, detail));
}

pub fn dtrace(data: &[u8]) {
    check(data, |detail| formats::aggregation::dtrace::read(data, detail));
}

pub fn bpftrace(data: &[u8]) {
    check(data, |detail| formats::aggregation::bpftrace::read(data, detail));
}

pub fn perf_data(data: &[u8]) {
    let context = LookupContext::default();
    check(data, |detail| {
        let profile =
            calor_perf_data::read(Cursor::new(data), &context, detail).map_err(std::io::Error::other)?;
        calor_perf_data::write(&profile, &mut sink())?;
        Ok(profile)
    });
    let parts = Parts { head: true, data: true, features: true };
    calor_perf_data::dump(Cursor::new(data), parts, &context, &mut sink()).ok();
}

/// The package that `hotspot` writes.
pub fn package(data: &[u8]) {
    check(data, |detail| {
        let (profile, _) = calor_annotate::package::read(data)?;
        let read = || calor_store::Reader::new(&profile[..])?.read_all(detail);
        Ok(read().map_err(std::io::Error::other)?)
    });
}

/// The printer of a tracepoint's fields. An input is a `format` file, a NUL, and a hit.
pub fn tracepoint(data: &[u8]) {
    let (format, hit) = data.split_at(data.iter().position(|&byte| byte == 0).unwrap_or(data.len()));
    formats::tracepoint::FieldPrinter::new(&String::from_utf8_lossy(format)).print(hit);
}
