//! What must hold for whatever a reader accepts.

use calor_analysis::{Digest, Key, quality_lines, rows};
use calor_formats::{self as formats, Detail, Error};
use calor_profile::Profile;
use std::io::sink;

/// The reports agree on the totals, and one writer, which the input's length picks, takes the profile.
pub fn reader(data: &[u8], read: impl Fn(Detail) -> Result<Profile, Error>) {
    let detail = if data.len().is_multiple_of(3) { Detail::Totals } else { Detail::Samples };
    let Ok(profile) = read(detail) else { return };
    let digest = Digest::of(&profile);
    quality_lines(&digest);
    for (event, rows) in digest.events.iter().zip(rows(&profile, &[Key::Tid, Key::Func, Key::SrcLine])) {
        assert_eq!(rows.iter().map(|row| row.own).sum::<u64>(), event.weight);
        assert_eq!(rows.iter().map(|row| row.samples).sum::<u64>(), event.samples);
        assert!(rows.iter().all(|row| row.own <= row.total && row.total <= event.weight));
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
