//! Compares and shortens the paths of source files.

/// A path without `.`, `..` and a leading slash, so that two ways to one header compare equal.
pub(crate) fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// The shortest end of `file` that no other of `files` has. `None` if it is not among them.
pub(crate) fn label_among(file: &str, files: &[String]) -> Option<String> {
    let ends_in = |path: &str, end: &str| {
        path.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
    };
    // A unit's folder is repeated in the paths of its lines, if it is a relative one.
    let own = files.iter().filter(|known| ends_in(file, known)).max_by_key(|known| known.len())?;
    let mut ends = own.rmatch_indices('/').map(|(at, _)| &own[at + 1..]);
    let unique = ends.find(|end| !files.iter().any(|other| other != own && ends_in(other, end)));
    Some(unique.unwrap_or(own).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_has_only_as_many_folders_as_it_needs() {
        let files = ["src/net/util.c", "src/disk/util.c", "src/main.c"].map(String::from);
        let label = |file| label_among(&normalized(file), &files);
        assert_eq!(label("/src/main.c").as_deref(), Some("main.c"));
        assert_eq!(label("/src/disk/../net/./util.c").as_deref(), Some("net/util.c"));
        assert_eq!(label("/src/domain.c"), None);
    }
}
