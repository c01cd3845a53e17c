//! The reader of perf.data.
#![no_main]

use calor_perf_data::{Parts, Surroundings, dump, read, write};
use std::io::{Cursor, sink};

mod check;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let surroundings = Surroundings::default();
    check::reader(data, |detail| {
        let profile = read(Cursor::new(data), &surroundings, detail).map_err(std::io::Error::other)?;
        write(&profile, &mut sink())?;
        Ok(profile)
    });
    dump(Cursor::new(data), Parts { head: true, data: true, features: true }, &surroundings, &mut sink())
        .ok();
});
