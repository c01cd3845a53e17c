//! The reader of `hotspot`'s package.
#![no_main]

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    check::reader(data, |detail| {
        let (profile, _) = calor_annotate::package::read(data)?;
        let read = || calor_store::Reader::new(&profile[..])?.read_all(detail);
        Ok(read().map_err(std::io::Error::other)?)
    });
});
