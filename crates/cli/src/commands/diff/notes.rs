//! The notes of many runs, in few lines.

use calor_profile::Note;

/// A note that several runs have is said once, also if its numbers differ, as process ids do. Its words are all
/// that a stored note has to be known by.
#[derive(Default)]
pub struct RunNotes(Vec<RepeatedNote>);

struct RepeatedNote {
    note: Note,
    /// The runs that have it, in the order in which they were added.
    runs: Vec<String>,
}

impl RunNotes {
    pub fn add(&mut self, run: &str, notes: &[Note]) {
        for note in notes {
            let is_repeat = |known: &&mut RepeatedNote| {
                known.runs.last().is_some_and(|last| last != run) && differ_only_in_numbers(&known.note, note)
            };
            match self.0.iter_mut().find(is_repeat) {
                Some(known) => known.runs.push(run.into()),
                None => self.0.push(RepeatedNote { note: note.clone(), runs: vec![run.into()] }),
            }
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|RepeatedNote { note, runs }| {
            format!("{}{}: {note}", runs[0], and_more_runs(runs.len() - 1))
        })
    }
}

/// The digits in a name, as in `python3.11`, are no number.
fn differ_only_in_numbers(one: &Note, other: &Note) -> bool {
    fn words(note: &Note) -> impl Iterator<Item = &str> {
        note.split(' ').filter(|word| word.contains(char::is_alphabetic))
    }
    one.unnamed_module == other.unnamed_module && words(one).eq(words(other))
}

/// As in ` (and 3 more runs)`. Empty for none.
pub fn and_more_runs(count: usize) -> String {
    match count {
        0 => String::new(),
        1 => " (and 1 more run)".into(),
        _ => format!(" (and {count} more runs)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_about_other_files_stay_apart_and_a_run_counts_once() {
        let mut notes = RunNotes::default();
        notes.add("a", &["Cannot read python3.11.", "Process 7 was odd."].map(Note::worded));
        notes.add(
            "b",
            &["Cannot read python3.12.", "Process 81 was odd.", "Process 9 was odd."].map(Note::worded),
        );
        assert_eq!(
            Vec::from_iter(notes.lines()),
            [
                "a: Cannot read python3.11.",
                "a (and 1 more run): Process 7 was odd.",
                "b: Cannot read python3.12.",
                "b: Process 9 was odd."
            ]
        );
    }
}
