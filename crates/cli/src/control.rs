//! The values of `--control` and `--name`.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Word {
    /// Take the target and the options, and wait in the background
    Prepare,
    /// Begin
    Start,
    /// Take no samples for now
    Pause,
    /// Go on
    Resume,
    /// Write out what --backtrack has kept, and go on
    Output,
    /// End, and wait until the result is written
    Stop,
}

impl Word {
    /// What other flags cannot go with, and the cure.
    pub fn as_obstacle(self) -> String {
        format!("--control {}; give it to --control prepare", self.text())
    }

    pub fn text(self) -> String {
        clap::ValueEnum::to_possible_value(&self).map(|value| value.get_name().into()).unwrap_or_default()
    }
}

pub fn name(text: &str) -> Result<String, &'static str> {
    (1..=64).contains(&text.len()).then(|| text.into()).ok_or("give 1 to 64 bytes")
}
