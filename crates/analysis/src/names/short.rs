//! Names that fit on a line.

use std::borrow::Cow;

/// Names up to this many bytes are left alone.
const MAX_WHOLE: usize = 64;
/// No short name is longer than this, and an ellipsis.
const MAX_SHORT: usize = 120;

/// A long name with what is inside its brackets left out: first the deeply nested, then all of it.
pub fn short_name(name: &str) -> Cow<'_, str> {
    if name.len() <= MAX_WHOLE {
        return name.into();
    }
    if let Some((bare, qualifier)) = split_qualifier(name) {
        return format!("{} [{qualifier}]", short_name(bare)).into();
    }
    let short =
        Some(elide(name, 1)).filter(|short| short.len() <= MAX_WHOLE).unwrap_or_else(|| elide(name, 0));
    if short.len() <= MAX_SHORT {
        return short.into();
    }
    let (head, tail) =
        (short.floor_char_boundary(MAX_SHORT / 3), short.ceil_char_boundary(short.len() - MAX_SHORT * 2 / 3));
    format!("{}…{}", &short[..head], &short[tail..]).into()
}

/// Whether a user who types `wanted` means the function `name`: in full, as reports shorten it, or without
/// its parameters. A static function also answers to its name without its file (`init [a.c]`), and folded
/// code to each of its names (`apples | pears [shared code]`).
pub(super) fn is_called(name: &str, wanted: &str) -> bool {
    let answers = |name: &str| {
        name.strip_prefix(wanted)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('(') && !rest.contains(")::"))
            || wanted.contains('…') && short_name(name) == wanted
    };
    answers(name) || split_qualifier(name).is_some_and(|(names, _)| names.split(" | ").any(answers))
}

/// A name, and the remark in brackets that tells it from others of that name.
fn split_qualifier(name: &str) -> Option<(&str, &str)> {
    let (bare, qualifier) = name.strip_suffix(']')?.rsplit_once(" [")?;
    (qualifier.len() <= MAX_WHOLE && !bare.ends_with(']')).then_some((bare, qualifier))
}

/// Splits a list of names at the commas that are outside all brackets.
pub fn split_names(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    let mut ends = Vec::new();
    for (at, mark) in list.char_indices() {
        let is_operator = || list[..at].trim_end_matches('<').ends_with("operator");
        match mark {
            '<' if is_operator() => {}
            '>' if list[..at].ends_with('-') => {}
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            ',' if depth == 0 => ends.push(at),
            _ => {}
        }
    }
    let mut start = 0;
    ends.into_iter().chain([list.len()]).map(move |end| &list[std::mem::replace(&mut start, end + 1)..end])
}

/// Replaces whatever is inside more than `kept` pairs of brackets.
fn elide(name: &str, kept: usize) -> String {
    const ANONYMOUS: &str = "(anonymous namespace)";
    let bytes = name.as_bytes();
    let mut out = String::with_capacity(MAX_WHOLE);
    // Rust's `<Type as Trait>::method` opens with a bracket that holds the name itself.
    let kept_at_first = kept + usize::from(name.starts_with('<'));
    let (mut depth, mut kept_now, mut from, mut at) = (0usize, kept_at_first, 0, 0);
    while at < bytes.len() {
        match bytes[at] {
            b'(' if bytes[at..].starts_with(ANONYMOUS.as_bytes()) => at += ANONYMOUS.len() - 1,
            b'<' | b'>' if bytes[..at].ends_with(b"operator") => {
                at += bytes[at + 1..].iter().take(2).take_while(|byte| b"<>=".contains(byte)).count();
            }
            b'>' if bytes[..at].ends_with(b"-") => {}
            b'<' | b'(' => {
                depth += 1;
                if depth == kept_now + 1 {
                    out += &name[from..=at];
                    from = at + 1;
                }
            }
            b'>' | b')' if depth > 0 => {
                if depth == kept_now + 1 {
                    out += if from < at { "…" } else { "" };
                    from = at;
                }
                depth -= 1;
                kept_now = if depth == 0 { kept } else { kept_now };
            }
            _ => {}
        }
        at += 1;
    }
    out + if depth > kept_now { "…" } else { &name[from..] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_lose_their_arguments_and_keep_their_identity() {
        for (name, short) in [
            ("ns::Widget::spin(int, char const*)", "ns::Widget::spin(int, char const*)"),
            (
                "std::vector<std::pair<int, long>, std::allocator<std::pair<int, long> > >::clear()",
                "std::vector<std::pair<…>, std::allocator<…> >::clear()",
            ),
            (
                "(anonymous namespace)::Stream::operator<<(some_long_type_name const&, another_long_type_name)",
                "(anonymous namespace)::Stream::operator<<(…)",
            ),
            (
                "<alloc::vec::Vec<fn(u8) -> u8, alloc::alloc::Global> as core::ops::drop::Drop>::drop::<u8>",
                "<alloc::vec::Vec<…> as core::ops::drop::Drop>::drop::<…>",
            ),
        ] {
            assert_eq!(short_name(name), short);
        }
    }

    #[test]
    fn a_list_is_not_split_inside_a_name() {
        let names = ["f(int, char)", "operator<<(a, b)", "map<k, fn() -> v, w>::get", "main"];
        assert_eq!(split_names(&names.join(",")).collect::<Vec<_>>(), names);
    }

    #[test]
    fn a_function_is_known_without_its_parameters_but_not_by_a_part_of_its_name() {
        assert!(is_called("ns::spin(int) const", "ns::spin") && is_called("main", "main"));
        assert!(!is_called("main_loop", "main") && !is_called("spin(int)::{lambda()#1}", "spin"));
    }

    #[test]
    fn any_name_comes_out_short() {
        for name in ["é".repeat(500), "<".repeat(500), ">(".repeat(500), "operator<".repeat(500)] {
            assert!(short_name(&name).len() <= MAX_SHORT + '…'.len_utf8());
        }
    }
}
