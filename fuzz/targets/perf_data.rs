//! The reader of perf.data.
#![no_main]

use calor_perf_data::{Parts, Surroundings, dump, read};
use std::io::Cursor;

mod check;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let surroundings = Surroundings::default();
    if let Ok(profile) = read(Cursor::new(bytes), &surroundings) {
        check::check(&profile);
        let parts = Parts { head: true, data: true, features: true };
        dump(Cursor::new(bytes), parts, &surroundings, &mut std::io::sink()).unwrap();
    }
});
