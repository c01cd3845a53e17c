//! Inputs to start from: the tests' fixtures, and Calor's exports of one of them.

use calor_formats as formats;
use calor_profile::{Detail, Profile};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

const OWN_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/cli/tests/fixtures");
const OTHER_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/cli/tests/formats/fixtures");

/// The files in `folder` whose names end in `suffix`, in the order of their names.
fn files(folder: &str, suffix: &str) -> Vec<Vec<u8>> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_string_lossy().ends_with(suffix));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// The fixtures of other tools' formats whose names end in `suffix`.
pub fn fixtures(suffix: &str) -> Vec<Vec<u8>> {
    files(OTHER_FILES, suffix)
}

/// What `write` makes of a small profile.
fn export(write: impl FnOnce(&Profile, &mut Vec<u8>)) -> Vec<u8> {
    let text = fs::read(Path::new(OTHER_FILES).join("app.perf-script")).unwrap();
    let mut bytes = Vec::new();
    write(&formats::perf_script::read(&text[..], Detail::Samples).unwrap(), &mut bytes);
    bytes
}

fn gunzip(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
}

/// The unpacked payload of each segment of each version of the file.
pub fn file() -> Vec<Vec<u8>> {
    let mut payloads = Vec::new();
    for file in files(OWN_FILES, ".calor") {
        for start in 0..file.len() {
            // After the mark come the payload's length and two checksums.
            let Some(rest) = file[start..].strip_prefix(crate::file::SEGMENT_MARK) else { continue };
            let length = u32::from_le_bytes(rest[..4].try_into().unwrap()) as usize;
            payloads.push(zstd::decode_all(&rest[12..][..length]).unwrap());
        }
    }
    payloads
}

pub fn random() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (1..=16).map(|size| (0..size * 64).map(|_| random.u8(..)).collect()).collect()
}

pub fn any() -> Vec<Vec<u8>> {
    [fixtures(""), vec![packed_pprof()], hiperf_proto()].concat()
}

pub fn json() -> Vec<Vec<u8>> {
    let main_event = |profile: &Profile| profile.events.iter().next().unwrap().0;
    let exports = vec![
        export(|profile, out| formats::firefox::write(profile, main_event(profile), out).unwrap()),
        export(|profile, out| formats::speedscope::write(profile, main_event(profile), out).unwrap()),
    ];
    [fixtures("profile"), fixtures("json"), exports].concat()
}

fn packed_pprof() -> Vec<u8> {
    export(|profile, out| formats::pprof::write(profile, out).unwrap())
}

pub fn pprof() -> Vec<Vec<u8>> {
    vec![gunzip(&packed_pprof())]
}

pub fn hiperf_proto() -> Vec<Vec<u8>> {
    vec![export(|profile, out| formats::hiperf::proto::write(profile, out).unwrap())]
}

pub fn perf_data() -> Vec<Vec<u8>> {
    vec![export(|profile, out| calor_perf_data::write(profile, out).unwrap())]
}

pub fn package() -> Vec<Vec<u8>> {
    files(OWN_FILES, ".tar.gz").iter().map(|packed| gunzip(packed)).collect()
}

pub fn tracepoint() -> Vec<Vec<u8>> {
    fixtures(".format").into_iter().map(|format| [format, vec![0; 128]].concat()).collect()
}
