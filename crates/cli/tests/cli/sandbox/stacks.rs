//! Folded stacks, and what tests assert of them.

/// The shares of whole stacks that `docs/performance.md` claims.
pub const MIN_WHOLE: f64 = 0.995;
const MIN_WHOLE_DEEP: f64 = 0.97;

/// Folded stacks with their weights.
pub struct Stacks(pub Vec<(String, u64)>);

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let line = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap_or_else(|| panic!("{folded}"));
            (stack.to_owned(), weight.parse().unwrap_or_else(|_| panic!("{folded}")))
        };
        Self(folded.lines().map(line).collect())
    }

    pub fn total(&self) -> u64 {
        self.weight(|_| true)
    }

    pub fn weight(&self, test: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| test(stack)).map(|(_, weight)| weight).sum()
    }

    /// The weight of the stacks that have a frame of exactly this name.
    pub fn under(&self, name: &str) -> u64 {
        self.weight(|stack| stack.split(';').any(|frame| frame == name))
    }

    pub fn share_under(&self, name: &str) -> f64 {
        self.under(name) as f64 / self.total() as f64
    }

    /// Asserts that no sample under the last frame of `path` has a wrong stack, and that 99.5% have a whole one:
    /// exactly the callers in `path`, back to the start of the program or the thread. `*` stands for any one frame.
    #[track_caller]
    pub fn assert_exact(&self, path: &str) {
        self.assert_whole(path, MIN_WHOLE);
    }

    /// The same for stacks that the kernel's copy does not hold, of which 97% must be whole.
    #[track_caller]
    pub fn assert_deep_exact(&self, path: &str) {
        self.assert_whole(path, MIN_WHOLE_DEEP);
    }

    /// The same where any number of the stacks may be cut.
    #[track_caller]
    pub fn assert_never_wrong(&self, path: &str) {
        self.assert_whole(path, 0.0);
    }

    #[track_caller]
    fn assert_whole(&self, path: &str, min_share: f64) {
        let expected: Vec<_> = path.split(';').collect();
        let leaf = expected[expected.len() - 1];
        let (mut whole, mut cut, mut wrong) = (0, 0, Vec::new());
        for (stack, weight) in &self.0 {
            let frames: Vec<_> = stack.split(';').collect();
            if !frames.contains(&leaf) {
                continue;
            }
            if is_whole(&frames, &expected) {
                whole += weight;
            } else if frames[0] == "[cut]" {
                cut += weight;
            } else {
                wrong.push((stack.clone(), *weight));
            }
        }
        assert!(wrong.is_empty(), "these are neither cut nor {path:.200}\n{}", Self(wrong));
        let all = whole + cut;
        assert!(
            all >= 20 && whole as f64 >= min_share * all as f64,
            "{whole} of {all} are {path:.200}\n{self}"
        );
    }
}

/// Whether `frames` begin with the start of a program or a thread, and go on with `expected`.
fn is_whole(frames: &[&str], expected: &[&str]) -> bool {
    let Some(start) = frames.iter().position(|&frame| frame == expected[0]) else { return false };
    // glibc's own frames have names only where its debug file is installed.
    let is_glibc =
        |frame: &&str| ["_", "libc.so", "clone", "start_thread"].iter().any(|it| frame.starts_with(it));
    start <= 3
        && frames[..start].iter().all(is_glibc)
        && (expected[0] != "main" || frames[0] == "_start")
        && frames.len() >= start + expected.len()
        && expected.iter().zip(&frames[start..]).all(|(want, got)| want == got || *want == "*")
}

impl std::fmt::Display for Stacks {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut heaviest: Vec<_> = self.0.iter().collect();
        heaviest.sort_by_key(|(_, weight)| std::cmp::Reverse(weight));
        for (stack, weight) in heaviest.iter().take(8) {
            writeln!(out, "{weight:8} {stack:.400}")?;
        }
        Ok(())
    }
}
