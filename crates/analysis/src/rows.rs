//! Self and total weight by any keys.
//!
//! Some keys belong to a sample, such as its thread, and divide the samples into groups. The others belong to
//! a place in the code, and give each location a label. A row is a label within a group.

use crate::names::FunctionNames;
use crate::processes::CommandLines;
use crate::selection::Selection;
use calor_profile::{Category, Detail, FunctionId, Id, Location, NO_CPU, Profile, Sample, StackId};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::Hash;
use std::str::FromStr;
use std::sync::Arc;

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
    /// The command line of the process, or the title that it has set.
    Cmdline,
}

/// Each key's name, and then the names that perf has for it.
const NAMES: [(Key, &[&str]); 12] = [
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
    (Key::Cmdline, &["cmdline"]),
];

impl Key {
    /// The name that heads its column.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }

    /// How much of a profile it must see.
    pub fn detail(self) -> Detail {
        match self {
            // Only its time tells which of the processes that had one id a sample is of.
            Self::Cmdline => Detail::Samples,
            Self::Cpu | Self::SrcFile | Self::SrcLine => Detail::Totals,
            Self::Pid | Self::Tid => Detail::Functions,
            _ => Detail::Summary,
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
pub struct Row {
    /// One of the row's places in the code.
    pub at: Location,
    /// The positions in the selection of the samples whose innermost frame is in the row. Only
    /// [`rows_with_members`] lists them.
    pub members: Vec<usize>,
    /// How many samples those are.
    pub samples: u64,
    /// Their weight.
    pub self_weight: u64,
    /// The weight of the samples with any frame in the row, once each however deep they recurse.
    pub total: u64,
    /// The name of the function `at`.
    name: Arc<str>,
    /// The command line of the row's group, if that is a key.
    command_line: Option<Arc<str>>,
    /// One of the samples of the row's group.
    example: Sample,
}

impl Row {
    /// The row's category, if that is one of its keys.
    pub fn category(&self, profile: &Profile) -> Category {
        profile.stack_category(self.example.stack)
    }

    /// The row's value for one of its keys, unless the profile does not know it.
    pub fn value<'a>(&'a self, profile: &'a Profile, key: Key) -> Option<Cow<'a, str>> {
        let thread = &profile.threads[self.example.thread];
        let path = |function: FunctionId| &*profile.modules[profile.functions[function].module].path;
        Some(match key {
            Key::Comm => Some(&*thread.name).filter(|name| !name.is_empty())?.into(),
            Key::Cmdline => self.command_line.as_deref()?.into(),
            Key::Pid => (thread.pid as i32).to_string().into(),
            Key::Tid => (thread.tid as i32).to_string().into(),
            Key::Cpu => Some(self.example.cpu).filter(|&cpu| cpu != NO_CPU)?.to_string().into(),
            Key::Category => self.category(profile).label().into(),
            Key::Dso => path(self.at.function).into(),
            Key::Func => (*self.name).into(),
            Key::SrcFile => (*profile.files[self.at.file?]).into(),
            Key::SrcLine => format!("{}:{}", profile.files[self.at.file?], self.at.line).into(),
            Key::FromDso => path(branch_origin(profile, self.example.stack)?).into(),
            Key::FromFunc => (*profile.functions[branch_origin(profile, self.example.stack)?].name).into(),
        })
    }
}

/// The function that a branch left.
fn branch_origin(profile: &Profile, branch: StackId) -> Option<FunctionId> {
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
pub fn rows(selection: &Selection, keys: &[Key]) -> Vec<Vec<Row>> {
    make_rows(selection, keys, false)
}

/// The same, and each row lists its samples.
pub fn rows_with_members(selection: &Selection, keys: &[Key]) -> Vec<Vec<Row>> {
    make_rows(selection, keys, true)
}

fn make_rows(selection: &Selection, keys: &[Key], lists_members: bool) -> Vec<Vec<Row>> {
    let profile = selection.tables();
    let names = FunctionNames::of(profile);
    let functions = number_functions(profile, &names, keys.contains(&Key::Dso), keys.contains(&Key::Func));
    let labels = Labels::new(profile, &functions, keys.contains(&Key::SrcFile), keys.contains(&Key::SrcLine));
    let command_lines = keys.contains(&Key::Cmdline).then(|| CommandLines::of(profile));
    let mut builder = RowBuilder {
        command_lines: command_lines.as_ref(),
        profile,
        samples: selection.samples(),
        names: &names,
        labels: &labels,
        lists_members,
        nodes: vec![LinkedStack::UNUSED; profile.stacks.len()],
        states: vec![LabelState { row: NONE, times_on_path: 0, entered_at: 0 }; labels.examples.len()],
    };
    let mut events = vec![Vec::new(); selection.events().len()];
    for group in groups(selection, &names, command_lines.as_ref(), keys) {
        events[selection.samples()[group[0]].event.index()].extend(builder.rows(&group));
    }
    for rows in &mut events {
        rows.sort_by_key(|row| Reverse((row.self_weight, row.total)));
    }
    events
}

/// Numbers the functions, so that those have one number which agree in their module, their name or both.
fn number_functions(profile: &Profile, names: &FunctionNames, by_module: bool, by_name: bool) -> Vec<u32> {
    let mut paths = Numbers::new();
    let modules: Vec<_> =
        profile.modules.values().map(|it| paths.of(by_module.then_some(&it.path))).collect();
    let mut numbers = Numbers::new();
    let functions = profile.functions.iter();
    functions
        .map(|(id, it)| numbers.of((modules[it.module.index()], by_name.then(|| names.get(id)))))
        .collect()
}

/// The positions of the samples that agree in their event and in the keys that belong to a sample.
fn groups(
    selection: &Selection,
    names: &FunctionNames,
    command_lines: Option<&CommandLines>,
    keys: &[Key],
) -> Vec<Vec<usize>> {
    let profile = selection.tables();
    let [comm, pid, tid, cpu, from_dso, from_func, category] =
        [Key::Comm, Key::Pid, Key::Tid, Key::Cpu, Key::FromDso, Key::FromFunc, Key::Category]
            .map(|key| keys.contains(&key));
    let mut numbers = Numbers::new();
    let threads = profile.threads.values();
    let threads: Vec<_> = threads
        .map(|it| numbers.of((comm.then_some(&it.name), pid.then_some(it.pid), tid.then_some(it.tid))))
        .collect();
    let origins = (from_dso || from_func).then(|| number_functions(profile, names, from_dso, from_func));
    let categories = category.then(|| profile.stack_categories());

    let (mut numbers, mut groups) = (Numbers::new(), Vec::<Vec<usize>>::new());
    // A sample is most often in the group of the one before it, which needs no hashing.
    let (mut last_key, mut group) = (None, 0);
    for (index, sample) in selection.samples().iter().enumerate() {
        let origin = origins.as_ref().and_then(|it| Some(it[branch_origin(profile, sample.stack)?.index()]));
        let category = categories.as_ref().map(|categories| categories[sample.stack.index()]);
        let command_line = command_lines.map(|it| it.number(sample));
        let key = (
            sample.event,
            threads[sample.thread.index()],
            command_line,
            cpu.then_some(sample.cpu),
            origin,
            category,
        );
        if last_key.replace(key) != Some(key) {
            group = numbers.of(key) as usize;
            groups.resize_with(numbers.0.len(), Vec::new);
        }
        groups[group].push(index);
    }
    groups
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
struct LinkedStack {
    self_weight: u64,
    samples: u64,
    first_callee: u32,
    next_sibling: u32,
    /// Its frame, or `NONE` while the group has not reached it.
    frame: u32,
}

impl LinkedStack {
    const UNUSED: Self =
        Self { self_weight: 0, samples: 0, first_callee: NONE, next_sibling: NONE, frame: NONE };
}

#[derive(Clone, Copy)]
struct LabelState {
    /// The position of its row in the group, or `NONE`.
    row: u32,
    times_on_path: u32,
    /// The weight that the walk had passed when it entered the label's outermost frame.
    entered_at: u64,
}

/// Makes the rows of a group in time that grows with the stacks that the group uses, and hashes nothing.
struct RowBuilder<'a> {
    profile: &'a Profile,
    samples: &'a [Sample],
    names: &'a FunctionNames<'a>,
    labels: &'a Labels,
    command_lines: Option<&'a CommandLines<'a>>,
    lists_members: bool,
    nodes: Vec<LinkedStack>,
    states: Vec<LabelState>,
}

impl RowBuilder<'_> {
    /// Links the stacks of `group` into a tree, and returns its first root.
    fn link(&mut self, group: &[usize]) -> u32 {
        let mut first_root = NONE;
        for sample in group.iter().map(|&index| &self.samples[index]) {
            let leaf = &mut self.nodes[sample.stack.index()];
            leaf.self_weight += sample.weight;
            leaf.samples += u64::from(sample.count);
            let mut outer = Some(sample.stack);
            while let Some(stack) = outer.filter(|stack| self.nodes[stack.index()].frame == NONE) {
                let recorded = self.profile.stacks[stack];
                outer = recorded.caller;
                let first =
                    outer.map_or(&mut first_root, |caller| &mut self.nodes[caller.index()].first_callee);
                let next_sibling = std::mem::replace(first, stack.index() as u32);
                let node = &mut self.nodes[stack.index()];
                (node.next_sibling, node.frame) = (next_sibling, recorded.frame.index() as u32);
            }
        }
        first_root
    }

    fn rows(&mut self, group: &[usize]) -> Vec<Row> {
        let mut rows = self.walk(group);
        if self.lists_members {
            for &index in group {
                let frame = self.profile.stacks[self.samples[index].stack].frame;
                if let Some(&label) = self.labels.of(frame.index() as u32).last() {
                    rows[self.states[label as usize].row as usize].1.members.push(index);
                }
            }
        }
        for &(label, _) in &rows {
            self.states[label as usize].row = NONE;
        }
        rows.retain(|(_, row)| row.total > 0 || row.samples > 0);
        rows.sort_unstable_by_key(|&(label, _)| label);
        rows.into_iter().map(|(_, row)| row).collect()
    }

    /// Walks the group's tree depth first, and clears it on the way. Returns each label that it meets with its row.
    fn walk(&mut self, group: &[usize]) -> Vec<(u32, Row)> {
        let mut rows: Vec<(u32, Row)> = Vec::new();
        let (mut next, mut passed, mut path) = (self.link(group), 0, Vec::new());
        loop {
            while next != NONE {
                let node = std::mem::replace(&mut self.nodes[next as usize], LinkedStack::UNUSED);
                let labels = self.labels.of(node.frame);
                for &label in labels {
                    let state = &mut self.states[label as usize];
                    if state.row == NONE {
                        state.row = rows.len() as u32;
                        let (at, example) = (self.labels.examples[label as usize], self.samples[group[0]]);
                        let name = self.names.get(at.function).clone();
                        let row = Row {
                            at,
                            members: Vec::new(),
                            samples: 0,
                            self_weight: 0,
                            total: 0,
                            name,
                            command_line: self.command_lines.and_then(|it| it.text(&example)),
                            example,
                        };
                        rows.push((label, row));
                    }
                    if state.times_on_path == 0 {
                        state.entered_at = passed;
                    }
                    state.times_on_path += 1;
                }
                if let Some(&innermost) = labels.last() {
                    let row = &mut rows[self.states[innermost as usize].row as usize].1;
                    row.samples += node.samples;
                    row.self_weight += node.self_weight;
                }
                passed += node.self_weight;
                next = node.first_callee;
                path.push(node);
            }
            let Some(node) = path.pop() else { return rows };
            for &label in self.labels.of(node.frame) {
                let state = &mut self.states[label as usize];
                state.times_on_path -= 1;
                if state.times_on_path == 0 {
                    rows[state.row as usize].1.total += passed - state.entered_at;
                }
            }
            next = node.next_sibling;
        }
    }
}
