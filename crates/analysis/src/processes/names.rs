//! What to call a process.

use super::ProcessIndex;
use calor_profile::{Id, Process, Profile, Sample};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_SHORT_LENGTH: usize = 64;
const SOURCE_EXTENSIONS: [&str; 20] = [
    "c", "cc", "cpp", "cxx", "C", "m", "mm", "cu", "f", "f90", "rs", "go", "java", "kt", "swift", "zig",
    "py", "js", "ts", "sh",
];

/// Its title if it has set one, or else its arguments.
pub fn command_line(process: &Process) -> String {
    process.title.clone().unwrap_or_else(|| process.command.join(" "))
}

/// The name of its program, without a folder.
pub fn program_name(process: &Process) -> &str {
    let first = process.command.first().map_or("unknown", String::as_str);
    if let Some(name) = first.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return name;
    }
    // A process may have had its title already when it was first seen.
    let path = first.split_once(": ").map_or(first, |(name, _)| name);
    file_name(path)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A command line for a column. Of a long one, it keeps the source files, which tell a compiler's runs apart.
pub fn short_command_line(process: &Process) -> String {
    let Some((_, arguments)) = process.command.split_first().filter(|(_, rest)| !rest.is_empty()) else {
        return truncated(&command_line(process));
    };
    if let Some(title) = &process.title {
        return truncated(title);
    }
    let program = program_name(process);
    let whole = format!("{program} {}", arguments.join(" "));
    let mut sources: Vec<&str> = Vec::new();
    for pair in process.command.windows(2) {
        let is_telling = is_source_file(&pair[1]) || pair[0] == "--crate-name";
        if is_telling && !sources.iter().any(|known| file_name(known) == file_name(&pair[1])) {
            sources.push(&pair[1]);
        }
    }
    if whole.chars().count() <= MAX_SHORT_LENGTH || sources.is_empty() {
        return truncated(&whole);
    }
    if sources.join(" ").len() > MAX_SHORT_LENGTH / 2 + program.len() {
        sources = sources.into_iter().map(file_name).collect();
    }
    truncated(&format!("{program} … {} …", sources.join(" ")))
}

fn is_source_file(word: &str) -> bool {
    let Some((stem, extension)) = word.rsplit_once('.') else { return false };
    let is_path = !stem.is_empty() && !stem.starts_with('-') && !stem.contains(' ');
    is_path && SOURCE_EXTENSIONS.contains(&extension)
}

fn truncated(text: &str) -> String {
    if text.chars().count() <= MAX_SHORT_LENGTH {
        return text.into();
    }
    text.chars().take(MAX_SHORT_LENGTH - 1).chain(['…']).collect()
}

/// The distinct command lines of a profile, numbered. A process with no row goes by its name in brackets.
pub(crate) struct CommandLines<'a> {
    profile: &'a Profile,
    index: ProcessIndex<'a>,
    texts: Vec<Arc<str>>,
    by_row: Vec<usize>,
    by_thread: Vec<usize>,
}

impl<'a> CommandLines<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let (mut texts, mut numbers) = (Vec::<Arc<str>>::new(), FxHashMap::default());
        let mut number = |text: String| {
            *numbers.entry(text).or_insert_with_key(|text: &String| {
                texts.push(text.as_str().into());
                texts.len() - 1
            })
        };
        let index = ProcessIndex::new(&profile.processes);
        let by_row = index.rows.iter().map(|row| number(command_line(row))).collect();
        let bracketed = |name: &str| if name.is_empty() { String::new() } else { format!("[{name}]") };
        let by_thread = profile.threads.values().map(|thread| number(bracketed(&thread.process))).collect();
        Self { profile, index, texts, by_row, by_thread }
    }

    pub fn number(&self, sample: &Sample) -> usize {
        match self.index.find(self.profile.threads[sample.thread].pid, sample.time) {
            Some(row) => self.by_row[row],
            None => self.by_thread[sample.thread.index()],
        }
    }

    pub fn text(&self, sample: &Sample) -> Option<Arc<str>> {
        Some(&self.texts[self.number(sample)]).filter(|text| !text.is_empty()).cloned()
    }
}
