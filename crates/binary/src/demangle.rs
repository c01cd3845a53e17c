//! Turns linkers' names into people's, in bounded time.

use cpp_demangle::{BorrowedSymbol, DemangleOptions, ParseOptions};
use std::fmt::{self, Write};

/// Substitutions let a name of 300 bytes expand to gigabytes, so output stops here.
const MAX_NAME: usize = 8192;
/// Longer symbols are not parsed.
const MAX_SYMBOL: usize = 64 << 10;
const MAX_NESTING: u32 = 256;

/// What compilers append to a specialised copy or a split-off part of a function.
const CLONE_MARKS: [&str; 9] =
    [".cold", ".warm", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias", ".__uniq."];

/// The name of the function that `symbol` stands for. A name that is too long ends in `…` and a hash,
/// so that it stays distinct.
pub fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    let symbol = without_clone_marks(&symbol);
    let mut out = Bounded::default();
    let parsed = symbol.len() <= MAX_SYMBOL && (rust(symbol, &mut out) || cpp(symbol, &mut out));
    if !parsed {
        out = Bounded::default();
        out.write_str(symbol).ok();
    }
    if out.full {
        out.text += &format!("…{:08x}", crc32fast::hash(symbol.as_bytes()));
    }
    out.text
}

/// The symbol of the function that a specialised copy or a split-off part was made from.
pub(crate) fn without_clone_marks(symbol: &str) -> &str {
    let is_mark = |rest: &str| {
        let whole_word = |mark: &str, tail: &str| {
            if mark.ends_with('.') {
                tail.starts_with(|c: char| c.is_ascii_hexdigit())
            } else {
                tail.is_empty() || tail.starts_with('.')
            }
        };
        CLONE_MARKS.iter().any(|mark| rest.strip_prefix(mark).is_some_and(|tail| whole_word(mark, tail)))
    };
    let first = symbol.match_indices('.').map(|(at, _)| at).find(|&at| at > 0 && is_mark(&symbol[at..]));
    &symbol[..first.unwrap_or(symbol.len())]
}

/// Whether a symbol without clone marks is in one of Rust's schemes. The older is a subset of C++'s, told
/// apart by its last component: `17h` and 16 hex digits.
pub(crate) fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R")
        || symbol.as_bytes().last_chunk::<20>().is_some_and(|end| end.starts_with(b"17h"))
}

fn rust(symbol: &str, out: &mut Bounded) -> bool {
    is_rust(symbol)
        && rustc_demangle::try_demangle(symbol).is_ok_and(|name| write!(out, "{name:#}").is_ok() || out.full)
}

fn cpp(symbol: &str, out: &mut Bounded) -> bool {
    if !symbol.starts_with("_Z") {
        return false;
    }
    let parsed = BorrowedSymbol::new_with_options(
        symbol.as_bytes(),
        &ParseOptions::default().recursion_limit(MAX_NESTING),
    );
    let options = DemangleOptions::new().no_return_type().recursion_limit(2 * MAX_NESTING);
    parsed.is_ok_and(|parsed| parsed.structured_demangle(out, &options).is_ok() || out.full)
}

#[derive(Default)]
struct Bounded {
    text: String,
    full: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = MAX_NAME - self.text.len();
        self.full |= text.len() > room;
        self.text += &text[..text.floor_char_boundary(room)];
        if self.full { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_their_source() {
        for (symbol, name) in [
            ("main", "main"),
            ("_ZN2ns6Widget4spinEi", "ns::Widget::spin(int)"),
            ("_ZN2ns6Widget4spinEi.isra.0.cold", "ns::Widget::spin(int)"),
            ("work.constprop.0", "work"),
            ("_ZN2ns6Widget4spinEi.warm", "ns::Widget::spin(int)"),
            ("main.coldStart", "main.coldStart"),
            ("main.part.String", "main.part.String"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_level_is_cut_short() {
        // f(P<int, int>, P<the one before, the one before>, ...): 2^35 ints.
        let mut symbol = String::from("_Z1f1PIiiE");
        for level in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars() {
            symbol += &format!("S_IS{level}_S{level}_E");
        }
        let name = demangle(symbol.as_bytes());
        assert!(name.starts_with("f(P<int, int>, P<P<int, int>, P<int, int> >"), "{name}");
        assert!(name.contains('…') && name.len() < MAX_NAME + 16);
    }

    #[test]
    fn a_name_that_nests_too_deeply_stays_mangled() {
        let symbol = format!("_Z1f{}i", "P".repeat(5000));
        assert_eq!(demangle(symbol.as_bytes()), symbol);
    }
}
