//! The values of `--control` and `--name`.

const DEFAULT_NAME: &str = "default";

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
    /// Ends the sentence "FLAG cannot go with", for a flag that an order does not take.
    pub fn refusal(self) -> String {
        format!("--control {}; give it to --control prepare", self.text())
    }

    pub fn text(self) -> String {
        clap::ValueEnum::to_possible_value(&self).map(|value| value.get_name().into()).unwrap_or_default()
    }
}

/// `--control`, with the service that it is for.
#[derive(Clone, Copy)]
pub struct ControlRequest<'a> {
    pub word: Word,
    pub name: &'a str,
}

impl<'a> ControlRequest<'a> {
    pub fn new(word: Option<Word>, name: Option<&'a str>) -> Option<Self> {
        Some(Self { word: word?, name: name.unwrap_or(DEFAULT_NAME) })
    }

    /// Whether it is for a service that has been prepared already.
    pub fn is_order(&self) -> bool {
        self.word != Word::Prepare
    }
}

pub fn name(text: &str) -> Result<String, &'static str> {
    if (1..=64).contains(&text.len()) { Ok(text.into()) } else { Err("give 1 to 64 bytes") }
}
