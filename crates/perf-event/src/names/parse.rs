//! The grammar of event lists, and of the other lists that go with them.

use super::{Modifiers, NameError};

/// The kernel's `NR_CPUS` is at most 8,192.
const MAX_CPU: u32 = 65_535;

/// ` (did you mean X?)`, if one of `known` is close.
pub(super) fn suggestion(name: &str, known: impl IntoIterator<Item = String>) -> String {
    const MAX_NAME_BYTES: usize = 200;
    let known = known.into_iter().take_while(|_| name.len() <= MAX_NAME_BYTES);
    let closest =
        known.map(|known| (strsim::osa_distance(name, &known), known)).min_by_key(|&(distance, _)| distance);
    let close = closest.filter(|&(distance, _)| distance <= (name.len() / 3).max(1));
    close.map(|(_, known)| format!(" (did you mean `{known}`?)")).unwrap_or_default()
}

/// Splits at the commas that are outside `{...}` and `/.../`.
pub(super) fn split(list: &str) -> Result<Vec<&str>, NameError> {
    let (mut in_terms, mut in_group, mut nested) = (false, false, false);
    let separator = |c| {
        in_terms ^= c == '/';
        if c == '{' || c == '}' {
            nested |= std::mem::replace(&mut in_group, c == '{') == (c == '{');
        }
        c == ',' && !in_terms && !in_group
    };
    let items: Vec<_> = list.split(separator).map(str::trim).collect();
    let fault = if in_terms {
        "has a / without its partner; a PMU's event is written pmu/term=value/"
    } else if in_group || nested {
        "has braces that are nested or not paired"
    } else if items.contains(&"") {
        "has an empty name"
    } else {
        return Ok(items);
    };
    Err(NameError(format!("the event list `{list}` {fault}")))
}

/// Applies letters such as `upp`. `None` if they are not all modifiers.
pub(super) fn modify(mut modifiers: Modifiers, letters: &str) -> Option<Modifiers> {
    let has = |letter| letters.contains(letter);
    if has('u') || has('k') || has('h') {
        (modifiers.user, modifiers.kernel, modifiers.hypervisor) = (has('u'), has('k'), has('h'));
    }
    if has('G') || has('H') {
        (modifiers.guest, modifiers.host) = (has('G'), has('H'));
    }
    let precise = letters.matches('p').count();
    modifiers.precise = modifiers.precise.max(if has('P') { 3 } else { precise.min(3) as u8 });
    modifiers.or_less_precise |= has('P');
    modifiers.idle &= !has('I');
    modifiers.pinned |= has('D');
    (precise <= 3 && letters.chars().all(|letter| "ukhGHpPID".contains(letter))).then_some(modifiers)
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// perf's `r1a8`, or hiperf's `0x1a8`.
pub(super) fn raw_code(name: &str) -> Option<u64> {
    let digits = ["r0x", "r", "0x"].iter().find_map(|prefix| name.strip_prefix(prefix))?;
    u64::from_str_radix(digits, 16).ok()
}

/// The numbers of a list such as `0-3,8`, in ascending order.
pub fn parse_cpus(list: &str) -> Option<Vec<u32>> {
    let mut cpus = std::collections::BTreeSet::new();
    for item in list.trim().split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last > MAX_CPU {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus.into_iter().collect())
}

/// The `branch_sample_type` of a list such as `any_call,u`.
pub fn branch_filter(list: &str) -> Result<u64, NameError> {
    const LEVELS: [(&str, u32); 3] = [("u", 0), ("k", 1), ("hv", 2)];
    const KINDS: [(&str, u32); 7] = [
        ("any", 3),
        ("any_call", 4),
        ("any_ret", 5),
        ("ind_call", 6),
        ("cond", 10),
        ("ind_jmp", 12),
        ("call", 13),
    ];
    let bit = |word: &str| {
        LEVELS.iter().chain(&KINDS).find(|(name, _)| *name == word.trim()).map(|(_, bit)| 1 << bit)
    };
    let bits = list.split(',').try_fold(0, |bits, word| Some(bits | bit(word)?));
    bits.filter(|bits| bits >> LEVELS.len() != 0).ok_or_else(|| {
        NameError(format!(
            "give one or more of {}, and if you like u or k",
            KINDS.map(|(name, _)| name).join(", ")
        ))
    })
}
