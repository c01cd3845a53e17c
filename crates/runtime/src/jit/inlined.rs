//! Works out which functions V8 has inlined in a piece of optimised code.
//!
//! V8 tells each instruction's offset in a script, but not in which script. It also tells the offsets of each
//! function's bytecodes, and an optimiser adds next to none. So an inlined function shows as offsets that are
//! not the outer function's, and are all among those of one other.

use super::Label;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::rc::Rc;

/// Offsets in code, each with the label of the function that is inlined from there on.
pub(crate) type InlinedRanges = Vec<(u32, Option<Rc<str>>)>;

/// A function of another script is believed with this many offsets, or with more than one and half of its own.
const MIN_SHARED_OFFSETS: usize = 3;

struct Function {
    label: Rc<str>,
    /// These are in ascending order.
    offsets: Box<[u32]>,
}

impl Function {
    fn shared<'a>(&'a self, offsets: &'a [u32]) -> impl Iterator<Item = u32> + 'a {
        let from = offsets.partition_point(|&offset| offset < self.offsets[0]);
        let within = offsets[from..].iter().take_while(|&offset| Some(offset) <= self.offsets.last());
        within.copied().filter(|offset| self.offsets.binary_search(offset).is_ok())
    }
}

/// By script, and then by line and column.
#[derive(Default)]
pub(crate) struct Inliner(FxHashMap<String, FxHashMap<(u32, u32), Function>>);

impl Inliner {
    pub fn add(&mut self, label: &Label<'_>, positions: Vec<(u32, u32)>) {
        let mut offsets: Vec<_> = positions.into_iter().map(|(_, offset)| offset).collect();
        offsets.sort_unstable();
        offsets.dedup();
        if !offsets.is_empty() {
            let function = Function { label: label.whole.into(), offsets: offsets.into() };
            self.0.entry(label.script.into()).or_default().insert((label.line, label.column), function);
        }
    }

    /// The offsets of a function's own bytecodes, in order.
    pub fn offsets_of(&self, function: &Label<'_>) -> Option<&[u32]> {
        Some(&self.0.get(function.script)?.get(&(function.line, function.column))?.offsets)
    }

    pub fn owners(&self, outer: &Label<'_>, positions: &[(u32, u32)]) -> InlinedRanges {
        let Some(own) = self.0.get(outer.script).and_then(|script| script.get(&(outer.line, outer.column)))
        else {
            return Vec::new();
        };
        let offsets = positions.iter().map(|&(_, offset)| offset);
        let mut foreign: Vec<_> =
            offsets.filter(|offset| own.offsets.binary_search(offset).is_err()).collect();
        foreign.sort_unstable();
        foreign.dedup();
        if foreign.is_empty() {
            return Vec::new();
        }
        let all =
            self.0.iter().flat_map(|(script, functions)| functions.values().map(move |it| (&**script, it)));
        let mut candidates: Vec<_> = all.filter(|(_, it)| it.shared(&foreign).next().is_some()).collect();
        candidates.sort_by_cached_key(|&(script, it)| {
            (Reverse(it.shared(&foreign).count()), script != outer.script, &it.label)
        });

        let (mut owners, mut scripts) = (FxHashMap::default(), vec![outer.script]);
        for (script, function) in candidates {
            let free: Vec<_> =
                function.shared(&foreign).filter(|offset| !owners.contains_key(offset)).collect();
            let needed = function.offsets.len().div_ceil(2).clamp(2, MIN_SHARED_OFFSETS);
            if scripts.contains(&script) || free.len() >= needed {
                scripts.push(script);
                owners.extend(free.into_iter().map(|offset| (offset, &function.label)));
            }
        }
        let range = |&(start, offset): &(u32, u32)| (start, owners.get(&offset).map(|&label| label.clone()));
        positions.iter().map(range).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_go_to_the_function_that_has_most_of_them_and_not_to_a_chance_match() {
        let mut functions = Inliner::default();
        for (label, offsets) in [
            ("JS:~outer /a.js:9:1", &[100, 110][..]),
            ("JS:~tiny /a.js:1:1", &[5]),
            ("JS:~bystander /a.js:2:1", &[20, 25]),
            ("JS:~helper /b.js:1:1", &[20, 30, 40, 50]),
            ("JS:~stranger /c.js:1:1", &[60, 70, 80]),
        ] {
            functions.add(&Label::parse(label), offsets.iter().map(|&offset| (0, offset)).collect());
        }
        let positions = [(0, 100), (8, 5), (16, 20), (24, 30), (32, 50), (40, 70), (48, 110)];
        let found = functions.owners(&Label::parse("JS:*outer /a.js:9:1"), &positions);
        let names: Vec<_> =
            found.iter().map(|(_, label)| label.as_ref().map_or("", |it| Label::parse(it).name)).collect();
        assert_eq!(names, ["", "tiny", "helper", "helper", "helper", "", ""]);
    }
}
