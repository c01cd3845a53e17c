//! A frame of JavaScript as V8's heap describes it, before source maps have had their say.

use super::{Label, script_path};
use calor_profile::Category;
use calor_unwind::ProcessAddress;
use std::sync::Arc;

/// A line and a column of a script. Both count from 1.
pub(crate) type Place = (u32, u32);

/// A function in the script that was run.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ScriptFunction {
    /// Empty if it has none.
    pub name: String,
    /// The script's path or URL. Empty for the text of an `eval`.
    pub script: Arc<str>,
    pub place: Place,
}

impl ScriptFunction {
    /// Whether it is the function that a log gives this label. Node 18's labels have no column.
    pub fn has_label(&self, label: &str) -> bool {
        let (label, (line, column)) = (Label::parse(label), self.place);
        label.line == line
            && [0, column].contains(&label.column)
            && script_path(label.script) == script_path(&self.script)
    }
}

/// One of the functions that are running in a frame.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ScriptCall {
    pub function: Arc<ScriptFunction>,
    /// Where it stands, if V8 tells.
    pub place: Option<Place>,
}

/// What one machine frame of V8's runs. An instance should hand out the same one each time: the walker tells them
/// apart by their pointers.
#[derive(Debug, PartialEq, Eq)]
pub struct ScriptFrame {
    /// An address in its machine code, or in its bytecode if it is interpreted. A log knows it by this.
    pub(crate) address: ProcessAddress,
    /// `Interpreted` or `Jit`.
    pub(crate) category: Category,
    /// The frame's own function, and then each that is inlined there.
    pub(crate) calls: Vec<ScriptCall>,
}
