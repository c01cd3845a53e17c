//! The built page, with the data put into it.

use crate::data::PageData;
use crate::{CodeFinder, Comparison, Side, pack};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use std::io::{self, Write};

/// The page with its script and style. It is built by `npm run build` and committed.
const TEMPLATE: &str = include_str!("../web/dist/page.html");
const DATA_MARK: &str = "PROFILE_DATA";

/// What a page shows.
pub struct Page<'a> {
    /// One profile, or those before and after.
    pub sides: Vec<Side<'a>>,
    /// With two sides, one for each event that they share.
    pub comparisons: Vec<Comparison>,
}

impl<'a> Page<'a> {
    /// The page of one profile.
    pub fn of(side: Side<'a>) -> Self {
        Self { sides: vec![side], comparisons: Vec::new() }
    }

    /// Writes it as one file. With `code`, that holds the lines and instructions of the heaviest functions.
    pub fn write(&self, code: Option<&CodeFinder>, out: &mut impl Write) -> io::Result<()> {
        write_html(&self.data(code)?, out)
    }

    /// The page for a server, which it asks for listings.
    pub(crate) fn served_html(&self) -> io::Result<Vec<u8>> {
        let mut html = Vec::new();
        write_html(&PageData { served: true, ..self.data(None)? }, &mut html)?;
        Ok(html)
    }

    fn data(&self, code: Option<&CodeFinder>) -> io::Result<PageData> {
        let diffs: Vec<_> = self.comparisons.iter().map(|comparison| &comparison.0).collect();
        Ok(PageData {
            profiles: self
                .sides
                .iter()
                .map(|side| side.data(code, self.sides.len() > 1))
                .collect::<io::Result<_>>()?,
            diffs: if diffs.is_empty() { None } else { Some(pack::json(&diffs)?) },
            served: false,
        })
    }
}

fn write_html(data: &PageData, out: &mut impl Write) -> io::Result<()> {
    let (head, tail) =
        TEMPLATE.split_once(DATA_MARK).ok_or(io::Error::other("the built page has no place for data"))?;
    out.write_all(head.as_bytes())?;
    data.serialize(&mut Serializer::with_formatter(&mut *out, InScriptElement))?;
    out.write_all(tail.as_bytes())
}

/// Escapes the only two sequences that mean anything to an HTML parser inside a script element.
struct InScriptElement;

impl Formatter for InScriptElement {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.contains('<') {
            out.write_all(fragment.replace("</", "<\\/").replace("<!", "\\u003c!").as_bytes())
        } else {
            out.write_all(fragment.as_bytes())
        }
    }
}
