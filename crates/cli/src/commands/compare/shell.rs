//! Turns lines of shell into the words of commands.

use std::ffi::{OsStr, OsString};
use std::path::Path;

const SHELL: &str = "/bin/sh";
const BASH: &str = "/bin/bash";
/// A pipeline has the status of its last command, which would hide a crash of `program` in `program | wc`. This
/// gives it that of the first to fail, except by SIGPIPE, as `sort` does in `sort | head`. `pipefail` has no such
/// exception, and would change what a line with `&&` does.
const CHECK_PIPELINE: &str = r#"trap 'set -- "${PIPESTATUS[@]}"; while [ $# -gt 1 ]; do case $1 in 0|141) shift;; *) exit "$1";; esac; done' EXIT; "#;

/// The words that run each line. All are run in one way, since a shell on one side alone would count as a change.
pub fn words_of<const N: usize>(lines: [&OsString; N]) -> [Vec<OsString>; N] {
    let plain = lines.map(|line| plain_words(line));
    if plain.iter().all(Option::is_some) {
        return plain.map(Option::unwrap_or_default);
    }
    if lines.iter().any(|line| may_have_pipeline(line)) && is_program(BASH) {
        lines.map(|line| {
            let mut script = OsString::from(CHECK_PIPELINE);
            script.push(line);
            vec![BASH.into(), "--posix".into(), "-c".into(), script]
        })
    } else {
        lines.map(|line| vec![SHELL.into(), "-c".into(), line.into()])
    }
}

fn may_have_pipeline(line: &OsStr) -> bool {
    line.to_string_lossy().replace("||", "").contains('|')
}

/// The words of a line of shell, if it is a plain command. That needs no shell, which would be in its profile.
fn plain_words(line: &OsStr) -> Option<Vec<OsString>> {
    let is_plain = |letter: char| letter.is_alphanumeric() || " _-./,:+@%=".contains(letter);
    let text = line.to_str().filter(|text| text.chars().all(is_plain))?;
    let words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
    is_program(words.first()?).then(|| words.into_iter().map(Into::into).collect())
}

/// Whether a word names an executable file, and not one of the shell's own commands or an assignment.
fn is_program(word: &str) -> bool {
    let is_executable =
        |path: &Path| path.is_file() && nix::unistd::access(path, nix::unistd::AccessFlags::X_OK).is_ok();
    if word.contains('=') {
        false
    } else if word.contains('/') {
        is_executable(Path::new(word))
    } else {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&folders).any(|folder| is_executable(&folder.join(word)))
    }
}
