//! Whole stacks in real programs whose unwind tables are odd or missing.

use super::{heading, judged, row};
use crate::run::{Bench, words};
use crate::stacks::Stacks;
use crate::workloads::source;
use anyhow::Result;

const WIDTH: usize = 352;
const HEIGHT: usize = 288;
const PICTURES: usize = 600;

/// A texture that drifts, in YUV 4:2:0, so that the encoder has motion to search for.
fn video() -> Vec<u8> {
    let pixel = |picture: usize, index: usize| {
        let (x, y) = (index % WIDTH + picture, index / WIDTH + picture / 2);
        ((x * x / 7 + y * y / 5) ^ (x * y / 64)) as u8
    };
    (0..PICTURES)
        .flat_map(|picture| (0..WIDTH * HEIGHT * 3 / 2).map(move |index| pixel(picture, index)))
        .collect()
}

pub fn without_tables(bench: &Bench) -> Result<()> {
    let in_libc = source("frames/in_libc.c");
    bench.output(&words(&["musl-gcc", "-O2", "-o", "musl", &in_libc]))?;
    bench.output(&words(&["musl-gcc", "-O2", "-static", "-o", "musl-static", &in_libc]))?;
    std::fs::write(bench.folder.join("video.yuv"), video())?;
    let size = format!("{WIDTH}x{HEIGHT}");

    heading("Assembly, and code without tables", &["", "Calor: whole stacks (99.5%)", "perf"]);
    for (name, command) in [
        ("OpenSSL AES-GCM", words(&["openssl", "speed", "-seconds", "1", "-evp", "aes-128-gcm"])),
        ("x264", words(&["x264", "--quiet", "--input-res", &size, "-o", "video.264", "video.yuv"])),
        ("musl", words(&["./musl", "3000"])),
        ("musl, static", words(&["./musl-static", "3000"])),
    ] {
        bench.output(&bench.calor_record(&[], &command))?;
        let ours = Stacks::of_calor(bench)?.percent_whole();
        bench.output(&bench.perf_record(&["--call-graph", "dwarf,65528"], &command))?;
        let theirs = Stacks::of_perf(bench)?.0.percent_whole();
        row(&[name.into(), judged(format!("{ours:.2}%"), ours >= 99.5), format!("{theirs:.2}%")]);
    }
    Ok(())
}
