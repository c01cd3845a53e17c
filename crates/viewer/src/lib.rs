//! The viewer: one page that works offline, and a server that adds source code on demand.
//! The page's own source is in `web/`.

mod about;
mod comparison;
mod listing;
mod pack;
mod series;
mod server;
mod side;
mod tables;

pub use comparison::Comparison;
pub use listing::Code;
pub use server::Server;
pub use side::Side;

use calor_profile::Profile;
use pack::Packed;
use serde::Serialize;
use side::ProfileData;
use std::io::{self, Write};

/// The page with its script and style. It is built by `npm run build` and committed.
const PAGE: &str = include_str!("../web/dist/page.html");
const DATA_MARK: &str = "PROFILE_DATA";

/// What a page shows.
pub struct Page<'a> {
    /// One, or those before and after.
    pub sides: Vec<Side<'a>>,
    /// With two sides, one for each event that they share.
    pub comparisons: Vec<Comparison>,
}

#[derive(Serialize)]
struct PageData<'a> {
    profiles: Vec<ProfileData<'a>>,
    diffs: Option<Packed>,
    served: bool,
}

impl<'a> Page<'a> {
    /// The page of one profile.
    pub fn of(side: Side<'a>) -> Self {
        Self { sides: vec![side], comparisons: Vec::new() }
    }

    /// Writes it as one file. With `code`, that holds the lines and instructions of the heaviest functions.
    pub fn write(&self, code: Option<&Code>, out: &mut impl Write) -> io::Result<()> {
        self.write_as(code, false, out)
    }

    fn write_as(&self, code: Option<&Code>, served: bool, out: &mut impl Write) -> io::Result<()> {
        let data = PageData {
            profiles: self.sides.iter().map(|side| side.data(code)).collect::<io::Result<_>>()?,
            diffs: (!self.comparisons.is_empty()).then(|| Packed::json(&self.comparisons)).transpose()?,
            served,
        };
        // Only these two sequences mean anything to an HTML parser inside a script element.
        let data = serde_json::to_string(&data)?.replace("</", "<\\/").replace("<!", "\\u003c!");
        let (head, tail) =
            PAGE.split_once(DATA_MARK).ok_or(io::Error::other("the built page has no place for data"))?;
        [head, &data, tail].iter().try_for_each(|part| out.write_all(part.as_bytes()))
    }
}

/// Writes the page of a profile, with the code that is found where it was recorded.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    Page::of(Side::new(profile)).write(Some(&Code::default()), out)
}
