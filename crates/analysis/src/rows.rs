//! Self and total weight by any keys.
//!
//! Some keys belong to a sample, such as its thread, and divide the samples into groups. The others belong to
//! a place in the code, and give each location a label. A row is a label within a group.

use calor_profile::{Detail, FunctionId, Id, Location, NO_CPU, Profile, Sample, StackId};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::Hash;
use std::str::FromStr;

/// Something that rows can be told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// The thread's name.
    Comm,
    /// The process id.
    Pid,
    /// The thread id.
    Tid,
    /// The CPU.
    Cpu,
    /// The module's path.
    Dso,
    /// The function's name.
    Func,
    /// The source file.
    SrcFile,
    /// The source file and line.
    SrcLine,
    /// The module that a branch came from.
    FromDso,
    /// The function that a branch came from.
    FromFunc,
    /// The kind of work, which in a runtime is the innermost tag of the stack.
    Category,
}

/// Each key's name, and then the names that perf has for it.
const NAMES: [(Key, &[&str]); 11] = [
    (Key::Comm, &["comm"]),
    (Key::Pid, &["pid"]),
    (Key::Tid, &["tid"]),
    (Key::Cpu, &["cpu"]),
    (Key::Dso, &["dso", "dso_to"]),
    (Key::Func, &["func", "sym", "symbol", "symbol_to"]),
    (Key::SrcFile, &["srcfile", "file"]),
    (Key::SrcLine, &["srcline", "line"]),
    (Key::FromDso, &["from_dso", "dso_from"]),
    (Key::FromFunc, &["from_func", "symbol_from"]),
    (Key::Category, &["category", "tag"]),
];

impl Key {
    /// The name that heads its column.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }

    /// How much of a profile it must see.
    pub fn detail(self) -> Detail {
        if matches!(self, Self::Cpu | Self::SrcFile | Self::SrcLine) {
            Detail::Totals
        } else {
            Detail::Functions
        }
    }

    /// Whether every frame of a stack has a value for it, so that a row has a total beside its self weight.
    pub fn is_of_code(self) -> bool {
        matches!(self, Self::Dso | Self::Func | Self::SrcFile | Self::SrcLine)
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(_, names)| names.contains(&text.trim())).map(|&(key, _)| key);
        found.ok_or_else(|| format!("the keys are {}", NAMES.map(|(key, _)| key.name()).join(", ")))
    }
}

/// The samples that agree in every key.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    /// One of the row's places in the code.
    pub at: Location,
    /// The samples whose innermost frame is in the row.
    pub members: Vec<&'a Sample>,
    /// How many samples those are.
    pub samples: u64,
    /// Their weight.
    pub own: u64,
    /// The weight of the samples with any frame in the row, once each however deep they recurse.
    pub total: u64,
    /// One of the samples of the row's group.
    example: &'a Sample,
}

impl<'a> Row<'a> {
    /// The row's value for one of its keys, unless the profile does not know it.
    pub fn value(&self, profile: &'a Profile, key: Key) -> Option<Cow<'a, str>> {
        let thread = &profile.threads[self.example.thread];
        let name = |function: FunctionId| &*profile.functions[function].name;
        let path = |function: FunctionId| &*profile.modules[profile.functions[function].module].path;
        Some(match key {
            Key::Comm => Some(&*thread.name).filter(|name| !name.is_empty())?.into(),
            Key::Pid => (thread.pid as i32).to_string().into(),
            Key::Tid => (thread.tid as i32).to_string().into(),
            Key::Cpu => Some(self.example.cpu).filter(|&cpu| cpu != NO_CPU)?.to_string().into(),
            Key::Category => profile.stack_category(self.example.stack).label().into(),
            Key::Dso => path(self.at.function).into(),
            Key::Func => name(self.at.function).into(),
            Key::SrcFile => (*profile.files[self.at.file?]).into(),
            Key::SrcLine => format!("{}:{}", profile.files[self.at.file?], self.at.line).into(),
            Key::FromDso => path(source(profile, self.example.stack)?).into(),
            Key::FromFunc => name(source(profile, self.example.stack)?).into(),
        })
    }
}

/// The function that a branch left.
pub(crate) fn source(profile: &Profile, branch: StackId) -> Option<FunctionId> {
    profile.leaf(profile.stacks[branch].caller?)
}

/// Gives equal values equal numbers, from 0 in the order of their arrival.
struct Numbers<T>(FxHashMap<T, u32>);

impl<T: Hash + Eq> Numbers<T> {
    fn new() -> Self {
        Self(FxHashMap::default())
    }

    fn of(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }
}

/// The rows of each event, by falling self weight and then total weight.
pub fn rows<'a>(profile: &'a Profile, keys: &[Key]) -> Vec<Vec<Row<'a>>> {
    let has = |key| keys.contains(&key);
    let by_function = |dso, func| -> Vec<u32> {
        let (dso, func, mut numbers) = (has(dso), has(func), Numbers::new());
        let functions = profile.functions.values();
        functions
            .map(|it| numbers.of((dso.then(|| &profile.modules[it.module].path), func.then_some(&it.name))))
            .collect()
    };
    let (comm, pid, tid, mut numbers) = (has(Key::Comm), has(Key::Pid), has(Key::Tid), Numbers::new());
    let threads = profile.threads.values();
    let threads: Vec<_> = threads
        .map(|it| numbers.of((comm.then_some(&it.name), pid.then_some(it.pid), tid.then_some(it.tid))))
        .collect();
    let sources = (has(Key::FromDso) || has(Key::FromFunc)).then(|| by_function(Key::FromDso, Key::FromFunc));

    let categories = has(Key::Category).then(|| profile.stack_categories());
    let (cpu, mut numbers) = (has(Key::Cpu), Numbers::new());
    let mut groups: Vec<Vec<&Sample>> = Vec::new();
    for sample in &profile.samples {
        let from = sources.as_ref().and_then(|sources| Some(sources[source(profile, sample.stack)?.index()]));
        let category = categories.as_ref().map(|categories| categories[sample.stack.index()]);
        let thread = threads[sample.thread.index()];
        let group = numbers.of((sample.event, thread, cpu.then_some(sample.cpu), from, category));
        groups.resize_with(numbers.0.len(), Vec::new);
        groups[group as usize].push(sample);
    }

    let labels =
        Labels::new(profile, &by_function(Key::Dso, Key::Func), has(Key::SrcFile), has(Key::SrcLine));
    let mut walker = Walker::new(profile, &labels);
    let mut events = vec![Vec::new(); profile.events.len()];
    for group in groups {
        events[group[0].event.index()].extend(walker.rows(&group));
    }
    for rows in &mut events {
        rows.sort_by_key(|row| Reverse((row.own, row.total)));
    }
    events
}

/// The label of every location of every frame.
struct Labels {
    all: Vec<u32>,
    /// Where each frame's labels start in `all`, and where the last frame's end.
    starts: Vec<usize>,
    examples: Vec<Location>,
}

impl Labels {
    fn new(profile: &Profile, functions: &[u32], by_file: bool, by_line: bool) -> Self {
        let mut labels = Self { all: Vec::new(), starts: vec![0], examples: Vec::new() };
        let mut numbers = Numbers::new();
        for frame in profile.frames.values() {
            for at in &frame.locations {
                let file = at.file.filter(|_| by_file || by_line);
                let label = numbers.of((
                    functions[at.function.index()],
                    file,
                    file.filter(|_| by_line).map(|_| at.line),
                ));
                labels.examples.resize(numbers.0.len(), *at);
                labels.all.push(label);
            }
            labels.starts.push(labels.all.len());
        }
        labels
    }

    fn of(&self, frame: u32) -> &[u32] {
        &self.all[self.starts[frame as usize]..self.starts[frame as usize + 1]]
    }
}

const NONE: u32 = u32::MAX;

/// A stack's place in the tree of those that one group uses.
#[derive(Clone, Copy)]
struct Link {
    own: u64,
    first_callee: u32,
    next: u32,
    /// Its frame, or `NONE` while the group has not reached it.
    frame: u32,
}

const UNUSED: Link = Link { own: 0, first_callee: NONE, next: NONE, frame: NONE };

#[derive(Clone, Copy)]
struct Tally {
    row: u32,
    times_on_path: u32,
    /// The weight that the walk had passed when it entered the label's outermost frame.
    entered_at: u64,
}

/// Makes the rows of a group in time that grows with the stacks that the group uses, and hashes nothing.
struct Walker<'a, 'l> {
    profile: &'a Profile,
    labels: &'l Labels,
    links: Vec<Link>,
    tallies: Vec<Tally>,
}

impl<'a, 'l> Walker<'a, 'l> {
    fn new(profile: &'a Profile, labels: &'l Labels) -> Self {
        let tallies = vec![Tally { row: NONE, times_on_path: 0, entered_at: 0 }; labels.examples.len()];
        Self { profile, labels, links: vec![UNUSED; profile.stacks.len()], tallies }
    }

    /// Links the stacks of `group` into a tree, and returns its first root.
    fn link(&mut self, group: &[&Sample]) -> u32 {
        let mut first_root = NONE;
        for sample in group {
            self.links[sample.stack.index()].own += sample.weight;
            let mut outer = Some(sample.stack);
            while let Some(stack) = outer.filter(|stack| self.links[stack.index()].frame == NONE) {
                let node = self.profile.stacks[stack];
                outer = node.caller;
                let first =
                    outer.map_or(&mut first_root, |caller| &mut self.links[caller.index()].first_callee);
                let next = std::mem::replace(first, stack.index() as u32);
                let link = &mut self.links[stack.index()];
                (link.next, link.frame) = (next, node.frame.index() as u32);
            }
        }
        first_root
    }

    fn rows(&mut self, group: &[&'a Sample]) -> Vec<Row<'a>> {
        let labels = self.labels;
        let mut rows: Vec<(u32, Row)> = Vec::new();
        let (mut next, mut passed, mut path) = (self.link(group), 0, Vec::new());
        loop {
            if next != NONE {
                let link = std::mem::replace(&mut self.links[next as usize], UNUSED);
                for &label in labels.of(link.frame) {
                    let tally = &mut self.tallies[label as usize];
                    if tally.row == NONE {
                        tally.row = rows.len() as u32;
                        let (at, example) = (labels.examples[label as usize], group[0]);
                        rows.push((
                            label,
                            Row { at, members: Vec::new(), samples: 0, own: 0, total: 0, example },
                        ));
                    }
                    tally.entered_at = if tally.times_on_path == 0 { passed } else { tally.entered_at };
                    tally.times_on_path += 1;
                }
                passed += link.own;
                next = link.first_callee;
                path.push(link);
                continue;
            }
            let Some(link) = path.pop() else { break };
            for &label in labels.of(link.frame) {
                let tally = &mut self.tallies[label as usize];
                tally.times_on_path -= 1;
                if tally.times_on_path == 0 {
                    rows[tally.row as usize].1.total += passed - tally.entered_at;
                }
            }
            next = link.next;
        }
        for &sample in group {
            let frame = self.profile.stacks[sample.stack].frame;
            let Some(&label) = labels.of(frame.index() as u32).last() else { continue };
            let row = &mut rows[self.tallies[label as usize].row as usize].1;
            row.samples += u64::from(sample.count);
            row.own += sample.weight;
            row.members.push(sample);
        }
        rows.iter().for_each(|&(label, _)| self.tallies[label as usize].row = NONE);
        rows.retain(|(_, row)| row.total > 0 || row.samples > 0);
        rows.sort_unstable_by_key(|&(label, _)| label);
        rows.into_iter().map(|(_, row)| row).collect()
    }
}
